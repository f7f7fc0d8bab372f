package node

import (
	"context"
	"net"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// missionSwarm is the Node as package mission needs it.
type missionSwarm struct{ node *Node }

func (s missionSwarm) Publish(message proto.Signed) error { return s.node.publish(message) }

func (s missionSwarm) AddrsFor(peer proto.DID, peerAddrs []string) []string {
	return s.node.addrsFor(peer, peerAddrs)
}

func (s missionSwarm) Reach(peer proto.DID, addrs []string) {
	if len(addrs) == 0 {
		return
	}
	if info, err := beacon.AddrInfo(peer, addrs); err == nil {
		s.node.dialLater(info)
	}
}

func (s missionSwarm) OpenStream(ctx context.Context, peer proto.DID, addrs []string) (mission.Stream, error) {
	n := s.node
	if peer == n.DID() && n.provider != nil {
		near, far := net.Pipe() // libp2p does not dial itself.
		n.tasks.start(func() { n.provider.Serve(pipeStream{far}, peer) })
		return pipeStream{near}, nil
	}
	info, err := beacon.AddrInfo(peer, addrs)
	if err != nil {
		return nil, err
	}
	if !n.connected(info.ID) {
		listed, _ := n.roster.Peer(peer)
		info.Addrs = append(info.Addrs, listed.Addrs.Addrs...)
		n.prepareDial(info)
	}
	stream, err := n.admitted.NewStream(network.WithAllowLimitedConn(ctx, "mission"), info.ID, proto.StreamProtocol)
	if err != nil {
		return nil, explainDial(err)
	}
	// Connecting may have shown that the peer has left the swarm since it was chosen.
	if n.gate.WasMember(peer) && !n.gate.Trusts(peer) {
		_ = stream.Reset()
		return nil, errNotAMember
	}
	return guardedStream{stream, n.guard(stream)}, nil
}

// guard keeps the trimming of connections from ending a mission.
func (n *Node) guard(stream network.Stream) (release func()) {
	remote := stream.Conn().RemotePeer()
	n.host.ConnManager().Protect(remote, stream.ID())
	return func() { n.host.ConnManager().Unprotect(remote, stream.ID()) }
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

func (n *Node) serveStream(stream network.Stream) {
	remote := stream.Conn().RemotePeer()
	caller, err := proto.DIDFromPeer(remote)
	if err != nil {
		_ = stream.Reset()
		return
	}
	defer n.guard(stream)()
	n.provider.Serve(stream, caller)
}

// pipeStream carries a mission that a node serves to itself.
type pipeStream struct{ net.Conn }

// CloseWrite has nothing to tell: the final frame has ended the mission.
func (pipeStream) CloseWrite() error { return nil }

func (p pipeStream) Reset() error { return p.Close() }
