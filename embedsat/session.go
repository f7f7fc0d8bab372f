package embedsat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/proto"
)

// idleCheckInterval is how long an engine that has no work may be gone unnoticed.
const idleCheckInterval = 3 * time.Second

// session is one stretch of an engine's being up. Every vector of a session is in its space.
type session struct {
	connection
	space space.Space
	label space.Label
	// The canary is an input with a known vector. It tells a bad input from a broken engine,
	// and shows when a foreign engine has been swapped.
	canary input

	// alive ends with the session, and its cause is the engine's failure.
	alive    context.Context
	end      context.CancelCauseFunc
	calls    atomic.Int64
	longTurn *semaphore.Weighted
}

// startSession connects to the engine, and learns its space from the probes.
func startSession(ctx context.Context, b backend, config Config) (*session, error) {
	conn, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{connection: conn, longTurn: semaphore.NewWeighted(1)}
	settings := config.settings()
	if r := conn.recipe; r != nil {
		if err := r.checkAgainst(config); err != nil {
			return nil, err
		}
		settings = space.Settings{Native: true, Pooling: r.pooling, Raw: config.Raw}
	} else if config.Pooling == space.CLS {
		return nil, refused("only an encoder pools by cls: set Config.Pooling to mean or last")
	}
	settings.Model, settings.Dim, settings.Layer = conn.model, conn.dim, conn.layer
	probes, err := s.embedProbes(ctx)
	if err != nil {
		return nil, err
	}
	if !settings.Raw {
		for _, probe := range probes {
			probe.Normalize()
		}
	}
	s.space, err = space.New(settings, probes)
	if err != nil {
		return nil, refused(fmt.Sprintf("the engine gives unusable vectors, so check its model: %v", err))
	}
	s.label = s.space.Label()
	s.alive, s.end = context.WithCancelCause(ctx)
	return s, nil
}

// embedProbes also chooses the canary.
func (s *session) embedProbes(ctx context.Context) ([]space.Vector, error) {
	var probes [][]*input
	for _, text := range space.Probes() {
		inputs, err := s.inputs(ctx, wire.Item{Text: text})
		if err != nil && engine.KindOf(err) == 0 && ctx.Err() == nil {
			return nil, refused(fmt.Sprintf("the model's tokenizer does not fit it: %v", err))
		} else if err != nil {
			return nil, err
		}
		probes = append(probes, inputs)
	}
	all := slices.Concat(probes...)
	// On one token all poolings agree, so the canary has more. It runs alone, which gives its exact token count.
	s.canary = *all[max(0, slices.IndexFunc(all, func(in *input) bool { return len(in.tokens) != 1 }))]
	if err := s.compute(ctx, all); err != nil {
		return nil, err
	}
	if err := s.compute(ctx, []*input{&s.canary}); err != nil {
		return nil, err
	}
	vectors := make([]space.Vector, len(probes))
	for i, inputs := range probes {
		vectors[i] = average(inputs).Vector
	}
	return vectors, nil
}

// watch returns when the engine has failed or the session has been ended, and says why.
func (s *session) watch(changes <-chan struct{}) error {
	for {
		select {
		case <-changes:
		case <-time.After(idleCheckInterval):
			if s.calls.Load() > 0 {
				continue // A busy engine may be slow to answer, and its calls show if it fails.
			}
		case <-s.alive.Done():
			return context.Cause(s.alive)
		}
		if err := s.check(s.alive); err != nil {
			s.end(err)
		}
	}
}

func (s *session) checkCanary(got space.Vector) error {
	want := s.canary.result.Vector
	if space.Cosine(got, want) >= space.MinCosine && math.Abs(got.Length()/want.Length()-1) <= 2*space.MaxLengthError {
		return nil
	}
	return &engine.Error{Kind: engine.Unavailable, Reason: "the engine's vectors have changed"}
}

func (s *session) embed(ctx context.Context, request wire.Request) (wire.Reply, error) {
	results := make([]wire.Result, len(request.Items))
	inputs := make([][]*input, len(request.Items))
	anyRefused := false
	for i, item := range request.Items {
		inputs[i], results[i].Err = s.inputs(ctx, item)
		if err := results[i].Err; ctx.Err() != nil || engineDown(err) {
			return wire.Reply{}, cmp.Or(context.Cause(ctx), unavailable(err))
		}
		anyRefused = anyRefused || results[i].Err != nil
	}
	if !anyRefused || !request.AllOrNothing {
		if err := s.submit(ctx, slices.Concat(inputs...), request.AllOrNothing); err != nil {
			return wire.Reply{}, err
		}
	}
	for i := range results {
		if results[i].Err == nil {
			results[i] = s.finish(inputs[i])
		}
	}
	return wire.Reply{Space: s.label, Results: results}, nil
}

// finish makes an item's result from those of its windows.
func (s *session) finish(windows []*input) wire.Result {
	for _, in := range windows {
		if in.result.Err != nil {
			return wire.Result{Err: in.result.Err}
		}
	}
	for _, in := range windows {
		if !in.computed {
			return wire.Result{Err: wire.ErrSkipped}
		}
		if err := in.result.Vector.Check(s.dim); err != nil {
			return wire.Result{Err: proto.Errorf(proto.InternalError, "the model gave no usable vector: %v", err)}
		}
	}
	result := average(windows)
	if !s.space.Raw {
		result.Vector.Normalize()
	}
	return result
}

// average returns the mean of the windows' vectors, and the sum of their token counts. It reuses the first vector.
func average(windows []*input) wire.Result {
	mean := windows[0].result
	for done, in := range windows[1:] {
		mean.Tokens += in.result.Tokens
		for i := range min(len(mean.Vector), len(in.result.Vector)) {
			mean.Vector[i] += (in.result.Vector[i] - mean.Vector[i]) / float32(done+2)
		}
	}
	return mean
}

// refused is a fault that only the operator can mend.
func refused(reason string) error { return &engine.Error{Kind: engine.Refused, Reason: reason} }

// engineDown reports whether err says nothing about the input.
func engineDown(err error) bool {
	kind := engine.KindOf(err)
	return kind == engine.Unavailable || kind == engine.Timeout || kind == engine.Busy || kind == engine.NotFound
}

// unavailable is what a caller is told of a failed engine. Only an engine.Error's text is fit for a peer.
func unavailable(cause error) error {
	if engineErr, ok := errors.AsType[*engine.Error](cause); ok {
		return proto.Errorf(proto.UpstreamUnavailable, "%s", engineErr.Reason)
	}
	return proto.Errorf(proto.UpstreamUnavailable, "the embedding engine has stopped")
}
