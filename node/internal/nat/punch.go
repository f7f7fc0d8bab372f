package nat

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/node/internal/address"
)

const (
	punchTimeout = 5 * time.Second
	// Routers, and libp2p, forget an idle UDP socket soon.
	outsideLasts = 5 * time.Second
)

// newPuncher turns relayed connections into direct ones. libp2p's own set-up would poll for a public
// address for ever, and never learn one over WebSocket; this one asks the relay when a punch is due.
func (t *Traversal) newPuncher() (*holepunch.Service, error) {
	t.host.Network().Notify(&network.NotifyBundle{ConnectedF: t.logRoute})
	unused := func() []multiaddr.Multiaddr { return []multiaddr.Multiaddr{manet.IP4Loopback} } // The filter replaces it.
	return holepunch.NewService(t.host, t.identifier(), unused, holepunch.WithAddrFilter(&punchAddrs{traversal: t, asking: make(chan struct{}, 1)}), holepunch.DirectDialTimeout(punchTimeout))
}

func (t *Traversal) logRoute(_ network.Network, conn network.Conn) {
	if address.IsRelayed(conn.RemoteMultiaddr()) {
		t.Log.Debug("connected through a relay", "peer", conn.RemotePeer())
	} else if t.relayTo(conn.RemotePeer()) != "" {
		t.Log.Debug("found a direct way to a relayed peer", "peer", conn.RemotePeer(), "addr", conn.RemoteMultiaddr())
	}
}

// relayTo returns the relay that carries a connection to the peer, or "".
func (t *Traversal) relayTo(id peer.ID) peer.ID {
	for _, conn := range t.host.Network().ConnsToPeer(id) {
		if relay, relayed := address.RelayOf(conn.RemoteMultiaddr()); relayed {
			return relay.ID
		}
	}
	return ""
}

// punchAddrs chooses the addresses that two peers try.
type punchAddrs struct {
	traversal *Traversal

	// asking is a lock that is held across a round trip, which simulated time allows only of a channel.
	asking  chan struct{}
	asked   time.Time
	outside multiaddr.Multiaddr
}

func (p *punchAddrs) FilterLocal(remote peer.ID, _ []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	p.asking <- struct{}{}
	defer func() { <-p.asking }()
	if time.Since(p.asked) > outsideLasts {
		p.outside, p.asked = p.traversal.outsideAddr(p.traversal.relayTo(remote)), time.Now()
	}
	return p.FilterRemote(remote, append([]multiaddr.Multiaddr{p.outside}, p.traversal.host.Addrs()...))
}

func (*punchAddrs) FilterRemote(_ peer.ID, addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	const maxPunchAddrs = 16
	addrs = slices.DeleteFunc(addrs, func(addr multiaddr.Multiaddr) bool {
		return addr == nil || address.IsRelayed(addr) || manet.IsIPLoopback(addr)
	})
	return addrs[:min(len(addrs), maxPunchAddrs)]
}

// outsideAddr returns where the relay sees the node's QUIC socket, or else its connection, or nil.
func (t *Traversal) outsideAddr(relay peer.ID) multiaddr.Multiaddr {
	conns := t.host.Network().ConnsToPeer(relay)
	if len(conns) == 0 {
		return nil
	}
	if !address.Has(conns[0].RemoteMultiaddr(), multiaddr.P_QUIC_V1) {
		addr, err := t.seenOverQUIC(conns[0])
		if err == nil {
			return addr
		}
		t.Log.Debug("the relay does not answer over UDP, which hole punching needs", "error", err)
	}
	addr, _ := seenFrom(t.Tasks.Life, conns[0].NewStream) // The node's own addresses may still do.
	return addr
}

// seenOverQUIC makes a connection for this one question, since libp2p dials no peer that it has one to.
func (t *Traversal) seenOverQUIC(toRelay network.Conn) (multiaddr.Multiaddr, error) {
	listed := t.host.Peerstore().Addrs(toRelay.RemotePeer())
	i := slices.IndexFunc(listed, func(addr multiaddr.Multiaddr) bool {
		return address.Has(addr, multiaddr.P_QUIC_V1) && !address.IsRelayed(addr)
	})
	// A relay in a cloud lists private addresses only, so its host is the one that was dialled, and its port that one by default.
	dialled := toRelay.RemoteMultiaddr()
	port, err := dialled.ValueForProtocol(multiaddr.P_TCP)
	if i >= 0 {
		port, err = listed[i].ValueForProtocol(multiaddr.P_UDP)
	}
	if err != nil {
		return nil, err
	}
	addr, err := multiaddr.NewMultiaddr(dialled[:1].String() + "/udp/" + port + "/quic-v1")
	if err != nil {
		return nil, err
	}
	dialer, ok := t.host.Network().(*swarm.Swarm)
	if !ok || dialer.TransportForDialing(addr) == nil {
		return nil, errors.New("no transport for " + addr.String())
	}
	ctx, cancel := context.WithTimeout(t.Tasks.Life, punchTimeout)
	defer cancel()
	conn, err := dialer.TransportForDialing(addr).Dial(ctx, addr, toRelay.RemotePeer())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	return seenFrom(ctx, conn.OpenStream)
}
