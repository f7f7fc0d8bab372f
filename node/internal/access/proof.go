package access

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/exchange"
)

// Protocol is the exchange by which two nodes learn whether they are members of one swarm. Each side
// writes one hello: a byte of flags, and an HMAC-SHA256 of its own peer id, the other's, and those flags.
// The connection has authenticated both ids, so a hello is of no use to anyone who copies it.
const Protocol protocol.ID = "/fhsnode/membership/1.0.0"

// A refused peer gets no stream, but keeps its connection this long. Were it closed at once, the peer's
// DHT and gossip would dial again for their first streams, without pause and without end.
const hangUpAfter = time.Second

const (
	// flagSwarm says that the sender has a private swarm. Without it, the proof is all zeros.
	flagSwarm = 1 << iota
	// flagPublic says that the sender is also on an open network.
	flagPublic
	// flagRefuses says that the sender hangs up unless the receiver is a member.
	flagRefuses
)

// ErrRefused is wrapped by the error for a node that deals only with members, of which this node is not one.
var ErrRefused = errors.New("it deals only with the members of its own swarm")

type hello [1 + sha256.Size]byte

// prove returns a whole hello.
func prove(key []byte, from, to peer.ID, flags byte) []byte {
	mac := hmac.New(sha256.New, key)
	_, _ = mac.Write(append(protowire.AppendString(protowire.AppendString(nil, string(from)), string(to)), flags)) // A hash cannot fail.
	return mac.Sum([]byte{flags})
}

// standing is what a node knows of the peer on one connection.
type standing struct {
	// admitted says that the peer may stay connected, as every member may.
	admitted, member bool
	// public is set for a member that is also on an open network.
	public bool
}

// check is the exchange on one connection. Its standing is set when done is closed.
type check struct {
	done     chan struct{}
	standing standing
}

// Attach answers other nodes' hellos, and checks each connection that the host makes from now on.
func (g *Gate) Attach(h host.Host) {
	h.SetStreamHandler(Protocol, exchange.Handler(len(hello{}), g.answer))
	h.Network().Notify(&network.NotifyBundle{
		ConnectedF: func(_ network.Network, conn network.Conn) {
			if s := g.swarm.Load(); s.key != nil {
				g.checkOf(s, conn)
			}
		},
		DisconnectedF: func(_ network.Network, conn network.Conn) { g.swarm.Load().forget(conn) },
	})
}

// standingOf waits for the connection's check. If ctx ends first, the peer counts as refused.
func (g *Gate) standingOf(ctx context.Context, conn network.Conn) standing {
	s := g.swarm.Load()
	if s.key == nil {
		return standing{admitted: true} // InterceptSecured has decided.
	}
	c := g.checkOf(s, conn)
	select {
	case <-c.done:
		return c.standing
	case <-ctx.Done():
		return standing{}
	}
}

// Greet exchanges hellos even if this node has no swarm, so that Refusal can tell why the peer hangs up.
// It fails if the peer has hung up already.
func (g *Gate) Greet(ctx context.Context, conn network.Conn) error {
	s := g.swarm.Load()
	if s.key != nil {
		g.standingOf(ctx, conn)
	} else if _, err := g.ask(s, conn); !exchange.Answered(err) {
		return err
	}
	return nil
}

// ForgetRefusal is for a peer that is dialled again, and may by now be gone.
func (g *Gate) ForgetRefusal(id peer.ID) { g.refusals.Remove(id) }

// Refusal returns why the peer refused this node when they last met, or nil.
func (g *Gate) Refusal(id peer.ID) error {
	refusal, _ := g.refusals.Peek(id)
	return refusal
}

func (g *Gate) checkOf(s *swarm, conn network.Conn) *check {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.checks[conn]
	if c == nil {
		c = &check{done: make(chan struct{})}
		s.checks[conn] = c
		g.config.Tasks.Go(func() { g.run(s, c, conn) })
	}
	return c
}

func (s *swarm) forget(conn network.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.checks, conn)
}

func (g *Gate) run(s *swarm, c *check, conn network.Conn) {
	id := conn.RemotePeer()
	standing, err := g.ask(s, conn)
	switch {
	case standing.member:
		g.addMember(s, DIDOf(id))
	case exchange.Answered(err):
		s.members.Remove(DIDOf(id))
		standing.admitted = g.admits(id)
		g.noteStranger(conn)
	}
	// A peer that gave no answer is dropped too: it may be a member, which must not be taken for a stranger.
	c.standing = standing
	close(c.done)
	if !standing.admitted {
		backoff.Sleep(g.config.Tasks.Life, hangUpAfter)
		_ = conn.CloseWithError(network.ConnGated)
	}
	if conn.IsClosed() {
		s.forget(conn)
	} else if standing.member {
		g.config.OnMember(conn)
	}
}

func (g *Gate) noteStranger(conn network.Conn) {
	if !g.admits(conn.RemotePeer()) {
		g.logRefusal(conn.RemotePeer(), conn.RemoteMultiaddr())
	}
}

func (g *Gate) ask(s *swarm, conn network.Conn) (standing, error) {
	var theirs hello
	if err := exchange.Ask(g.config.Tasks.Life, conn, Protocol, g.helloFor(s, conn), theirs[:]); err != nil {
		return standing{}, err
	}
	return g.judge(s, conn, theirs), nil
}

func (g *Gate) answer(conn network.Conn, theirs []byte) []byte {
	s := g.swarm.Load()
	g.judge(s, conn, hello(theirs))
	return g.helloFor(s, conn)
}

func (g *Gate) helloFor(s *swarm, conn network.Conn) []byte {
	if s.key == nil {
		return new(hello)[:]
	}
	flags := byte(flagSwarm)
	if g.Public() {
		flags |= flagPublic
	}
	// A former member is judged as the stranger that it would be.
	if id := conn.RemotePeer(); !g.admits(id) || (s.members.Contains(DIDOf(id)) && !g.ServesAnyone()) {
		flags |= flagRefuses
	}
	return prove(s.key, conn.LocalPeer(), conn.RemotePeer(), flags)
}

func (g *Gate) judge(s *swarm, conn network.Conn, theirs hello) standing {
	flags := theirs[0]
	member := s.key != nil && hmac.Equal(theirs[:], prove(s.key, conn.RemotePeer(), conn.LocalPeer(), flags))
	if s.key != nil && !member {
		g.noteStranger(conn) // It may hang up before this node's own check has ended.
	}
	switch {
	case member || flags&flagRefuses == 0:
		g.refusals.Remove(conn.RemotePeer())
	case s.key == nil:
		g.refusals.Add(conn.RemotePeer(), fmt.Errorf("%w: join that swarm with a token from one of its members, or have that node allow %s", ErrRefused, g.config.Self))
	default:
		g.refusals.Add(conn.RemotePeer(), fmt.Errorf("%w, and this node's token is of another swarm or an earlier secret: join again with a new token", ErrRefused))
	}
	return standing{admitted: member, member: member, public: member && flags&flagPublic != 0}
}

// Hidden reports whether the peer on any of the connections may be a member that is on no open network.
func (g *Gate) Hidden(conns ...network.Conn) bool {
	return slices.ContainsFunc(conns, func(conn network.Conn) bool {
		standing := g.standingOf(g.config.Tasks.Life, conn)
		return !standing.admitted || (standing.member && !standing.public)
	})
}
