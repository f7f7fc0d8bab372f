package star

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// abilityProbeLimit is how long a probe may hold up the missions that need its result.
const abilityProbeLimit = 10 * time.Minute

// exchange is one mission with the model that answers it.
type exchange struct {
	star    *Star
	backend *backend
	request chat.Request
	turn    mission.Turn
	// details is nil unless the caller takes reasoning, pieces of tool calls and log-probabilities.
	details mission.DetailedTurn
}

// Chat answers one request, from the cache or by streaming from the engine.
func (s *Star) Chat(ctx context.Context, message *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	current := s.current.Load()
	if current == nil {
		return nil, proto.Errorf(proto.UpstreamUnavailable, "the engine is down")
	}
	b, err := current.pick(message)
	if err != nil {
		return nil, err
	}
	x := exchange{star: s, backend: b, turn: turn}
	x.request, err = newRequest(message, b.Info, s.config.MaxOutputTokens)
	if err != nil {
		return nil, err
	}
	options := message.GetOptions()
	if options.GetCountTokens() {
		return x.countTokens(ctx)
	}
	if err := x.checkAbilities(ctx, message); err != nil {
		return nil, err
	}
	if options.GetDetails() {
		x.details, _ = turn.(mission.DetailedTurn)
	}
	if cache := s.cache.Load().forMission(ctx); cache != nil {
		return x.answerThroughCache(ctx, cache, message)
	}
	return x.answer(ctx)
}

func (x *exchange) checkAbilities(ctx context.Context, message *proto.ChatRequestMessage) error {
	lacks := func(ability *finding[bool]) bool { return !ability.latest() && !ability.wait(ctx, abilityProbeLimit) }
	lacksImages := message.HasImages() && lacks(x.backend.readsImages)
	lacksTools := len(x.request.Tools) > 0 && lacks(x.backend.callsTools)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case (lacksImages || lacksTools) && x.backend.serving.Err() != nil:
		return errEngineGone()
	case lacksImages:
		return proto.Errorf(proto.UnsupportedCapability, "the model %s reads no images; leave them out or use another model", x.backend.name)
	case lacksTools && message.GetOptions() != nil:
		return proto.Errorf(proto.UnsupportedCapability, "the model %s does not call tools; leave them out or use another model", x.backend.name)
	case lacksTools: // A stock Navigator offers its tools to any Star, and would rather have plain text than an error.
		x.request.Tools = nil
	}
	return nil
}

func (x *exchange) countTokens(ctx context.Context) (*proto.ChatCompletedMessage, error) {
	count, err := x.backend.CountTokens(ctx, x.request)
	if err != nil {
		return nil, x.explain(ctx, err)
	}
	return x.completion(chat.Answer{FinishReason: chat.FinishStop, Usage: chat.Usage{PromptTokens: count}})
}

func (x *exchange) answer(ctx context.Context) (*proto.ChatCompletedMessage, error) {
	answer, err := x.generate(ctx)
	if err != nil {
		return nil, err
	}
	return x.completion(answer)
}

func errEngineGone() error {
	return proto.Errorf(proto.UpstreamUnavailable, "the engine hung, went down or changed its model while the mission waited")
}

func (x *exchange) generate(ctx context.Context) (chat.Answer, error) {
	// Until the caller has seen something, it can still take the mission to another Star.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var began atomic.Bool
	defer context.AfterFunc(x.backend.serving, func() {
		if !began.Load() {
			cancel(errEngineGone())
		}
	})()
	err := x.turn.TakeSlot(ctx)
	// llama.cpp answers with whatever it has loaded, so another model's text would go out under this one's name.
	if x.backend.serving.Err() != nil {
		return chat.Answer{}, errEngineGone()
	} else if err != nil {
		return chat.Answer{}, err
	}
	request := x.request
	if x.details != nil {
		request.OnDetail = func(detail chat.Detail) {
			began.Store(true)
			x.details.Details(convertDetail(detail))
		}
	}
	answer, err := x.backend.Generate(ctx, request, func(text string) {
		began.Store(true)
		x.turn.Delta(text)
	})
	if err != nil {
		return answer, x.explain(ctx, err)
	}
	if x.star.failures.Swap(0) >= failuresToWarn || !x.backend.Loaded && x.backend.Kind != chat.Generic {
		wake.Signal(x.star.recheck) // The model is loaded now, and so its context can be learnt.
	}
	return answer, nil
}

// explain turns an engine's error into the caller's. Only a member of the swarm is told the engine's own words.
func (x *exchange) explain(ctx context.Context, err error) error {
	failure, ok := errors.AsType[*engine.Error](err)
	if !ok {
		return err
	}
	explained := &proto.Error{Code: proto.UpstreamUnavailable, Message: failure.Reason}
	if failure.Cause != "" && mission.RequesterOf(ctx).Member {
		explained.Message += ": " + failure.Cause
	}
	switch failure.Kind {
	case engine.Refused, engine.TooLong:
		explained.Code = proto.InvalidArguments
		return explained
	case engine.BadAnswer:
		explained.Code = proto.InternalError
		return explained
	case engine.Busy:
		explained.Code = proto.Overloaded
	case engine.Timeout:
		explained.Code = proto.UpstreamTimeout
	}
	x.star.log.Warn("the engine failed a mission", "model", x.backend.name, "cause", failure.Reason)
	x.star.lastFailure.Store(failure)
	x.star.failures.Add(1)
	// Only a check marks the engine down, or a caller could do so with a request that it chokes on.
	wake.Signal(x.star.recheck)
	return explained
}

func (x *exchange) completion(answer chat.Answer) (*proto.ChatCompletedMessage, error) {
	completion := &proto.ChatCompletedMessage{
		Content: answer.Text,
		Report: &proto.ChatReport{
			FinishReason: answer.FinishReason, Model: x.backend.name, PromptTokens: int32(answer.PromptTokens),
			CompletionTokens: int32(answer.CompletionTokens), CachedPromptTokens: int32(answer.CachedTokens),
		},
	}
	for _, call := range answer.ToolCalls {
		arguments, err := proto.ValueFromJSON(call.Arguments)
		if err != nil {
			return nil, proto.Errorf(proto.InternalError, "FHS cannot carry the model's tool call: %s", proto.AsError(err).Message)
		}
		completion.ToolCalls = append(completion.ToolCalls, &proto.ToolCall{
			Id: call.ID, Type: "function", Function: &proto.ToolCallFunction{Name: call.Name, Arguments: arguments},
		})
	}
	return completion, nil
}

func convertDetail(detail chat.Detail) *proto.DeltaDetails {
	converted := &proto.DeltaDetails{Reasoning: detail.Reasoning, Logprobs: convertLogprobs(detail.Logprobs)}
	if call := detail.Call; call != nil {
		converted.ToolCalls = []*proto.ToolCallDelta{{Index: int32(call.Index), Id: call.ID, Name: call.Name, Arguments: call.Arguments}}
	}
	return converted
}

func convertLogprobs(logprobs []chat.Logprob) []*proto.TokenLogprob {
	var converted []*proto.TokenLogprob
	for _, token := range logprobs {
		next := &proto.TokenLogprob{Token: token.Bytes, Logprob: token.Logprob, Top: convertLogprobs(token.Top)}
		if len(token.Bytes) == 0 {
			next.Token = []byte(token.Token)
		}
		converted = append(converted, next)
	}
	return converted
}
