package embedsat

import (
	"context"
	"slices"
	"sync"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// batchTokens fills an engine, holds a call of 512 words whole so that they share their prefixes,
// and bounds how long a small call waits behind a large one.
const batchTokens = 2048

// input is one item on its way through the engine.
type input struct {
	tokens []int32
	result *wire.Result
}

// call is the inputs of one caller.
type call struct {
	ctx  context.Context
	rest []input    // not yet in a batch
	done chan error // gets one value
}

// batch is what the engine does next, and for whom.
type batch struct {
	inputs []input
	calls  []*call
}

// queue merges concurrent calls into batches. No timer is needed: an idle engine starts at once,
// and what arrives while it works makes the next batch.
type queue struct {
	arrived chan struct{}

	mu      sync.Mutex
	waiting []*call
	failure error // set once the engine is gone
}

func newQueue() *queue { return &queue{arrived: make(chan struct{}, 1)} }

func (q *queue) wake() {
	select {
	case q.arrived <- struct{}{}:
	default:
	}
}

// submit returns nil once every input has its result. After an error the results must not be read.
func (q *queue) submit(ctx context.Context, inputs []input) error {
	if len(inputs) == 0 {
		return nil
	}
	c := &call{ctx: ctx, rest: inputs, done: make(chan error, 1)}
	q.add(c)
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
		q.mu.Lock()
		defer q.mu.Unlock()
		q.waiting = slices.DeleteFunc(q.waiting, func(other *call) bool { return other == c })
		return context.Cause(ctx)
	}
}

func (q *queue) add(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failure != nil {
		c.done <- q.failure
	} else if c.ctx.Err() == nil {
		q.waiting = append(q.waiting, c)
		q.wake()
	}
}

// next takes calls in order of arrival. Only a call that is too large for any batch is cut.
func (q *queue) next() batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	var b batch
	room := batchTokens
	q.waiting = slices.DeleteFunc(q.waiting, func(c *call) bool {
		n, size := 0, 0
		for n < len(c.rest) && (n == 0 || size+len(c.rest[n].tokens) <= room) {
			size += len(c.rest[n].tokens)
			n++
		}
		if len(b.calls) > 0 && (n < len(c.rest) || size > room) {
			return false // a later, smaller call may still fit
		}
		b.inputs, b.calls = append(b.inputs, c.rest[:n]...), append(b.calls, c)
		c.rest, room = c.rest[n:], room-size
		return true
	})
	return b
}

// finish answers the calls of a batch, and sends those with work left to the back.
func (q *queue) finish(b batch, failure error) {
	for _, c := range b.calls {
		if failure != nil || len(c.rest) == 0 {
			c.done <- failure
		} else {
			q.add(c)
		}
	}
}

// fail answers every call, from now on.
func (q *queue) fail(failure error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.waiting {
		c.done <- failure
	}
	q.waiting, q.failure = nil, failure
}
