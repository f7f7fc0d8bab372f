package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	dialTimeout = 10 * time.Second
	minRedial   = 250 * time.Millisecond
	maxRedial   = 8 * time.Second
)

// BootstrapState is how the node stands with one of its bootstrap addresses.
type BootstrapState struct {
	Addr      string
	Connected bool
	// Err names the step at which the last dial failed, and its fix.
	Err error
}

// origin says where a bootstrap address came from.
type origin int

const (
	configured origin = iota
	onThisMachine
	fromToken
)

var errNotAMember = errors.New("the node there is not a member of this swarm")

func newBootstrap(addr multiaddr.Multiaddr, from origin) *bootstrap {
	return &bootstrap{addr: addr, origin: from, stranger: sync.OnceValue(newStrangerID)}
}

// bootstrap is one address that the node keeps a connection to.
type bootstrap struct {
	addr   multiaddr.Multiaddr
	origin origin
	// stranger is a peer id that no one has. Each address needs its own, as libp2p dials all that it knows of an id.
	stranger func() peer.ID

	mu sync.Mutex
	// id is learnt from the node itself if the address does not give it.
	id  peer.ID
	err error
}

// Bootstraps returns the state of each bootstrap address.
func (n *Node) Bootstraps() []BootstrapState {
	states := make([]BootstrapState, len(n.bootstraps))
	for i, b := range n.bootstraps {
		id, err := b.last()
		states[i] = BootstrapState{Addr: b.addr.String(), Connected: n.connected(id), Err: err}
	}
	return states
}

// last returns what came of the last dial.
func (b *bootstrap) last() (peer.ID, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.id, b.err
}

func (n *Node) connected(id peer.ID) bool {
	return n.host.Network().Connectedness(id) == network.Connected
}

// keepBootstrap dials until ctx ends, and calls tried after each attempt.
func (n *Node) keepBootstrap(ctx context.Context, b *bootstrap, tried func()) {
	defer tried()
	// Local nodes and a token's addresses come and go, so only their refusal is worth a warning.
	info, warn := slog.LevelInfo, slog.LevelWarn
	if b.origin != configured {
		info, warn = slog.LevelDebug, slog.LevelDebug
	}
	for pause := minRedial; ctx.Err() == nil; pause = min(2*pause, maxRedial) {
		id, err := n.dialBootstrap(ctx, b)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			err = fmt.Errorf("bootstrap %s: %w", b.addr, failedStep(err))
		}
		b.mu.Lock()
		repeated := err != nil && b.err != nil && err.Error() == b.err.Error()
		b.id, b.err = id, err
		b.mu.Unlock()
		tried()
		if id == n.host.ID() {
			return // A fleet shares one list, which names this node too.
		}
		if err == nil {
			n.config.Log.Log(ctx, info, "connected to the bootstrap", "addr", b.addr)
			since := time.Now()
			n.stayConnected(ctx, id, b)
			if time.Since(since) > maxRedial {
				pause = minRedial
			}
			if ctx.Err() == nil {
				n.config.Log.Log(ctx, warn, "lost the bootstrap; dialling again", "addr", b.addr)
			}
		} else if !repeated && errors.Is(err, ErrRefused) {
			n.config.Log.Warn("refused; will keep trying", "error", err)
		} else if !repeated {
			n.config.Log.Log(ctx, warn, "cannot join yet; will keep trying", "error", err)
		}
		sleep(ctx, jitter(pause))
	}
}

// stayConnected returns when the bootstrap is lost or ctx ends.
func (n *Node) stayConnected(ctx context.Context, id peer.ID, b *bootstrap) {
	for ctx.Err() == nil {
		conns := n.host.Network().ConnsToPeer(id)
		if len(conns) == 0 || !n.connected(id) {
			return
		}
		// A relay forgets a peer that it loses, however soon that is back, so each connection starts afresh.
		n.whileOpen(ctx, conns[0], func(ctx context.Context) {
			if b.origin == configured {
				n.stayReachable(ctx, conns[0], b.addr)
			}
		})
	}
}

// whileOpen runs a task, and returns when the connection has closed or ctx has ended, which also ends the task.
func (n *Node) whileOpen(ctx context.Context, conn network.Conn, task func(context.Context)) {
	ctx, closed := context.WithCancel(ctx)
	defer closed()
	n.tasks.start(func() { task(ctx) })
	for sleep(ctx, time.Second) && !conn.IsClosed() {
	}
}

func (n *Node) dialBootstrap(ctx context.Context, b *bootstrap) (peer.ID, error) {
	transport, id := peer.SplitAddr(b.addr)
	if id == "" {
		var err error
		transport, err = n.dialWrongID(ctx, b.stranger(), transport)
		if errors.Is(err, swarm.ErrDialToSelf) {
			return n.host.ID(), nil
		}
		mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err)
		if !ok {
			return "", err
		}
		id = mismatch.Actual
	}
	if id == n.host.ID() {
		return id, nil
	}
	n.host.ConnManager().Protect(id, "bootstrap")
	switch b.origin {
	case configured:
		n.gate.AddBootstrap(id)
	case onThisMachine:
		n.gate.AddLocal(b.addr.String(), id)
	case fromToken: // Whoever is there must prove to be a member.
	}
	err := n.dial(ctx, peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{transport}})
	if conns := n.host.Network().ConnsToPeer(id); len(conns) > 0 {
		err = cmp.Or(err, n.gate.Greet(ctx, conns[0]))
	} else {
		err = cmp.Or(err, net.ErrClosed)
	}
	if err == nil && b.origin == fromToken && !n.gate.IsMember(access.DIDOf(id)) {
		err = errNotAMember
	}
	return id, cmp.Or(n.gate.Refusal(id), err)
}

