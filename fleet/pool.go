// Package fleet embeds on many workers of unequal speed and honesty: the Satellites of a swarm,
// protocol69 agents, or an engine in this process.
//
// A [Pool] drains a queue. It admits only workers of one vector space, sizes each worker's batches
// by its measured speed, and hands out again what a worker refuses, fails or holds for too long.
// A job's queue is a journalled ledger, whose vectors the pool also spot-checks. [Models] keeps
// a pool and a queue in memory for each model that a gateway serves.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/internal/wake"
)

// tick is how often deadlines are looked at while there is work.
const tick = 100 * time.Millisecond

// Config sets up a Pool.
type Config struct {
	// Ledger holds the keys to embed, and takes their vectors.
	Ledger *ledger.Ledger
	// Choice picks the space if neither the ledger nor PinFile has one.
	Choice Choice
	// PinFile, if set, makes all the queues of one model take the same space.
	PinFile PinFile
	// Settle is how long to wait for other workers before the first one's space is taken.
	Settle time.Duration
	Log    *slog.Logger
}

// Pool runs the calls that its rules ask for. Its methods are safe for concurrent use.
type Pool struct {
	wake chan struct{}

	mu    sync.Mutex
	rules *rules
}

// NewPool returns a pool, which starts with Run or Finish.
func NewPool(config Config) *Pool { return newPool(config, config.Ledger, config.Ledger.Space()) }

// Join offers a worker. Offering it again says that it asks for work: it is not away, and its
// overdue calls no longer keep it from getting more.
func (p *Pool) Join(worker Worker) {
	p.locked(func(now time.Time) {
		if p.rules.join(worker, now) {
			p.Wake()
		}
	})
}

// Leave withdraws a worker, and hands out again what it holds.
func (p *Pool) Leave(id string) { p.update(func(time.Time) { p.rules.leave(id) }) }

func (p *Pool) locked(use func(now time.Time)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	use(time.Now())
}

// update applies an event after which there may be something to start.
func (p *Pool) update(event func(now time.Time)) {
	p.locked(event)
	p.Wake()
}

// Wake tells the pool that items were added to its queue, or are no longer needed.
func (p *Pool) Wake() { wake.Signal(p.wake) }

// WorkFor reports whether work may come to a worker soon, and gives the reason if it gets none at all.
func (p *Pool) WorkFor(id string) (likely bool, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m := p.rules.member(id); m != nil && (m.leftOut || p.rules.isTied(m)) {
		return false, p.rules.problem(m)
	}
	return p.rules.hasWork(), ""
}

// Status is what a running Pool reports each time that it has handed out what it can.
type Status struct {
	Idle bool
	// Stall is why nobody does the work that there is, or nil.
	Stall error
	// quiet is how long no vector has come.
	quiet time.Duration
	// hopeless says that waiting would not end the stall, and midway that vectors have been made.
	hopeless, midway bool
}

// Run hands out work until ctx ends, the queue fails, or watch returns an error. watch must not call the pool.
func (p *Pool) Run(ctx context.Context, watch func(Status) error) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for ctx.Err() == nil {
		var status Status
		var err error
		p.locked(func(now time.Time) {
			status = p.rules.plan(now)
			for _, c := range p.rules.starting {
				callCtx, cancelCall := context.WithDeadline(ctx, c.due.Add(callTimeout))
				c.cancel = cancelCall
				calls.Go(func() { p.call(callCtx, c) })
			}
			err = cmp.Or(p.rules.err, p.rules.flush(), watch(status))
		})
		if err != nil {
			return err
		}
		var ticked <-chan time.Time
		if !status.Idle {
			ticked = time.After(tick)
		}
		select {
		case <-p.wake:
		case <-ticked:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (p *Pool) call(ctx context.Context, c *call) {
	defer c.cancel()
	err := c.member.Embed(ctx, c.items, func(first int, reply wire.Reply) {
		p.locked(func(now time.Time) { p.rules.deliver(c, first, reply, now) })
	})
	if errors.Is(ctx.Err(), context.Canceled) {
		err = context.Canceled
	}
	p.update(func(now time.Time) { p.rules.finish(c, err, now) })
}

// Patience is how long Finish goes on with no worker at work, before and after the first vector.
type Patience struct{ AtStart, Midway time.Duration }

// errFinished is not a failure: it ends the wait for a queue, or for one request, whose work is done.
var errFinished = errors.New("the work is done")

// Finish runs the pool until every item has a checked vector or has failed.
func (p *Pool) Finish(ctx context.Context, patience Patience) error {
	err := p.Run(ctx, func(s Status) error {
		switch {
		case s.Idle:
			return errFinished
		case s.hopeless, s.midway && s.quiet >= patience.Midway, !s.midway && s.quiet >= patience.AtStart:
			return s.Stall
		}
		return nil
	})
	if errors.Is(err, errFinished) {
		return nil
	}
	return err
}
