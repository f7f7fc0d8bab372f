package embedsat

import (
	"cmp"
	"context"
	"slices"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// batchTokens is the most that one request to an outside engine holds. It fills the engine,
	// and bounds how long a short call waits behind a long one.
	batchTokens = 2048
	// A call of up to shortCallTokens goes to the engine at once, which batches it with whatever else it has.
	shortCallTokens = 256
)

// submit gives every input its result. Long calls take turns on an outside engine, a batch at a time.
// With allOrNothing it starts with the longest inputs, which are the ones that such an engine may
// refuse, and stops at the first refusal. If the engine proves unfit, the session ends.
func (s *session) submit(ctx context.Context, inputs []*input, allOrNothing bool) error {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.alive, func() { cancel(context.Cause(s.alive)) })()
	if allOrNothing && s.foreign {
		slices.SortStableFunc(inputs, func(a, b *input) int { return b.size() - a.size() })
	}
	for len(inputs) > 0 {
		count, size := 0, 0
		for count < len(inputs) && (count == 0 || s.inProcess || size+inputs[count].size() <= batchTokens) {
			size += inputs[count].size()
			count++
		}
		if err := s.fillInTurn(work, inputs[:count], size > shortCallTokens && !s.inProcess); err != nil {
			if ctx.Err() == nil {
				s.end(err)
			}
			return cmp.Or(context.Cause(ctx), unavailable(err))
		}
		if allOrNothing && slices.ContainsFunc(inputs[:count], func(in *input) bool { return in.result.Err != nil }) {
			break
		}
		inputs = inputs[count:]
	}
	return nil
}

func (s *session) fillInTurn(ctx context.Context, inputs []*input, long bool) error {
	if long {
		if err := s.longTurn.Acquire(ctx, 1); err != nil {
			return context.Cause(ctx)
		}
		defer s.longTurn.Release(1)
	}
	return s.fill(ctx, inputs)
}

// fill gives each input its result, or returns why the engine is unfit. An engine fails a whole
// batch for one input, so a failed batch is halved until that input is alone.
func (s *session) fill(ctx context.Context, inputs []*input) error {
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
	if kind := engine.KindOf(failure); kind == engine.TooLong || kind == engine.Refused {
		inputs[0].result.Err = failure
	} else {
		inputs[0].result.Err = proto.Errorf(proto.InternalError, "the engine fails on this input")
	}
	return nil
}

// run makes one call to the engine.
func (s *session) run(ctx context.Context, inputs []*input, withCanary bool) error {
	if !withCanary {
		return s.compute(ctx, inputs)
	}
	canary := s.canary
	if err := s.compute(ctx, append(slices.Clip(inputs), &canary)); err != nil {
		return err
	}
	return s.checkCanary(canary.result.Vector)
}
