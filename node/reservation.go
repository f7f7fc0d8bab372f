package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

const (
	// Well within the hour that relays give, and by this machine's clock alone.
	renewReservation = 10 * time.Minute
	retryReservation = 15 * time.Second
)

var errLimitedRelay = errors.New("it limits the time or size of a connection, which would cut missions short")

// stayReachable keeps a place at a bootstrap that relays, until ctx ends. It does not first ask
// whether the node needs one: a firewall cannot be seen from inside, and a relay is dialled last.
func (n *Node) stayReachable(ctx context.Context, conn network.Conn, bootstrap multiaddr.Multiaddr) {
	// A node that was told to listen on loopback alone must not be opened up from elsewhere.
	if !slices.ContainsFunc(n.host.Network().ListenAddresses(), func(addr multiaddr.Multiaddr) bool {
		return !isRelayed(addr) && !manet.IsIPLoopback(addr)
	}) {
		return
	}
	select {
	case <-n.identifier().IdentifyWait(conn):
	case <-ctx.Done():
		return
	}
	offered, _ := n.host.Peerstore().SupportsProtocols(conn.RemotePeer(), circuit.ProtoIDv2Hop)
	relays := len(offered) > 0 && n.config.Home.Relay != RelayOff
	n.tasks.start(func() { n.checkAddrs(ctx, conn, relays) })
	if relays {
		n.keepReservation(ctx, conn.RemotePeer(), bootstrap)
	}
}

func (n *Node) keepReservation(ctx context.Context, relay peer.ID, bootstrap multiaddr.Multiaddr) {
	var held multiaddr.Multiaddr
	hidden := n.hidden(relay)
	defer func() { n.replaceCircuit(held, nil, hidden) }()
	for first := true; ; first = false {
		addr, err := n.reserve(ctx, relay, bootstrap)
		if ctx.Err() != nil {
			return
		}
		n.replaceCircuit(held, addr, hidden)
		pause := renewReservation
		if err != nil {
			if first || held != nil {
				n.config.Log.Warn("the bootstrap will not relay for this node", "addr", bootstrap, "error", err)
			}
			pause = retryReservation
		} else if held == nil {
			n.config.Log.Info("reachable through the bootstrap's relay", "addr", bootstrap)
		}
		if held = addr; errors.Is(err, errLimitedRelay) || !sleep(ctx, jitter(pause)) {
			return
		}
	}
}

// reserve returns the node's address at the relay.
func (n *Node) reserve(ctx context.Context, relay peer.ID, bootstrap multiaddr.Multiaddr) (multiaddr.Multiaddr, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	reservation, err := client.Reserve(ctx, n.host, peer.AddrInfo{ID: relay})
	if err != nil {
		return nil, err
	}
	if reservation.LimitData > 0 || reservation.LimitDuration > 0 {
		return nil, errLimitedRelay
	}
	// A peer that is connected to the relay needs only its id. Others need an address that works from outside.
	if !manet.IsPublicAddr(bootstrap) && len(reservation.Addrs) > 0 && !isRelayed(reservation.Addrs[0]) {
		bootstrap = reservation.Addrs[0]
	}
	transport, _ := peer.SplitAddr(bootstrap)
	return multiaddr.NewMultiaddr(transport.String() + "/p2p/" + relay.String() + "/p2p-circuit")
}

// replaceCircuit changes the addresses that the node announces. Either may be nil.
func (n *Node) replaceCircuit(old, fresh multiaddr.Multiaddr, hidden bool) {
	if old.Equal(fresh) {
		return
	}
	h := &n.home
	h.mu.Lock()
	if i := slices.IndexFunc(h.circuits, func(c circuitAddr) bool { return c.addr.Equal(old) }); i >= 0 {
		h.circuits = slices.Delete(h.circuits, i, i+1)
	}
	if fresh != nil {
		h.circuits = append(h.circuits, circuitAddr{fresh, hidden})
	}
	h.mu.Unlock()
	n.beaconChanged()
}

func (h *home) withCircuits(direct []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	return slices.Concat(direct, h.circuitsThatAre(false))
}

func (h *home) hiddenCircuits() []multiaddr.Multiaddr { return h.circuitsThatAre(true) }

func (h *home) circuitsThatAre(hidden bool) (addrs []multiaddr.Multiaddr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.circuits {
		if c.hidden == hidden {
			addrs = append(addrs, c.addr)
		}
	}
	return addrs
}
