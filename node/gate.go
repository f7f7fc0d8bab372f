package node

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/proto"
)

// gate keeps a node with an allow list from every other peer, bar its bootstrap nodes.
type gate struct {
	// dids and peers are nil when the node is open.
	dids  map[proto.DID]bool
	peers map[peer.ID]bool

	bootstraps sync.Map
}

func newGate(self proto.DID, allow []proto.DID) *gate {
	g := &gate{}
	if len(allow) > 0 {
		g.dids, g.peers = make(map[proto.DID]bool), make(map[peer.ID]bool)
		for _, did := range append([]proto.DID{self}, allow...) {
			id, _ := did.PeerID() // The Config has been validated.
			g.dids[did], g.peers[id] = true, true
		}
	}
	return g
}

func (g *gate) allowsDID(did proto.DID) bool { return g.dids == nil || g.dids[did] }

func (g *gate) allowsPeer(id peer.ID) bool { return g.peers == nil || g.peers[id] }

func (g *gate) addBootstrap(id peer.ID) { g.bootstraps.Store(id, true) }

func (g *gate) isBootstrap(id peer.ID) bool {
	_, ok := g.bootstraps.Load(id)
	return ok
}

func (g *gate) InterceptPeerDial(id peer.ID) bool { return g.allowsPeer(id) || g.isBootstrap(id) }

func (g *gate) InterceptSecured(_ network.Direction, id peer.ID, _ network.ConnMultiaddrs) bool {
	return g.InterceptPeerDial(id)
}

func (*gate) InterceptAddrDial(peer.ID, multiaddr.Multiaddr) bool { return true }

func (*gate) InterceptAccept(network.ConnMultiaddrs) bool { return true }

func (*gate) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }
