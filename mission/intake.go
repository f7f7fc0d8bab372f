package mission

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/proto"
)

// What peers can make a provider hold.
const (
	// A frame up to smallFrame needs no open bid, and draws on a budget of its own, so that
	// large frames cannot crowd out ordinary missions. One up to tinyFrame is not counted.
	tinyFrame   = 2 << 10
	smallFrame  = 64 << 10
	smallBudget = 48 << 20
	largeBudget = 160 << 20
	budgetWait  = time.Second

	// Streams that have no mission yet, beyond one for each open bid: from one peer, and in all.
	maxIdleStreamsPerPeer = 16
	maxIdleStreams        = 512

	// A caller sends a handshake, a request, pulses and perhaps a cancel.
	framesPerSecond = 10
	frameBurst      = 100

	rememberedFrames = 8192
)

// intake bounds what all the streams of a provider hold before and while they are served.
type intake struct {
	small, large *semaphore.Weighted
	// seen holds the starts of signatures, which tell frames apart.
	seen *lru.Cache[[16]byte, struct{}]

	mu     sync.Mutex
	idle   map[*link]struct{}
	byPeer map[proto.DID]int
	closed bool
}

func newIntake() *intake {
	seen, _ := lru.New[[16]byte, struct{}](rememberedFrames) // It fails only for a size below one.
	return &intake{
		small: semaphore.NewWeighted(smallBudget), large: semaphore.NewWeighted(largeBudget), seen: seen,
		idle: make(map[*link]struct{}), byPeer: make(map[proto.DID]int),
	}
}

// enter admits a stream that has no mission yet, from a peer with that many open bids.
func (in *intake) enter(l *link, openBids int) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	spare := in.byPeer[l.peer] - openBids
	if spare >= maxIdleStreamsPerPeer || (spare >= 0 && len(in.idle) >= maxIdleStreams) {
		return false
	}
	if in.closed {
		l.abort(errShuttingDown)
	}
	in.idle[l] = struct{}{}
	in.byPeer[l.peer]++
	return true
}

// leave is for a stream that has got its mission or has ended.
func (in *intake) leave(l *link) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, ok := in.idle[l]; !ok {
		return
	}
	delete(in.idle, l)
	if in.byPeer[l.peer]--; in.byPeer[l.peer] == 0 {
		delete(in.byPeer, l.peer)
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

// callerGate is the frameGate of one stream at a provider. What a frame takes stays charged until release.
type callerGate struct {
	ctx    context.Context
	intake *intake
	// mayBeLarge is set while the request is awaited.
	mayBeLarge func() bool
	frames     *rate.Limiter
	held       map[*semaphore.Weighted]int64
}

func (in *intake) newGate(ctx context.Context) *callerGate {
	return &callerGate{ctx: ctx, intake: in, frames: rate.NewLimiter(framesPerSecond, frameBurst), held: make(map[*semaphore.Weighted]int64)}
}

func (g *callerGate) announce(size int) error {
	if size > smallFrame && (g.mayBeLarge == nil || !g.mayBeLarge()) {
		return proto.Errorf(proto.InvalidArguments, "the frame has %d bytes; only the request of a mission that this provider has bid on may have more than %d", size, smallFrame)
	}
	if !g.frames.Allow() {
		return proto.Errorf(proto.Overloaded, "more than %d frames a second on one stream", framesPerSecond)
	}
	return g.charge(size, size)
}

func (g *callerGate) inspect(body []byte) error {
	if len(body) <= tinyFrame {
		return nil
	}
	footprint, err := proto.Footprint(body, (*proto.Envelope)(nil))
	if err != nil {
		return err
	}
	return g.charge(len(body), footprint)
}

func (g *callerGate) charge(frameSize, memory int) error {
	if frameSize <= tinyFrame {
		return nil
	}
	budget := g.intake.small
	if frameSize > smallFrame {
		budget = g.intake.large
	}
	ctx, cancel := context.WithTimeout(g.ctx, budgetWait)
	defer cancel()
	if budget.Acquire(ctx, int64(memory)) != nil {
		return proto.Errorf(proto.Overloaded, "the provider has no memory to spare for a frame of %d bytes", frameSize)
	}
	g.held[budget] += int64(memory)
	return nil
}

func (g *callerGate) accept(envelope *proto.Envelope) error {
	if replayed, _ := g.intake.seen.ContainsOrAdd([16]byte(envelope.Signature), struct{}{}); replayed {
		return proto.Errorf(proto.Unauthorized, "the frame is a replay")
	}
	return nil
}

func (g *callerGate) release() {
	for budget, memory := range g.held {
		budget.Release(memory)
	}
	clear(g.held)
}
