package connect

import (
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/exchange"
	"github.com/fhsnode/fhsnode/proto"
)

// DuplicateProtocol finds two machines that run with one key. Gossip never brings a node its own DID's
// messages, so only a third node can notice, by having two live connections to one peer. It fetches a signed
// stamp over each, which says when that process started, and shows each process the other's.
const DuplicateProtocol protocol.ID = "/fhsnode/duplicate-key/1.0.0"

const (
	stampTimes = 2 * 8
	// The finding is repeated while both run, and forgotten soon after.
	duplicateCheckEvery = time.Minute
	duplicateLasts      = 3 * duplicateCheckEvery
)

// runStamp holds the time at which a process started, the time of signing, and a signature.
type runStamp [stampTimes + ed25519.SignatureSize]byte

func (s *runStamp) signedText() []byte { return append([]byte(DuplicateProtocol), s[:stampTimes]...) }

func (s *runStamp) started() int64 { return int64(binary.BigEndian.Uint64(s[:])) }

func (s *runStamp) signed() time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(s[8:]))) }

// Duplicates looks into each second connection to one peer. Either the peer has restarted and the older
// connection is dead, or two machines run with its key, or all is well.
type Duplicates struct {
	dialer   *Dialer
	identity *proto.Identity
	started  time.Time
	found    atomic.Int64
	// comparing holds the peers whose connections are being compared.
	comparing sync.Map
	warnings  rate.Sometimes
}

// WatchDuplicates starts to watch the host's connections, and to answer others who watch theirs.
func WatchDuplicates(d *Dialer, identity *proto.Identity) *Duplicates {
	w := &Duplicates{dialer: d, identity: identity, started: time.Now(), warnings: rate.Sometimes{Interval: 10 * time.Minute}}
	d.Gate.AdmittedView(d.Host).SetStreamHandler(DuplicateProtocol, exchange.Handler(len(runStamp{}), w.answer))
	d.Host.Network().Notify(&network.NotifyBundle{ConnectedF: w.onConnected})
	return w
}

func (w *Duplicates) onConnected(_ network.Network, fresh network.Conn) {
	for _, old := range w.dialer.conns(fresh.RemotePeer()) {
		dialledTogether := fresh.Stat().Opened.Sub(old.Stat().Opened) < 100*time.Millisecond
		if !dialledTogether {
			w.dialer.closeIfDead(old)
		}
		if !dialledTogether || address.IP(old.RemoteMultiaddr()) != address.IP(fresh.RemoteMultiaddr()) {
			w.dialer.Tasks.Go(func() { w.compare(w.dialer.Tasks.Life, old, fresh) })
		}
	}
}

// KeyInUse reports whether another machine has lately been shown to run with this node's key.
func (w *Duplicates) KeyInUse() bool {
	return time.Since(time.Unix(w.found.Load(), 0)) < duplicateLasts
}

func (w *Duplicates) warn(did proto.DID) {
	w.warnings.Do(func() {
		w.dialer.Log.Warn("two machines run with one key, so each misses missions: on one of them, delete the identity file and start again", "did", did)
	})
}

// answer reads another's stamp, which may be blank, and writes the node's own.
func (w *Duplicates) answer(_ network.Conn, shown []byte) []byte {
	other, own := runStamp(shown), runStamp{}
	// A stamp of this machine's own earlier run was signed before this run started.
	fresh := other.signed().After(w.started) && time.Since(other.signed()) < duplicateLasts
	if fresh && other.started() != w.started.UnixNano() && w.identity.DID().Verify(other.signedText(), other[stampTimes:]) == nil {
		w.found.Store(time.Now().Unix())
		w.warn(w.identity.DID())
	}
	binary.BigEndian.PutUint64(own[:], uint64(w.started.UnixNano()))
	binary.BigEndian.PutUint64(own[8:], uint64(time.Now().UnixNano()))
	copy(own[stampTimes:], w.identity.Sign(own.signedText()))
	return own[:]
}

// compare returns when it is clear that two connections to one peer do not, or no longer, lead to two processes.
func (w *Duplicates) compare(ctx context.Context, one, other network.Conn) {
	if _, busy := w.comparing.LoadOrStore(one.RemotePeer(), true); busy {
		return
	}
	defer w.comparing.Delete(one.RemotePeer())
	for {
		first := swapStamps(ctx, one, runStamp{})
		second := swapStamps(ctx, other, first)
		if first.started() == 0 || second.started() == 0 || first.started() == second.started() {
			return
		}
		swapStamps(ctx, one, second)
		w.warn(access.DIDOf(one.RemotePeer()))
		if !backoff.Sleep(ctx, duplicateCheckEvery) {
			return
		}
	}
}

// swapStamps returns a blank stamp if the peer does not answer.
func swapStamps(ctx context.Context, conn network.Conn, shown runStamp) (stamp runStamp) {
	if exchange.Ask(ctx, conn, DuplicateProtocol, shown[:], stamp[:]) != nil {
		return runStamp{}
	}
	return stamp
}
