package node

import (
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

// duplicateProtocol finds two machines that run with one key. Gossip never brings a node its own DID's
// messages, so only a third node can notice, by having two live connections to one peer. It fetches a signed
// stamp over each, which says when that process started, and shows each process the other's.
const duplicateProtocol protocol.ID = "/fhsnode/duplicate-key/1.0.0"

const (
	stampTimes = 2 * 8
	// The finding is repeated while both run, and forgotten soon after.
	duplicateCheckEvery = time.Minute
	duplicateLasts      = 3 * duplicateCheckEvery
)

// runStamp holds the time at which a process started, the time of signing, and a signature.
type runStamp [stampTimes + ed25519.SignatureSize]byte

func (s *runStamp) signedText() []byte { return append([]byte(duplicateProtocol), s[:stampTimes]...) }

func (s *runStamp) started() int64 { return int64(binary.BigEndian.Uint64(s[:])) }

func (s *runStamp) signed() time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(s[8:]))) }

// duplicateWatch is one node's part in duplicateProtocol.
type duplicateWatch struct {
	identity *proto.Identity
	log      *slog.Logger
	started  time.Time
	found    atomic.Pointer[time.Time]
	// comparing holds the peers whose connections are being compared.
	comparing sync.Map
	warnings  rate.Sometimes
}

func newDuplicateWatch(identity *proto.Identity, log *slog.Logger) *duplicateWatch {
	return &duplicateWatch{identity: identity, log: log, started: time.Now(), warnings: rate.Sometimes{Interval: 10 * time.Minute}}
}

func (w *duplicateWatch) keyInUse() bool {
	found := w.found.Load()
	return found != nil && time.Since(*found) < duplicateLasts
}

func (w *duplicateWatch) warn(did proto.DID) {
	w.warnings.Do(func() {
		w.log.Warn("two machines run with one key, so each misses missions: on one of them, delete the identity file and start again", "did", did)
	})
}

// answer reads another's stamp, which may be blank, and writes the node's own.
func (w *duplicateWatch) answer(stream network.Stream) {
	defer func() { _ = stream.Close() }()
	_ = stream.SetDeadline(time.Now().Add(probeTimeout))
	var other, own runStamp
	if _, err := io.ReadFull(stream, other[:]); err != nil {
		return
	}
	// A stamp of this machine's own earlier run was signed before this run started.
	fresh := other.signed().After(w.started) && time.Since(other.signed()) < duplicateLasts
	if fresh && other.started() != w.started.UnixNano() && w.identity.DID().Verify(other.signedText(), other[stampTimes:]) == nil {
		w.found.Store(new(time.Now()))
		w.warn(w.identity.DID())
	}
	binary.BigEndian.PutUint64(own[:], uint64(w.started.UnixNano()))
	binary.BigEndian.PutUint64(own[8:], uint64(time.Now().UnixNano()))
	copy(own[stampTimes:], w.identity.Sign(own.signedText()))
	_, _ = stream.Write(own[:]) // The asker tries again later.
}

// compare returns when it is clear that two connections to one peer do not, or no longer, lead to two processes.
func (w *duplicateWatch) compare(ctx context.Context, one, other network.Conn) {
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
	stream, err := conn.NewStream(network.WithAllowLimitedConn(ctx, "probe"))
	if err != nil {
		return runStamp{}
	}
	defer func() { _ = stream.Reset() }()
	_ = stream.SetDeadline(time.Now().Add(probeTimeout))
	if multistream.SelectProtoOrFail(duplicateProtocol, stream) != nil {
		return runStamp{}
	}
	_, _ = stream.Write(shown[:]) // If it fails, so does the read.
	if _, err := io.ReadFull(stream, stamp[:]); err != nil {
		return runStamp{}
	}
	return stamp
}
