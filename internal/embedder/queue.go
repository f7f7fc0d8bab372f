package embedder

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// request is one call of Embed. Once it is queued, only the serving goroutine changes it.
type request struct {
	ctx     context.Context
	waiting []item // sorted by tokens, so that shared prefixes meet in a batch
	results []Result
	done    chan struct{}
}

type item struct {
	tokens []int32
	result *Result
}

func newRequest(ctx context.Context, inputs [][]int32, check func([]int32) error) *request {
	r := &request{ctx: ctx, results: make([]Result, len(inputs)), done: make(chan struct{})}
	for i, input := range inputs {
		r.results[i].Err = check(input)
		if r.results[i].Err == nil {
			// A copy, because a caller that cancels has its inputs back at once.
			r.waiting = append(r.waiting, item{slices.Clone(input), &r.results[i]})
		}
	}
	slices.SortFunc(r.waiting, func(a, b item) int { return slices.Compare(a.tokens, b.tokens) })
	return r
}

// queue deals the inputs of all requests into batches.
type queue struct {
	// batchTokens is the size of a batch in distinct prefixes: a chunk for each lane. A larger
	// one is no faster, and keeps a newcomer waiting.
	batchTokens int

	mu       sync.Mutex
	requests []*request
	added    chan struct{}
}

func newQueue(batchTokens int) *queue {
	return &queue{batchTokens: batchTokens, added: make(chan struct{}, 1)}
}

func (q *queue) add(r *request) {
	q.mu.Lock()
	q.requests = append(q.requests, r)
	q.mu.Unlock()
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// batch is the items of one forward pass, and the requests that they came from.
type batch struct {
	items    []item
	requests []*request
	room     int // in tokens
}

// next shares half a batch equally among the requests and gives the rest to the oldest, so that
// equal calls end one by one and the engine works while their replies travel.
// Requests that got nothing go first in the next batch.
func (q *queue) next() batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = slices.DeleteFunc(q.requests, func(r *request) bool { return len(r.waiting) == 0 || r.ctx.Err() != nil })
	b := batch{room: q.batchTokens}
	var passed []*request
	last := make([][]int32, len(q.requests)) // what each request last put in
	for _, share := range []int{b.room / max(2*len(q.requests), 1), b.room} {
		for i, r := range q.requests {
			last[i] = b.take(r, last[i], share)
		}
	}
	for i, r := range q.requests {
		if last[i] == nil {
			passed = append(passed, r)
		} else {
			b.requests = append(b.requests, r)
		}
	}
	q.requests = slices.Concat(passed, b.requests)
	return b
}

// take moves items from r while they fit, until they add up to share, and returns the last.
func (b *batch) take(r *request, last []int32, share int) []int32 {
	for start := b.room; len(r.waiting) > 0 && start-b.room <= share; {
		next := r.waiting[0]
		cost := len(next.tokens) - commonPrefix(last, next.tokens)
		if len(b.items) == 0 {
			// The first fits whatever its length, and leaves room for those that share its prefix.
			cost = min(cost, b.room/3)
		}
		if cost > b.room {
			break
		}
		b.items, b.room = append(b.items, next), b.room-cost
		r.waiting, last = r.waiting[1:], next.tokens
	}
	return last
}

// serve runs batches until ctx ends.
func (q *queue) serve(ctx context.Context, p *pass) {
	for ctx.Err() == nil {
		if b := q.next(); len(b.items) > 0 {
			b.run(ctx, p)
			continue
		}
		select {
		case <-q.added:
		case <-ctx.Done():
		}
	}
}

var errAbandoned = errors.New("nobody waits for the batch")

func (b *batch) run(ctx context.Context, p *pass) {
	stop := func() error {
		if ctx.Err() == nil && slices.ContainsFunc(b.requests, func(r *request) bool { return r.ctx.Err() == nil }) {
			return nil
		}
		return errAbandoned
	}
	if compute(p, b.items, stop) != nil {
		// One input's failure, such as a damaged row of the embedding table, is not the others'.
		for i := 0; i < len(b.items) && stop() == nil; i++ {
			b.items[i].result.Err = compute(p, b.items[i:i+1], stop)
		}
	}
	for _, r := range b.requests {
		if len(r.waiting) == 0 && stop() == nil {
			close(r.done)
		}
	}
}

func compute(p *pass, items []item, stop func() error) error {
	inputs := make([][]int32, len(items))
	for i, it := range items {
		inputs[i] = it.tokens
	}
	vectors, err := p.embed(inputs, stop)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(vectors, overflowed) {
		return errors.New("the model's state overflowed on this input: its weights may be damaged")
	}
	for i, vector := range vectors {
		items[i].result.Vector = vector
	}
	return nil
}
