package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

const minRedial, maxRedial = 250 * time.Millisecond, 10 * time.Second

// Origin says where a bootstrap address came from, and so what its node may do.
type Origin int

const (
	// Configured addresses lead to an open network. Their nodes may carry gossip, and are asked to relay.
	Configured Origin = iota
	// Local addresses are the user's own nodes, which are trusted. One that is only a peer id is not dialled.
	Local
	// Member addresses count only if their node proves to be a member.
	Member
)

// Bootstrap is an address that the node keeps a connection to.
type Bootstrap struct {
	Addr   string
	Origin Origin
	// Swarm is the ID of the node's token, so that a new secret starts the dialling afresh.
	Swarm string
}

func (b Bootstrap) key() string { return b.Swarm + b.Addr }

// Outcome is what came of the last dial of a Bootstrap.
type Outcome struct {
	Bootstrap
	tried bool
	// ID is learnt from the node itself if the address does not give it.
	ID  peer.ID
	Err error
}

// Bootstraps dials each address that List gives, again and again, for as long as it is listed.
type Bootstraps struct {
	*Dialer
	// List is called every second.
	List func() []Bootstrap
	// OnConfigured runs for each connection to a Configured address, until that closes.
	OnConfigured func(context.Context, network.Conn, multiaddr.Multiaddr)

	lock     sync.Mutex
	outcomes []*Outcome
	started  bool
}

// Outcomes returns the state of each address, and whether all have been tried.
func (b *Bootstraps) Outcomes() (outcomes []Outcome, allTried bool) {
	b.lock.Lock()
	defer b.lock.Unlock()
	allTried = b.started
	for _, outcome := range b.outcomes {
		outcomes, allTried = append(outcomes, *outcome), allTried && outcome.tried
	}
	return outcomes, allTried
}

// Run dials until ctx ends.
func (b *Bootstraps) Run(ctx context.Context) {
	stops := make(map[Bootstrap]context.CancelFunc)
	for running := true; running; running = backoff.Sleep(ctx, time.Second) {
		listed := b.List()
		b.lock.Lock()
		b.outcomes = slices.DeleteFunc(b.outcomes, func(outcome *Outcome) bool {
			gone := !slices.Contains(listed, outcome.Bootstrap)
			if gone {
				stops[outcome.Bootstrap]()
				delete(stops, outcome.Bootstrap)
			}
			return gone
		})
		for _, bootstrap := range listed {
			if stops[bootstrap] == nil {
				outcome := &Outcome{Bootstrap: bootstrap}
				whileListed, stop := context.WithCancel(ctx)
				stops[bootstrap], b.outcomes = stop, append(b.outcomes, outcome)
				b.Tasks.Go(func() { b.keep(whileListed, outcome) })
			}
		}
		b.started = true
		b.lock.Unlock()
	}
}

func (b *Bootstraps) keep(ctx context.Context, outcome *Outcome) {
	addr := multiaddr.StringCast(outcome.Addr)
	defer b.Gate.RemoveLocal(outcome.key())
	// Local nodes and a token's addresses come and go, so only their refusal is worth a warning.
	info, warn := slog.LevelInfo, slog.LevelWarn
	if outcome.Origin != Configured {
		info, warn = slog.LevelDebug, slog.LevelDebug
	}
	// Each address needs a wrong id of its own, since libp2p dials all the addresses that it knows of an id.
	wrongID := sync.OnceValue(newPeerID)
	// Jitter keeps nodes that lost their link together from coming back together: Atlas takes five connections a second from one address.
	for pauses := (backoff.Backoff{Min: minRedial, Max: maxRedial, Jitter: true}); ctx.Err() == nil; pauses.Wait(ctx) {
		id, err := b.connect(ctx, outcome, addr, wrongID)
		if err != nil {
			err = fmt.Errorf("bootstrap %s: %w", addr, failedStep(err))
		}
		b.lock.Lock()
		repeated := fmt.Sprint(err) == fmt.Sprint(outcome.Err)
		outcome.tried, outcome.ID, outcome.Err = true, id, err
		b.lock.Unlock()
		switch {
		case ctx.Err() != nil:
		case id == b.Host.ID(): // A fleet shares one list, which names this node too.
			<-ctx.Done()
		case err == nil:
			b.Log.Log(ctx, info, "connected to the bootstrap", "addr", addr)
			if b.stayConnected(ctx, id, outcome.Origin, addr) > maxRedial {
				pauses.Reset()
			}
			if ctx.Err() == nil {
				b.Log.Log(ctx, warn, "lost the bootstrap; dialling again", "addr", addr)
			}
		case !repeated && errors.Is(err, access.ErrRefused):
			b.Log.Warn("refused; will keep trying", "error", err)
		case !repeated:
			b.Log.Log(ctx, warn, "cannot join yet; will keep trying", "error", err)
		}
	}
}

