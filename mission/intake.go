package mission

import (
	"cmp"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// An idle stream has no mission yet. A peer may have this many, and one more for each slot and each of its open bids.
	maxIdleStreamsPerPeer = 16
	// All peers together may have this many, and one more for each mission that the provider has room for.
	maxIdleStreams = 256

	rememberedFrames = 8192
)

var errTooManyStreams = proto.Errorf(proto.Overloaded, "too many streams without a mission")

// intake bounds what all the streams of a provider hold before and while they are served. When a
// bound is reached, streams that have no mission make way: merely refusing new ones would let
// whoever came first keep everyone else out.
type intake struct {
	// seen holds the starts of signatures, which tell frames apart.
	seen *lru.Cache[[16]byte, struct{}]

	mu           sync.Mutex
	small, large budget
	// freed is closed, and replaced, when memory returns to a budget.
	freed  chan struct{}
	idle   map[*link]*callerGate
	byPeer fair.Pool[proto.DID]
	closed bool
}

func newIntake() *intake {
	seen, _ := lru.New[[16]byte, struct{}](rememberedFrames) // It fails only for a size below one.
	return &intake{
		small: budget{Size: smallBudget, SpareDivisor: memorySpareDivisor}, large: budget{Size: largeBudget, SpareDivisor: memorySpareDivisor},
		freed: make(chan struct{}), seen: seen, idle: make(map[*link]*callerGate),
	}
}

// enter admits a stream from a peer with that many open bids, to a provider of those slots and that capacity.
// It returns the link that must be reset for it, if any, which may be the stream's own.
func (in *intake) enter(g *callerGate, openBids, slots, capacity int) (turnedAway *link) {
	in.mu.Lock()
	defer in.mu.Unlock()
	l := g.link
	if in.byPeer.Held(l.peer) >= maxIdleStreamsPerPeer+openBids+slots {
		return l
	}
	if len(in.idle) >= maxIdleStreams+capacity {
		turnedAway = in.leastPromising()
		in.forget(turnedAway)
	}
	if in.closed {
		l.abort(errShuttingDown)
	}
	g.progressed, g.hasBid = time.Now(), openBids > 0
	in.idle[l] = g
	in.byPeer.Add(l.peer, 1)
	return turnedAway
}

// leastPromising picks the stream that makes way: one that has ended, else one of the peer with the most,
// else the one that has been still for longest. Those that came with a bid and those that came without
// cannot crowd each other out: the more numerous go first.
func (in *intake) leastPromising() *link {
	withBid := 0
	for l, g := range in.idle {
		if l.ctx.Err() != nil {
			return l
		}
		if g.hasBid {
			withBid++
		}
	}
	numerous := func(g *callerGate) bool { return g.hasBid == (2*withBid > len(in.idle)) }
	var pick *callerGate
	for l, g := range in.idle {
		if pick == nil || cmp.Or(cmp.Compare(in.byPeer.Held(pick.link.peer), in.byPeer.Held(l.peer)), trueFirst(numerous(g), numerous(pick)), g.progressed.Compare(pick.progressed)) < 0 {
			pick = g
		}
	}
	return pick.link
}

// leave is for a stream that has got its mission or has ended.
func (in *intake) leave(l *link) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.forget(l)
}

func (in *intake) forget(l *link) {
	if in.idle[l] != nil {
		delete(in.idle, l)
		in.byPeer.Release(l.peer, 1)
	}
}

// close ends the streams that have no mission.
func (in *intake) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	for l := range in.idle {
		l.abort(errShuttingDown)
	}
}
