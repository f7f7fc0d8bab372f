// Package nat gets a node through home routers, by relays, hole punching and port mapping.
package nat

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/task"
)

// Traversal is one node's way through routers. Fill it in, make the host with Addrs and PortMapper, and call Attach.
type Traversal struct {
	Gate       *access.Gate
	Interfaces *address.Interfaces
	Tasks      *task.Group
	Log        *slog.Logger
	// Announce, if set, replaces the addresses that the node listens on.
	Announce []multiaddr.Multiaddr
	// UseRelays lets the node be reached through a relay, and punch a hole from there.
	UseRelays, MapPorts bool
	// Changed is called when the node has gained or lost an address at a relay.
	Changed func()

	host         host.Host
	relay        *relay.Relay
	puncher      *holepunch.Service
	ports        *portMappers
	memberRelays atomic.Int32
	// circuits holds a *circuitAddr for each relay that keeps a place for the node.
	circuits sync.Map
}

// circuitAddr is hidden if its relay is a member that outsiders must not learn of.
type circuitAddr struct {
	addr   multiaddr.Multiaddr
	hidden bool
}

// Attach starts punching holes for the host.
func (t *Traversal) Attach(h host.Host) (err error) {
	t.host = h
	if t.UseRelays {
		t.puncher, err = t.newPuncher()
	}
	return err
}

// Close must follow the host's, which frees a punch that waits for its peer.
func (t *Traversal) Close() error {
	if t.puncher == nil {
		return nil
	}
	return errors.Join(t.StopRelay(), t.puncher.Close())
}

// Addrs returns the addresses that anyone may be told, given those that the node listens on.
func (t *Traversal) Addrs(listening []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	if len(t.Announce) == 0 {
		return slices.Concat(listening, t.Circuits(false))
	}
	var addrs []multiaddr.Multiaddr
	for _, addr := range t.Announce {
		bare, _ := peer.SplitAddr(addr)
		addrs = append(addrs, bare)
	}
	return append(addrs, t.Circuits(false)...)
}

// Circuits returns the node's addresses at relays: either those that only members may know, or the others.
func (t *Traversal) Circuits(hidden bool) (addrs []multiaddr.Multiaddr) {
	for held := range t.circuits.Range {
		if c, ok := held.(*circuitAddr); ok && c.hidden == hidden {
			addrs = append(addrs, c.addr)
		}
	}
	return slices.SortedFunc(slices.Values(addrs), multiaddr.Multiaddr.Compare)
}

func (t *Traversal) identifier() identify.IDService {
	return t.host.(interface{ IDService() identify.IDService }).IDService() // libp2p makes no other kind.
}
