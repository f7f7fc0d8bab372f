package mission

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

// What callers' frames can make a provider hold.
const (
	// A frame up to smallFrame needs no admission, and draws on a budget of its own, so that
	// large frames cannot crowd out ordinary missions. One up to tinyFrame is not counted.
	tinyFrame   = 2 << 10
	smallFrame  = 64 << 10
	smallBudget = 32 << 20
	largeBudget = 160 << 20
	budgetWait  = time.Second
	// A frame is held as read, decoded, and spelt in hex for its signature.
	frameCopies = 4
	// A caller must leave free this fraction of what it holds. A running mission is never ended to
	// make room, so without this rule one caller's missions could hold the whole budget.
	memorySpareDivisor = 8

	// A stream is stalled while its last progressStep of bytes is more than stallAfter ago.
	progressStep = 16 << 10
	stallAfter   = 500 * time.Millisecond

	// A caller sends a handshake, a request, pulses and perhaps a cancel.
	framesPerSecond = 10
	frameBurst      = 100
)

var errFrameTooLarge = proto.Errorf(proto.InvalidArguments, "only the request of a direct mission, or of one that this provider has bid on, may have more than %d bytes", smallFrame)

var errDisplaced = proto.Errorf(proto.Overloaded, "the provider is short of memory, and the frame was among the slowest or largest")

type budget = fair.Pool[proto.DID]

// charge is memory that has been taken from a budget.
type charge struct {
	budget *budget
	memory int
}

// callerGate is the frameGate of one stream at a provider, and the Stream that its link reads.
type callerGate struct {
	Stream
	link   *link
	intake *intake
	// admitLarge is set while the request is awaited.
	admitLarge func() error
	frames     *rate.Limiter
	// unnoted counts the bytes read since progressed was last set.
	unnoted int

	// The intake's lock guards these. request is the charge for the mission's request, and frame that for
	// the latest other frame.
	frame, request charge
	progressed     time.Time
	hasBid         bool
}

func (g *callerGate) Read(buffer []byte) (int, error) {
	n, err := g.Stream.Read(buffer)
	g.unnoted += n
	if g.unnoted >= progressStep {
		g.intake.mu.Lock()
		g.unnoted, g.progressed = 0, time.Now()
		g.intake.mu.Unlock()
	}
	return n, err
}

// announce reserves at once all the memory that an ordinary frame will need. If frames took it as
// their bytes came, several could each hold a part, and none could finish.
func (g *callerGate) announce(size int) error {
	g.release(&g.frame)
	if size > smallFrame {
		if g.admitLarge == nil {
			return errFrameTooLarge
		}
		if err := g.admitLarge(); err != nil {
			return err
		}
	}
	if !g.frames.Allow() {
		return proto.Errorf(proto.Overloaded, "more than %d frames a second on one stream", framesPerSecond)
	}
	if size <= tinyFrame {
		return nil
	}
	return g.raiseCharge(size, frameCopies*size)
}

func (g *callerGate) inspect(body []byte) error {
	if len(body) <= tinyFrame {
		return nil
	}
	footprint, err := proto.Footprint(body, (*proto.Envelope)(nil))
	if err != nil {
		return err
	}
	return g.raiseCharge(len(body), len(body)+footprint)
}

func (g *callerGate) accept(envelope *proto.Envelope) error {
	if replayed, _ := g.intake.seen.ContainsOrAdd([16]byte(envelope.Signature), struct{}{}); replayed {
		return proto.Errorf(proto.Unauthorized, "the frame is a replay")
	}
	return nil
}

// raiseCharge makes the frame's charge that much memory, and waits a little for it if need be.
func (g *callerGate) raiseCharge(frameSize, memory int) error {
	in, from := g.intake, &g.intake.small
	if frameSize > smallFrame {
		from = &in.large
	}
	for deadline := time.Now().Add(budgetWait); ; {
		in.mu.Lock()
		if memory <= g.frame.memory || from.Take(g.link.peer, memory-g.frame.memory) {
			g.frame, g.progressed = charge{from, max(memory, g.frame.memory)}, time.Now()
			in.mu.Unlock()
			return nil
		}
		coming, freed := in.makeRoom(g, from, from.Shortfall(g.link.peer, memory-g.frame.memory)), in.freed
		in.mu.Unlock()
		if late := time.Since(deadline); late >= 0 && (!coming || late >= budgetWait) {
			return proto.Errorf(proto.Overloaded, "the provider has no memory to spare for a frame of %d bytes", frameSize)
		}
		select {
		case <-freed:
		case <-time.After(stallAfter / 4):
		case <-g.link.ctx.Done():
			return context.Cause(g.link.ctx)
		}
	}
}

// makeRoom ends streams that have no mission and are stalled, or hold twice what is needed, the
// largest first. It reports whether that makes up the shortfall, and needs the lock.
func (in *intake) makeRoom(needy *callerGate, from *budget, shortfall int) bool {
	needed := needy.held() + from.Free() + shortfall
	var victims []*callerGate
	for l, g := range in.idle {
		switch {
		case g == needy || g.frame.budget != from && g.request.budget != from:
		case l.ctx.Err() != nil:
			shortfall -= g.held()
		case time.Since(g.progressed) > stallAfter || g.held() >= 2*needed:
			victims = append(victims, g)
		}
	}
	slices.SortFunc(victims, func(a, b *callerGate) int { return cmp.Compare(b.held(), a.held()) })
	for ; shortfall > 0 && len(victims) > 0; victims = victims[1:] {
		shortfall -= victims[0].held()
		victims[0].link.abort(errDisplaced)
	}
	return shortfall <= 0
}

func (g *callerGate) held() int { return g.frame.memory + g.request.memory }

// keepRequest holds the latest frame's charge for as long as the mission runs.
func (g *callerGate) keepRequest() {
	g.intake.mu.Lock()
	defer g.intake.mu.Unlock()
	g.request, g.frame = g.frame, charge{}
}

func (g *callerGate) releaseAll() {
	g.release(&g.frame)
	g.release(&g.request)
}

func (g *callerGate) release(held *charge) {
	in := g.intake
	in.mu.Lock()
	defer in.mu.Unlock()
	if held.memory > 0 {
		held.budget.Release(g.link.peer, held.memory)
		*held = charge{}
		close(in.freed)
		in.freed = make(chan struct{})
	}
}
