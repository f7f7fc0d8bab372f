package embedder

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/internal/model/safetensors"
)

var errAbandoned = errors.New("nobody waits for the batch")

// serve runs batches until ctx ends.
func (q *queue) serve(ctx context.Context, p *pass) {
	for ctx.Err() == nil {
		if b := q.next(everyRequest); len(b.items) > 0 {
			stopHelpers := p.team.startHelpers()
			b.run(ctx, p, q.letShortWorkPass(ctx, p, &b))
			stopHelpers()
			continue
		}
		select {
		case <-q.added:
		case <-ctx.Done():
		}
	}
}

// letShortWorkPass returns what a long batch does between its chunks: it runs a batch of the
// requests that are at most half its size. They get half of the time, so that the long batch ends too.
func (q *queue) letShortWorkPass(ctx context.Context, p *pass, long *batch) func() {
	isShort := func(r *request) bool { return r.tokens <= long.tokens/2 && !slices.Contains(long.requests, r) }
	var resumed time.Time
	var pause time.Duration
	return func() {
		if time.Since(resumed) < pause {
			return
		}
		if short := q.next(isShort); len(short.items) > 0 {
			start := time.Now()
			p.interrupt(func() { short.run(ctx, p, func() {}) })
			resumed, pause = time.Now(), time.Since(start)
		}
	}
}

func (b *batch) run(ctx context.Context, p *pass, betweenChunks func()) {
	wanted := func() bool {
		return ctx.Err() == nil && slices.ContainsFunc(b.requests, func(r *request) bool { return r.ctx.Err() == nil })
	}
	checkpoint := func() error {
		if !wanted() {
			return errAbandoned
		}
		betweenChunks()
		return nil
	}
	if compute(p, b.items, checkpoint) != nil {
		// One input's failure, such as a damaged row of the embedding table, is not the others'.
		for i := 0; i < len(b.items) && wanted(); i++ {
			b.items[i].result.Err = compute(p, b.items[i:i+1], checkpoint)
		}
	}
	for _, r := range b.requests {
		if len(r.waiting) == 0 && wanted() {
			close(r.done)
		}
	}
}

func compute(p *pass, items []item, checkpoint func() error) error {
	inputs := make([]sequence, len(items))
	for i, it := range items {
		inputs[i] = it.sequence
	}
	vectors, err := p.embed(inputs, checkpoint)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(vectors, safetensors.HasNonFinite) {
		return errors.New("the model's state overflowed on this input: its weights may be damaged")
	}
	for i, vector := range vectors {
		items[i].result.Vector = vector
	}
	return nil
}
