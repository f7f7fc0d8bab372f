package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// keepLocal stays connected to the nodes that Config.Local lists, and trusts each for as long as it is listed.
func (n *Node) keepLocal(ctx context.Context, tried func()) {
	var tasks, firstDials sync.WaitGroup
	defer tasks.Wait()
	stops, dialled := make(map[localKey]func()), make(map[localKey]*bootstrap)
	for first := true; first || sleep(ctx, time.Second); first = false {
		listed := n.localAddrs()
		for key, stop := range stops {
			if listed[key] == nil {
				stop()
				delete(stops, key)
				delete(dialled, key)
			}
		}
		for key, addr := range listed {
			if stops[key] != nil {
				continue
			}
			if transport, id := peer.SplitAddr(addr); len(transport) == 0 {
				n.gate.AddLocal(key.addr, id)
				stops[key] = func() { n.gate.RemoveLocal(key.addr) }
				continue
			}
			local, done := newBootstrap(addr, key.origin), func() {}
			if first {
				firstDials.Add(1)
				done = sync.OnceFunc(firstDials.Done)
			}
			whileListed, stop := context.WithCancel(ctx)
			stops[key], dialled[key] = stop, local
			tasks.Go(func() {
				defer n.gate.RemoveLocal(key.addr)
				n.keepBootstrap(whileListed, local, done)
			})
		}
		n.locals.Store(new(slices.Collect(maps.Values(dialled))))
		if first {
			tasks.Go(func() { firstDials.Wait(); tried() })
		}
	}
}

type localKey struct {
	addr   string
	origin origin
}

func (n *Node) localAddrs() map[localKey]multiaddr.Multiaddr {
	listed := make(map[localKey]multiaddr.Multiaddr)
	for _, text := range n.config.Local() {
		addr, err := multiaddr.NewMultiaddr(text)
		_, id := peer.SplitAddr(addr)
		switch {
		case err != nil || id == n.host.ID() || (id == "" && !manet.IsIPLoopback(addr)):
		case id == "" && n.Token() != nil:
			listed[localKey{addr.String(), fromToken}] = addr // Whoever is there must prove to be a member.
		default:
			listed[localKey{addr.String(), onThisMachine}] = addr
		}
	}
	return listed
}
