package connect

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/task"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	upkeepInterval = 5 * time.Second
	// A provider keeps a few neighbours, so that the swarm outlives its bootstrap. A caller connects
	// to many, so that offers and bids take one hop.
	providerNeighbours, callerNeighbours = 6, 32
	// At each upkeep a few known peers are tried, to mend a split swarm, and more when the node is alone.
	lostPeerDials, lostPeerDialsAlone = 2, 8
	// A peer is outside gossip for this long before it is reconnected, which would add to the load of one that is only slow.
	silentAfter = 12 * time.Second
)

// Neighbours holds connections to peers in the roster, and looks for known ones that have dropped out of it.
type Neighbours struct {
	*Dialer
	// Serves is set for a node that others are meant to reach.
	Serves bool
	// Peers are those known on the open network. Members returns those of the present private swarm, or nil.
	Peers   *KnownPeers
	Members func() *KnownPeers
	// Gossiping lists the connected peers that take part in gossip.
	Gossiping func() []peer.ID
}

// Run works until ctx ends, and then saves the known peers.
func (n *Neighbours) Run(ctx context.Context) {
	upkeep := time.Tick(task.Jitter(upkeepInterval))
	var silent map[peer.ID]time.Time
	for ctx.Err() == nil {
		changed, peers := n.Roster.Changed(), n.Roster.Peers()
		// Members are counted apart, so that strangers cannot take their places.
		n.dialNeighbours(peers, true)
		n.dialNeighbours(peers, false)
		select {
		case <-ctx.Done():
		case <-changed:
			backoff.Sleep(ctx, min(time.Duration(len(peers))*10*time.Millisecond, time.Second)) // Adverts come in bursts.
		case <-upkeep:
			n.DialKnown()
			n.dialMembersRelays(peers)
			silent = n.dropSilentPeers(silent)
		}
		n.remember()
	}
	n.Peers.save()
	n.Members().save()
}

// remember also takes members that offer nothing, such as a Hub, and so are in no roster.
func (n *Neighbours) remember() {
	const maxAddrs = 16
	var peers, members []peer.AddrInfo
	for _, id := range slices.Sorted(slices.Values(n.Host.Network().Peers())) {
		did := access.DIDOf(id)
		listed, alive := n.Roster.Peer(did)
		if alive && n.Connected(id) && !n.Gate.WasMember(did) {
			peers = append(peers, listed.Addrs)
		} else if n.Gate.IsMember(did) {
			addrs := address.Reach{}.Order(slices.SortedFunc(slices.Values(n.Host.Peerstore().Addrs(id)), multiaddr.Multiaddr.Compare))
			members = append(members, peer.AddrInfo{ID: id, Addrs: addrs[:min(len(addrs), maxAddrs)]})
		}
	}
	n.Peers.remember(peers)
	n.Members().remember(members)
}

func (n *Neighbours) dialNeighbours(peers []beacon.Peer, members bool) {
	missing := callerNeighbours - n.Active()
	if n.Serves {
		missing = providerNeighbours - n.Active()
	}
	var unconnected []peer.AddrInfo
	for _, p := range peers {
		switch {
		case p.Addrs.ID == n.Host.ID() || !p.Provides() || n.Gate.IsMember(p.DID) != members || !n.Gate.Hears(p.DID):
		case len(n.conns(p.Addrs.ID)) > 0:
			missing--
		case n.Serves || n.Gate.Trusts(p.DID):
			unconnected = append(unconnected, p.Addrs)
		}
	}
	n.dialSome(unconnected, missing)
}

func (n *Neighbours) dialSome(peers []peer.AddrInfo, count int) {
	for _, i := range rand.Perm(len(peers))[:max(0, min(count, len(peers)))] {
		n.Later(peers[i])
	}
}

// DialKnown tries some of the known peers that are neither connected nor in the roster. It must not be called while Run runs.
func (n *Neighbours) DialKnown() {
	count := lostPeerDials
	if len(n.Gossiping()) == 0 {
		count = lostPeerDialsAlone
	}
	found := func(info peer.AddrInfo) bool {
		_, alive := n.Roster.Peer(access.DIDOf(info.ID))
		return alive || n.Connected(info.ID)
	}
	n.dialSome(slices.DeleteFunc(n.Members().list(), found), count)
	n.dialSome(slices.DeleteFunc(n.Peers.list(), func(info peer.AddrInfo) bool { return found(info) || !n.Gate.HearsPeer(info.ID) }), count)
}

// dialMembersRelays finds the member that can be reached from outside, if the token did not name it.
func (n *Neighbours) dialMembersRelays(peers []beacon.Peer) {
	for _, listed := range peers {
		for _, addr := range listed.Addrs.Addrs {
			if relay, relayed := address.RelayOf(addr); relayed && n.Gate.IsMember(access.DIDOf(relay.ID)) {
				n.Later(relay)
			}
		}
	}
}

// dropSilentPeers disconnects a bootstrap or a provider that has been connected but outside gossip for
// silentAfter, so that it is dialled afresh. It returns since when the others have been so.
func (n *Neighbours) dropSilentPeers(before map[peer.ID]time.Time) map[peer.ID]time.Time {
	gossiping, silent := n.Gossiping(), make(map[peer.ID]time.Time)
	for _, id := range n.Host.Network().Peers() {
		listed, alive := n.Roster.Peer(access.DIDOf(id))
		shouldGossip := n.Gate.IsBootstrap(id) || (alive && listed.Provides())
		if !shouldGossip || !n.Connected(id) || slices.Contains(gossiping, id) {
			continue
		}
		if since := cmp.Or(before[id], time.Now()); time.Since(since) < silentAfter {
			silent[id] = since
		} else if len(Streams(n.conns(id), string(proto.StreamProtocol))) == 0 {
			n.Log.Info("reconnecting to a peer that takes no part in gossip", "peer", id)
			_ = n.Host.Network().ClosePeer(id)
		}
	}
	return silent
}

// Streams returns the streams on the connections whose protocol id contains name.
func Streams(conns []network.Conn, name string) (streams []network.Stream) {
	for _, conn := range conns {
		streams = append(streams, conn.GetStreams()...)
	}
	return slices.DeleteFunc(streams, func(stream network.Stream) bool { return !strings.Contains(string(stream.Protocol()), name) })
}
