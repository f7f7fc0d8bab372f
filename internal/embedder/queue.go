package embedder

import (
	"context"
	"slices"
	"sync"

	"github.com/fhsnode/fhsnode/internal/wake"
)

// request is one call of Embed or Score. Once it is queued, only the serving goroutine changes it.
type request struct {
	ctx     context.Context
	waiting []item // sorted by tokens, so that shared prefixes meet in a batch
	tokens  int    // in all of waiting
	results []Result
	done    chan struct{}
}

type item struct {
	sequence
	result *Result
}

func newRequest(ctx context.Context, inputs []sequence, check func(sequence) error) *request {
	r := &request{ctx: ctx, results: make([]Result, len(inputs)), done: make(chan struct{})}
	for i, input := range inputs {
		r.results[i].Err = check(input)
		if r.results[i].Err == nil {
			input.tokens = slices.Clone(input.tokens) // A caller that cancels has its inputs back at once.
			r.waiting, r.tokens = append(r.waiting, item{input, &r.results[i]}), r.tokens+len(input.tokens)
		}
	}
	slices.SortFunc(r.waiting, func(a, b item) int { return slices.Compare(a.tokens, b.tokens) })
	return r
}

// queue deals the inputs of all requests into batches.
type queue struct {
	// batchTokens is the size of a batch in tokens that are computed: a chunk for each lane.
	// A larger one is no faster, and keeps a newcomer waiting.
	batchTokens    int
	sharesPrefixes bool

	mu       sync.Mutex
	requests []*request
	added    chan struct{}
}

func newQueue(batchTokens int, sharesPrefixes bool) *queue {
	return &queue{batchTokens: batchTokens, sharesPrefixes: sharesPrefixes, added: make(chan struct{}, 1)}
}

func (q *queue) add(r *request) {
	q.mu.Lock()
	q.requests = append(q.requests, r)
	q.mu.Unlock()
	wake.Signal(q.added)
}

// batch is the items of one forward pass, and the requests that they came from.
type batch struct {
	items    []item
	requests []*request
	tokens   int // that are computed
	room     int
}

func everyRequest(*request) bool { return true }

// next shares half a batch equally among the eligible requests and gives the rest to the oldest,
// so that equal calls end one by one and the engine works while their replies travel.
// Requests that got nothing go first in the next batch.
func (q *queue) next(eligible func(*request) bool) batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = slices.DeleteFunc(q.requests, func(r *request) bool { return len(r.waiting) == 0 || r.ctx.Err() != nil })
	b := batch{room: q.batchTokens}
	var passed []*request
	last := make([][]int32, len(q.requests)) // what each request last put in
	for _, share := range []int{b.room / max(2*len(q.requests), 1), b.room} {
		for i, r := range q.requests {
			// An input that is longer than a batch takes no other request along, since that would wait for all of it.
			if eligible(r) && (b.tokens <= q.batchTokens || len(last[i]) > q.batchTokens) {
				last[i] = q.take(&b, r, last[i], share)
			}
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
func (q *queue) take(b *batch, r *request, last []int32, share int) []int32 {
	for start := b.room; len(r.waiting) > 0 && start-b.room <= share; {
		next := r.waiting[0]
		tokens := len(next.tokens)
		if q.sharesPrefixes {
			tokens -= commonPrefix(last, next.tokens)
		}
		cost := tokens
		if len(b.items) == 0 && tokens > q.batchTokens {
			cost = b.room / 3 // The first fits whatever its length, and leaves room for those that share its prefix.
		}
		if cost > b.room {
			break
		}
		b.items, b.tokens, b.room = append(b.items, next), b.tokens+tokens, b.room-cost
		r.waiting, r.tokens, last = r.waiting[1:], r.tokens-len(next.tokens), next.tokens
	}
	return last
}