// dialWrongID is for an address with no peer id, as galaxIA's nodes take: the error tells the right one.
// HOST:PORT does not say what the port serves either, so each transport is tried, and the one that answered is returned.
func (n *Node) dialWrongID(ctx context.Context, wrong peer.ID, addr multiaddr.Multiaddr) (dialled multiaddr.Multiaddr, err error) {
	transports := []multiaddr.Multiaddr{addr}
	if addr[len(addr)-1].Code() == multiaddr.P_TCP {
		transports = append(transports, addr.Encapsulate(multiaddr.StringCast("/ws")), addr.Encapsulate(multiaddr.StringCast("/tls/ws")))
	}
	n.gate.AddBootstrap(wrong)
	for _, dialled = range transports {
		n.host.Peerstore().ClearAddrs(wrong)
		err = n.dial(ctx, peer.AddrInfo{ID: wrong, Addrs: []multiaddr.Multiaddr{dialled}})
		if errors.Is(err, swarm.ErrDialToSelf) || !errors.Is(failedStep(err), errHandshake) {
			break
		}
	}
	return dialled, err
}

func newStrangerID() peer.ID {
	id, _ := proto.NewIdentity().DID().PeerID() // A new DID is well formed.
	return id
}

// dial connects now. libp2p would wait up to five minutes after a failure; our own loops pace themselves.
func (n *Node) dial(ctx context.Context, info peer.AddrInfo) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	n.prepareDial(info)
	return n.host.Connect(ctx, info)
}

func (n *Node) prepareDial(info peer.AddrInfo) {
	n.gate.ForgetRefusal(info.ID)
	n.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.TempAddrTTL)
	if dialer, ok := n.host.Network().(*swarm.Swarm); ok {
		dialer.Backoff().Clear(info.ID)
	}
}

// explainDial is failedStep for a peer that was dialled at the addresses that it announces.
func explainDial(err error) error {
	if errors.Is(err, ErrRefused) {
		return err
	}
	failure, ok := errors.AsType[*swarm.DialError](err)
	if !ok || len(failure.DialErrors) == 0 {
		return fmt.Errorf("%w; if it is behind NAT, it needs a bootstrap that relays", failedStep(err))
	}
	// The shortest is plain TCP, whose failure tells most; a relay's is the longest.
	best := slices.MinFunc(failure.DialErrors, func(a, b swarm.TransportError) int {
		return cmp.Or(cmp.Compare(len(a.Address), len(b.Address)), cmp.Compare(reach{}.rank(a.Address), reach{}.rank(b.Address)))
	})
	if isRelayed(best.Address) {
		return errors.New("its relay did not connect to it: check that it is running, and the --allow lists of both")
	}
	return fmt.Errorf("at %s, %w; if that address is wrong, give it --announce, and if it is behind NAT, a bootstrap that relays", best.Address, failedStep(best.Cause))
}

var errHandshake = errors.New("the handshake failed: check /ws against /tls/ws in the address, and that node's --allow list")

// failedStep names the step of a dial that failed, and what mends it.
func failedStep(err error) error {
	if errors.Is(err, ErrRefused) || errors.Is(err, errNotAMember) {
		return err
	}
	if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		return fmt.Errorf("the node there has the peer id %s: copy the address that it prints at start", mismatch.Actual)
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("its TLS certificate is not trusted (%w): name it with --tls-ca or NODE_EXTRA_CA_CERTS, and dial a name or address that it lists", certificate.Err)
	}
	_, unresolved := errors.AsType[*net.DNSError](err)
	timeout, timedOut := errors.AsType[net.Error](err)
	switch {
	case unresolved || errors.Is(err, swarm.ErrNoGoodAddresses) || errors.Is(err, swarm.ErrNoAddresses):
		return errors.New("the address does not resolve to one that can be dialled: check its host name")
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("the connection was refused: start that node, and check the port and that it does not listen on loopback alone")
	case errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH):
		return errors.New("there is no route to it: check that the address is not a container's or another network's, and the firewall")
	case errors.Is(err, context.DeadlineExceeded) || (timedOut && timeout.Timeout()):
		return errors.New("it does not answer: check that the machine is on, and that its firewall lets the port through")
	}
	return errHandshake
}

// jitter keeps nodes that lost their link together from coming back together: Atlas takes five
// connections a second from one address.
func jitter(pause time.Duration) time.Duration { return pause/2 + rand.N(pause) }

// sleep reports whether ctx is still live.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
