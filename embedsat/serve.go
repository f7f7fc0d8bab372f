package embedsat

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/proto"
)

// idleCheckInterval is how long an engine that has no work may be gone unnoticed.
const idleCheckInterval = 3 * time.Second

var errCallersLeft = errors.New("every caller of the batch has left")

// serve runs batches until the engine fails or ctx ends, and says which.
func (s *session) serve(ctx context.Context, changes <-chan struct{}) (err error) {
	defer func() { s.queue.fail(unavailable(err)) }()
	for err == nil {
		if b := s.queue.next(); len(b.calls) > 0 {
			err = s.runBatch(ctx, b)
			continue
		}
		select {
		case <-s.queue.arrived:
		case <-changes:
			err = s.Check(ctx)
		case <-time.After(idleCheckInterval):
			err = s.Check(ctx)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

func (s *session) runBatch(ctx context.Context, b batch) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var left atomic.Int64
	for _, c := range b.calls {
		defer context.AfterFunc(c.ctx, func() {
			if left.Add(1) == int64(len(b.calls)) {
				cancel(errCallersLeft)
			}
		})()
	}
	err := s.fill(ctx, b.inputs)
	if err == nil {
		s.queue.finish(b, nil)
		return nil
	}
	s.queue.finish(b, unavailable(err))
	if errors.Is(context.Cause(ctx), errCallersLeft) {
		return nil
	}
	return err
}

// fill gives each input its result, or returns why the engine is unfit. An engine fails a whole
// batch for one input, so a failed batch is halved until that input is alone.
func (s *session) fill(ctx context.Context, inputs []input) error {
	failure := s.run(ctx, inputs, s.foreign)
	if failure == nil || ctx.Err() != nil || engineDown(failure) {
		return failure
	}
	if err := s.run(ctx, nil, true); err != nil {
		return err
	}
	if half := len(inputs) / 2; half > 0 {
		if err := s.fill(ctx, inputs[:half]); err != nil {
			return err
		}
		return s.fill(ctx, inputs[half:])
	}
	if engine.KindOf(failure) == engine.TooLong {
		inputs[0].result.Err = failure
	} else {
		inputs[0].result.Err = proto.Errorf(proto.InternalError, "the engine fails on this input")
	}
	return nil
}

// run makes one call to the engine.
func (s *session) run(ctx context.Context, inputs []input, withCanary bool) error {
	tokens := make([][]int32, len(inputs), len(inputs)+1)
	for i, in := range inputs {
		tokens[i] = in.tokens
	}
	if withCanary {
		tokens = append(tokens, s.canary)
	}
	vectors, err := s.Embed(ctx, tokens)
	if err == nil && withCanary {
		err = s.checkCanary(vectors[len(inputs)])
	}
	if err != nil {
		return err
	}
	for i, in := range inputs {
		in.result.Vector = vectors[i]
	}
	return nil
}
