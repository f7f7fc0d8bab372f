package nat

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

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/exchange"
	"github.com/fhsnode/fhsnode/node/internal/task"
)

const (
	// Well within the hour that relays give, and by this machine's clock alone.
	renewReservation = 10 * time.Minute
	retryReservation = 15 * time.Second
)

var errLimitedRelay = errors.New("it limits the time or size of a connection, which would cut missions short")

// StayReachable keeps a place at a bootstrap that relays, until ctx ends. It does not first ask
// whether the node needs one: a firewall cannot be seen from inside, and a relay is dialled last.
func (t *Traversal) StayReachable(ctx context.Context, conn network.Conn, bootstrap multiaddr.Multiaddr) {
	// A node that was told to listen on loopback alone must not be opened up from elsewhere.
	listening := slices.DeleteFunc(t.host.Network().ListenAddresses(), address.IsRelayed)
	if len(listening) == 0 || address.AllLoopback(listening) {
		return
	}
	<-t.identifier().IdentifyWait(conn) // It gives up by itself.
	offered, _ := t.host.Peerstore().SupportsProtocols(conn.RemotePeer(), circuit.ProtoIDv2Hop)
	relays := len(offered) > 0 && t.UseRelays
	t.Tasks.Go(func() { t.checkAddrs(ctx, conn, relays) })
	if relays {
		t.keepReservation(ctx, conn, bootstrap)
	}
}

func (t *Traversal) keepReservation(ctx context.Context, toRelay network.Conn, bootstrap multiaddr.Multiaddr) {
	held := new(circuitAddr)
	hold := func(addr multiaddr.Multiaddr) {
		if addr.Equal(held.addr) {
			return
		}
		t.circuits.Delete(held)
		held = &circuitAddr{addr, t.Gate.Hidden(toRelay)}
		if addr != nil {
			t.circuits.Store(held, true)
		}
		t.Changed()
	}
	defer hold(nil)
	for first := true; ; first = false {
		addr, err := t.reserve(ctx, toRelay.RemotePeer(), bootstrap)
		pause := retryReservation
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && (first || held.addr != nil):
			t.Log.Warn("the bootstrap will not relay for this node", "addr", bootstrap, "error", err)
		case err == nil && held.addr == nil:
			t.Log.Info("reachable through the bootstrap's relay", "addr", bootstrap)
		}
		if err == nil {
			pause = renewReservation
		}
		hold(addr)
		if errors.Is(err, errLimitedRelay) || !backoff.Sleep(ctx, task.Jitter(pause)) {
			return
		}
	}
}

// reserve returns the node's address at the relay.
func (t *Traversal) reserve(ctx context.Context, relay peer.ID, bootstrap multiaddr.Multiaddr) (multiaddr.Multiaddr, error) {
	ctx, cancel := context.WithTimeout(ctx, exchange.Timeout)
	defer cancel()
	reservation, err := client.Reserve(ctx, t.host, peer.AddrInfo{ID: relay})
	if err != nil {
		return nil, err
	}
	if reservation.LimitData > 0 || reservation.LimitDuration > 0 {
		return nil, errLimitedRelay
	}
	// A peer that is connected to the relay needs only its id. Others need an address that works from outside.
	if !manet.IsPublicAddr(bootstrap) && len(reservation.Addrs) > 0 && !address.IsRelayed(reservation.Addrs[0]) {
		bootstrap = reservation.Addrs[0]
	}
	transport, _ := peer.SplitAddr(bootstrap)
	return multiaddr.NewMultiaddr(transport.String() + "/p2p/" + relay.String() + "/p2p-circuit")
}

// UseMemberAsRelay takes a place at a member that those behind other routers can reach.
func (t *Traversal) UseMemberAsRelay(conn network.Conn) {
	const maxRelays = 4
	addr := conn.RemoteMultiaddr()
	if address.IsRelayed(addr) || t.Gate.IsBootstrap(conn.RemotePeer()) {
		return
	}
	<-t.identifier().IdentifyWait(conn)
	networks := t.Interfaces.Networks()
	afar := conn.Stat().Direction == network.DirOutbound && !manet.IsIPLoopback(addr) && !address.Within(slices.Concat(networks.LANs, networks.Virtual), address.IP(addr))
	public := slices.ContainsFunc(t.host.Peerstore().Addrs(conn.RemotePeer()), func(addr multiaddr.Multiaddr) bool {
		return manet.IsPublicAddr(addr) && !address.IsRelayed(addr)
	})
	if !afar && !public {
		return
	}
	defer t.memberRelays.Add(-1)
	if t.memberRelays.Add(1) <= maxRelays {
		t.Tasks.WhileOpen(t.Tasks.Life, conn, func(ctx context.Context) { t.StayReachable(ctx, conn, addr) })
	}
}