// stayConnected returns how long it took for the peer to be lost or ctx to end.
func (b *Bootstraps) stayConnected(ctx context.Context, id peer.ID, origin Origin, addr multiaddr.Multiaddr) time.Duration {
	since := time.Now()
	for conns := b.conns(id); ctx.Err() == nil && len(conns) > 0 && b.Connected(id); conns = b.conns(id) {
		// A relay forgets a peer that it loses, however soon that is back, so each connection starts afresh.
		b.Tasks.WhileOpen(ctx, conns[0], func(ctx context.Context) {
			if origin == Configured {
				b.OnConfigured(ctx, conns[0], addr)
			}
		})
	}
	return time.Since(since)
}

// connect returns the node's own id if there is nothing to dial.
func (b *Bootstraps) connect(ctx context.Context, outcome *Outcome, addr multiaddr.Multiaddr, wrongID func() peer.ID) (peer.ID, error) {
	transport, id := peer.SplitAddr(addr)
	if id == "" {
		dialled, err := b.dialWrongID(ctx, wrongID(), transport)
		mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err)
		if errors.Is(err, swarm.ErrDialToSelf) {
			return b.Host.ID(), nil
		} else if !ok {
			return "", err
		}
		transport, id = dialled, mismatch.Actual
	}
	switch {
	case id == b.Host.ID():
		return id, nil
	case outcome.Origin == Member && !b.Gate.HasSwarm():
		return id, ErrNotAMember // The swarm was left within the last second.
	case outcome.Origin == Configured:
		b.Gate.AddBootstrap(id)
	case outcome.Origin == Local:
		b.Gate.AddLocal(outcome.key(), id)
	}
	if len(transport) == 0 {
		return b.Host.ID(), nil
	}
	b.Host.ConnManager().Protect(id, "bootstrap")
	err := b.dial(ctx, id, transport)
	greeting := net.ErrClosed
	if conns := b.conns(id); len(conns) > 0 {
		greeting = b.Gate.Greet(ctx, conns[0])
	}
	if greeting == nil && outcome.Origin == Member && !b.Gate.IsMember(access.DIDOf(id)) {
		greeting = ErrNotAMember
	}
	return id, cmp.Or(b.Gate.Refusal(id), err, greeting)
}

// dialWrongID is for an address with no peer id, as galaxIA's nodes take: the error tells the right one.
// HOST:PORT does not say what the port serves either, so each transport is tried, and the one that answered is returned.
func (b *Bootstraps) dialWrongID(ctx context.Context, wrong peer.ID, addr multiaddr.Multiaddr) (dialled multiaddr.Multiaddr, err error) {
	transports := []multiaddr.Multiaddr{addr}
	if addr[len(addr)-1].Code() == multiaddr.P_TCP {
		transports = append(transports, addr.Encapsulate(multiaddr.StringCast("/ws")), addr.Encapsulate(multiaddr.StringCast("/tls/ws")))
	}
	b.Gate.AddBootstrap(wrong)
	for _, dialled = range transports {
		b.Host.Peerstore().ClearAddrs(wrong)
		err = b.dial(ctx, wrong, dialled)
		if errors.Is(err, swarm.ErrDialToSelf) || !errors.Is(failedStep(err), errHandshake) {
			break
		}
	}
	return dialled, err
}

func newPeerID() peer.ID {
	id, _ := proto.NewIdentity().DID().PeerID() // A new DID is well formed.
	return id
}
