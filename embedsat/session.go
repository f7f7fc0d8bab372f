package embedsat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/proto"
)

// No token of the supported models is longer, so a longer text is refused without tokenizing it.
const maxTokenBytes = 128

// session is one stretch of an engine's being up. Every vector of a session is in its space.
type session struct {
	connection
	space space.Space
	label space.Label
	// The canary is an input with a known vector. It tells a bad input from a broken engine,
	// and shows when a foreign engine has been swapped.
	canary       []int32
	canaryVector space.Vector

	// alive ends with the session, and its cause is the engine's failure.
	alive    context.Context
	end      context.CancelCauseFunc
	calls    atomic.Int64
	longTurn *semaphore.Weighted
}

// input is one item on its way through the engine.
type input struct {
	tokens []int32
	result *wire.Result
}

func startSession(ctx context.Context, b backend, settings space.Settings) (*session, error) {
	conn, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{connection: conn, longTurn: semaphore.NewWeighted(1)}
	settings.Model, settings.Dim, settings.Layer = conn.model, conn.dim, conn.layer
	var inputs [][]int32
	canary := 0
	for i, text := range space.Probes() {
		tokens, err := conn.Tokenize(ctx, text)
		if err != nil {
			return nil, err
		}
		if err := s.checkTokens(tokens); err != nil {
			return nil, &engine.Error{Kind: engine.Refused, Reason: fmt.Sprintf("the model's tokenizer does not fit it: %v", err)}
		}
		// On one token all poolings agree, so the canary has more.
		inputs = append(inputs, tokens)
		if len(inputs[canary]) == 1 {
			canary = i
		}
	}
	vectors, err := conn.Embed(ctx, inputs)
	if err != nil {
		return nil, err
	}
	s.canary, s.canaryVector = inputs[canary], slices.Clone(vectors[canary])
	probes := asVectors(vectors)
	if !settings.Raw {
		for _, probe := range probes {
			probe.Normalize()
		}
	}
	if s.space, err = space.New(settings, probes); err != nil {
		return nil, &engine.Error{Kind: engine.Refused, Reason: fmt.Sprintf("the engine gives unusable vectors, so check its model: %v", err)}
	}
	s.label = s.space.Label()
	s.alive, s.end = context.WithCancelCause(ctx)
	return s, nil
}

func (s *session) checkCanary(got space.Vector) error {
	if space.Cosine(got, s.canaryVector) >= space.MinCosine && math.Abs(got.Length()/s.canaryVector.Length()-1) <= 2*space.MaxLengthError {
		return nil
	}
	return &engine.Error{Kind: engine.Unavailable, Reason: "the engine's vectors have changed"}
}

func (s *session) checkTokens(tokens []int32) error {
	if len(tokens) == 0 {
		return errors.New("the text has no tokens in this model")
	}
	if len(tokens) > s.maxTokens {
		return fmt.Errorf("the input has %d tokens, and this Satellite takes at most %d: split it", len(tokens), s.maxTokens)
	}
	for _, id := range tokens {
		if id < 0 || s.vocab > 0 && int(id) >= s.vocab {
			return fmt.Errorf("token id %d is outside the model's %d", id, s.vocab)
		}
	}
	return nil
}

// tokens returns an item's input to the engine.
func (s *session) tokens(ctx context.Context, item wire.Item) (tokens []int32, err error) {
	if err := cmp.Or(item.Err, item.Check()); err != nil {
		return nil, err
	}
	if len(item.Text) > s.maxTokens*maxTokenBytes {
		return nil, fmt.Errorf("the text has %d bytes, and this Satellite takes at most %d tokens: split it", len(item.Text), s.maxTokens)
	}
	if tokens = item.Tokens; item.Text != "" {
		if tokens, err = s.Tokenize(ctx, item.Text); err != nil {
			return nil, err
		}
	}
	return tokens, s.checkTokens(tokens)
}

func (s *session) embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	results := make([]wire.Result, len(items))
	work := make([]input, 0, len(items))
	for i, item := range items {
		tokens, err := s.tokens(ctx, item)
		switch {
		case ctx.Err() != nil:
			return wire.Reply{}, context.Cause(ctx)
		case engineDown(err):
			return wire.Reply{}, unavailable(err)
		case err != nil:
			results[i].Err = err
		default:
			work = append(work, input{tokens, &results[i]})
		}
	}
	if err := s.submit(ctx, work); err != nil {
		return wire.Reply{}, err
	}
	for _, in := range work {
		if result := in.result; result.Err == nil {
			if err := result.Vector.Check(s.dim); err != nil {
				*result = wire.Result{Err: proto.Errorf(proto.InternalError, "the model gave no usable vector: %v", err)}
			} else if !s.space.Raw {
				result.Vector.Normalize()
			}
		}
	}
	return wire.Reply{Space: s.label, Results: results}, nil
}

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
