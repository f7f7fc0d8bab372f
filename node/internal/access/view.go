package access

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multiaddr"
)

var errShutOut = errors.New("this node does not deal with that peer, which is not a member of its swarm")

// view is a host whose streams, in both directions, are with some peers only. Every protocol runs on
// one, so none has to know about membership to keep it private.
type view struct {
	host.Host
	gate   *Gate
	admits func(standing) bool
}

// AdmittedView is the host for protocols that tell a peer only about this node.
func (g *Gate) AdmittedView(h host.Host) host.Host {
	return view{h, g, func(s standing) bool { return s.admitted }}
}

// MembersView is the host for protocols among members.
func (g *Gate) MembersView(h host.Host) host.Host {
	return view{h, g, func(s standing) bool { return s.member }}
}

// OpenGossipView is the host for FHS's own topics. A member that is on an open network would pass on what
// it hears there, so it shares those topics only with members that are on one too.
func (g *Gate) OpenGossipView(h host.Host) host.Host {
	return view{h, g, func(s standing) bool { return s.admitted && (!s.member || s.public == g.Public()) }}
}

// DHTView is the host for the DHT, which tells anyone who asks about the peers that it has talked to.
func (g *Gate) DHTView(h host.Host) host.Host {
	return view{h, g, func(s standing) bool { return s.admitted && (!s.member || (s.public && g.Public())) }}
}

func (v view) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	stream, err := v.Host.NewStream(ctx, id, protocols...)
	if err == nil && !v.admits(v.gate.standingOf(ctx, stream.Conn())) {
		_ = stream.Reset()
		err = errors.Join(ctx.Err(), errShutOut)
	}
	if err == nil {
		return stream, nil
	}
	if refusal := v.gate.Refusal(id); refusal != nil {
		return nil, refusal
	}
	return nil, err
}

func (v view) SetStreamHandler(id protocol.ID, serve network.StreamHandler) {
	v.Host.SetStreamHandler(id, v.guard(serve))
}

func (v view) SetStreamHandlerMatch(id protocol.ID, match func(protocol.ID) bool, serve network.StreamHandler) {
	v.Host.SetStreamHandlerMatch(id, match, v.guard(serve))
}

func (v view) guard(serve network.StreamHandler) network.StreamHandler {
	return func(stream network.Stream) {
		if v.admits(v.gate.standingOf(v.gate.config.Tasks.Life, stream.Conn())) {
			serve(stream)
		} else {
			_ = stream.Reset()
		}
	}
}

// RelayACL says whose connections a relay carries. Its host must be an AdmittedView, so that the
// membership of whoever asks is known by then.
type RelayACL struct {
	Gate *Gate
	// Open relays for whomever the node serves, and not only for members and allowed DIDs.
	Open    bool
	Network network.Network
}

// AllowReserve keeps out the node's own bootstrap, which may connect without being allowed.
func (r RelayACL) AllowReserve(id peer.ID, _ multiaddr.Multiaddr) bool {
	return r.Gate.insider(DIDOf(id)) || (r.Open && r.Gate.ServesAnyone())
}

// AllowConnect never leads a stranger to a member that keeps to its own swarm.
func (r RelayACL) AllowConnect(from peer.ID, _ multiaddr.Multiaddr, to peer.ID) bool {
	return r.AllowReserve(from, nil) && r.AllowReserve(to, nil) && (r.Gate.insider(DIDOf(from)) || !r.Gate.Hidden(r.Network.ConnsToPeer(to)...))
}
