// Package connect keeps a node connected: to its bootstrap nodes, to a few neighbours, to the peers that
// it remembers and to those on its LAN. It also finds connections that are dead.
package connect

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/exchange"
	"github.com/fhsnode/fhsnode/node/internal/task"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	dialTimeout        = 10 * time.Second
	maxBackgroundDials = 32
	maxRecentDials     = 1024
	redialAfter        = 10 * time.Second
)

// Dialer makes a node's connections. The other types of this package are built on it.
type Dialer struct {
	Host       host.Host
	Gate       *access.Gate
	Roster     *beacon.Roster
	Interfaces *address.Interfaces
	Tasks      *task.Group
	Log        *slog.Logger

	mu     sync.Mutex
	recent map[string]time.Time
	active atomic.Int32
	warned atomic.Int64
}

// Connected reports whether there is a connection to the peer with no limit of time or size.
func (d *Dialer) Connected(id peer.ID) bool {
	return d.Host.Network().Connectedness(id) == network.Connected
}

func (d *Dialer) conns(id peer.ID) []network.Conn { return d.Host.Network().ConnsToPeer(id) }

// Prepare lets the next dial of the peer happen at once. libp2p would wait up to five minutes after a failure.
func (d *Dialer) Prepare(info peer.AddrInfo) {
	if len(d.conns(info.ID)) == 0 {
		d.Gate.ForgetRefusal(info.ID)
	}
	d.Host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.TempAddrTTL)
	if dialer, ok := d.Host.Network().(*swarm.Swarm); ok {
		dialer.Backoff().Clear(info.ID)
	}
}

func (d *Dialer) dial(ctx context.Context, id peer.ID, addrs ...multiaddr.Multiaddr) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	d.Prepare(peer.AddrInfo{ID: id, Addrs: addrs})
	return d.Host.Connect(ctx, peer.AddrInfo{ID: id})
}

// Active counts the background dials that are under way.
func (d *Dialer) Active() int { return int(d.active.Load()) }

// Later connects in the background, unless those addresses were tried lately or too many dials are under way.
func (d *Dialer) Later(info peer.AddrInfo) {
	if len(info.Addrs) == 0 || info.ID == d.Host.ID() || len(d.conns(info.ID)) > 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.recent == nil {
		d.recent = make(map[string]time.Time)
	}
	maps.DeleteFunc(d.recent, func(_ string, when time.Time) bool { return time.Since(when) >= redialAfter })
	attempt := string(info.ID) + string(info.Addrs[0].Bytes())
	if !d.recent[attempt].IsZero() || d.Active() >= maxBackgroundDials || len(d.recent) >= maxRecentDials {
		return
	}
	d.recent[attempt] = time.Now()
	d.active.Add(1)
	d.Tasks.Go(func() {
		defer d.active.Add(-1)
		if err := d.dial(d.Tasks.Life, info.ID, info.Addrs...); err != nil && d.Tasks.Life.Err() == nil {
			d.logUnreachable(access.DIDOf(info.ID), err)
		}
	})
}

// logUnreachable warns, now and then, of a provider that is alive. Other peers may simply be gone.
func (d *Dialer) logUnreachable(did proto.DID, err error) {
	level := slog.LevelDebug
	if listed, alive := d.Roster.Peer(did); alive && listed.Provides() && time.Since(time.Unix(d.warned.Load(), 0)) > 10*time.Minute {
		level = slog.LevelWarn
		d.warned.Store(time.Now().Unix())
	}
	d.Log.Log(d.Tasks.Life, level, "cannot reach a peer at the addresses that it announces", "peer", did, "error", Explain(err))
}

// closeIfDead keeps gossip from pouring into a connection whose peer has gone without a word.
func (d *Dialer) closeIfDead(conn network.Conn) {
	d.Tasks.Go(func() {
		ctx, cancel := context.WithTimeout(d.Tasks.Life, 5*time.Second)
		defer cancel()
		err := exchange.Talk(ctx, conn.NewStream, ping.ID, func(network.Stream) error { return nil })
		if !exchange.Answered(err) && !errors.Is(err, network.ErrResourceLimitExceeded) {
			_ = conn.Close()
		}
	})
}
