package node

import (
	"context"
	"net"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/proto"
)

// missionSwarm is the Node as package mission needs it.
type missionSwarm struct{ node *Node }

func (s missionSwarm) Publish(message proto.Signed) error { return publisher{s.node}.publish(message) }

func (s missionSwarm) AddrsFor(did proto.DID, peerAddrs []string) []string {
	n, addrs := s.node, s.node.host.Addrs()
	if len(n.addrs.announce) > 0 {
		// The operator's order stands, which the host does not keep.
		announced := n.nat.Addrs(nil)
		addrs = slices.Concat(announced, slices.DeleteFunc(addrs, func(addr multiaddr.Multiaddr) bool { return slices.ContainsFunc(announced, addr.Equal) }))
		slices.SortStableFunc(addrs, func(a, b multiaddr.Multiaddr) int { return address.TransportRank(a) - address.TransportRank(b) })
		return address.WithID(addrs, n.host.ID())
	}
	reach := address.Reach{Networks: n.interfaces.Networks()}
	info, _ := beacon.AddrInfo(did, peerAddrs) // With no peer in mind it is empty.
	for _, addr := range info.Addrs {
		reach.Peer = append(reach.Peer, address.IP(addr))
	}
	for _, conn := range n.host.Network().Conns() {
		switch {
		case address.IsRelayed(conn.RemoteMultiaddr()):
		case conn.RemotePeer() == info.ID:
			reach.ToPeer = append(reach.ToPeer, address.IP(conn.LocalMultiaddr()))
		case n.gate.IsBootstrap(conn.RemotePeer()):
			reach.ToSwarm = append(reach.ToSwarm, address.IP(conn.LocalMultiaddr()))
		}
	}
	return address.WithID(reach.Order(addrs), n.host.ID())
}

func (s missionSwarm) Reach(peer proto.DID, addrs []string) {
	if info, err := beacon.AddrInfo(peer, addrs); err == nil {
		s.node.dialer.Later(info)
	}
}

func (s missionSwarm) OpenStream(ctx context.Context, peer proto.DID, addrs []string) (mission.Stream, error) {
	n := s.node
	if peer == n.DID() && n.provider != nil {
		near, far := net.Pipe() // libp2p does not dial itself.
		n.tasks.Go(func() { n.provider.Serve(pipeStream{far}, peer) })
		return pipeStream{near}, nil
	}
	info, err := beacon.AddrInfo(peer, addrs)
	if err != nil {
		return nil, err
	}
	if !n.dialer.Connected(info.ID) {
		listed, _ := n.roster.Peer(peer)
		info.Addrs = append(info.Addrs, listed.Addrs.Addrs...)
		n.dialer.Prepare(info)
	}
	stream, err := n.Host().NewStream(network.WithAllowLimitedConn(ctx, "mission"), info.ID, proto.StreamProtocol)
	if err != nil {
		return nil, connect.Explain(err)
	}
	// Connecting may have shown that the peer has left the swarm since it was chosen.
	if n.gate.WasMember(peer) && !n.gate.Trusts(peer) {
		_ = stream.Reset()
		return nil, connect.ErrNotAMember
	}
	return guardedStream{stream, s.guard(stream)}, nil
}

// guard keeps the trimming of connections from ending a mission.
func (s missionSwarm) guard(stream network.Stream) (release func()) {
	remote, manager := stream.Conn().RemotePeer(), s.node.host.ConnManager()
	manager.Protect(remote, stream.ID())
	return func() { manager.Unprotect(remote, stream.ID()) }
}

// guardedStream is a caller's stream, which always ends in a reset.
type guardedStream struct {
	network.Stream
	release func()
}

func (s guardedStream) Reset() error {
	s.release()
	return s.Stream.Reset()
}

func (s missionSwarm) serve(stream network.Stream) {
	caller := access.DIDOf(stream.Conn().RemotePeer())
	if caller == "" {
		_ = stream.Reset()
		return
	}
	defer s.guard(stream)()
	s.node.provider.Serve(stream, caller)
}

// pipeStream carries a mission that a node serves to itself.
type pipeStream struct{ net.Conn }

// CloseWrite has nothing to tell: the final frame has ended the mission.
func (pipeStream) CloseWrite() error { return nil }

func (p pipeStream) Reset() error { return p.Close() }
