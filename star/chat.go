package star

import (
	"context"
	"errors"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Chat answers one request, from the cache or by streaming from the engine.
func (s *Star) Chat(ctx context.Context, message *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	b := s.current.Load()
	if b == nil {
		return nil, proto.Errorf(proto.UpstreamUnavailable, "the engine is down")
	}
	request, err := newRequest(message, b.Info, s.config.MaxOutputTokens)
	if err != nil {
		return nil, err
	}
	if len(request.Tools) > 0 && !b.callsTools.wait(ctx) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if message.GetOptions() != nil {
			return nil, proto.Errorf(proto.UnsupportedCapability, "this Star's model does not call tools; leave them out or use another Star")
		}
		// A stock Navigator offers its tools to any Star, and would rather have plain text than an error.
		request.Tools = nil
	}
	if b.tokenizer != "" {
		return s.chatThroughCache(ctx, b, request, message.GetOptions(), turn)
	}
	return s.chatOnEngine(ctx, b, request, turn)
}

func (s *Star) chatOnEngine(ctx context.Context, b *backend, request chat.Request, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	answer, err := s.generate(ctx, b, request, turn)
	if err != nil {
		return nil, err
	}
	return newCompletion(answer, b.Model)
}

func (s *Star) generate(ctx context.Context, b *backend, request chat.Request, turn mission.Turn) (chat.Answer, error) {
	if err := turn.TakeSlot(ctx); err != nil {
		return chat.Answer{}, err
	}
	// llama.cpp answers with whatever it has loaded, so another model's text would go out under this one's name.
	if now := s.current.Load(); now == nil || now.Identity != b.Identity {
		return chat.Answer{}, proto.Errorf(proto.UpstreamUnavailable, "the engine went down or changed while the mission waited")
	}
	answer, err := b.Generate(ctx, request, turn.Delta)
	failure, ok := errors.AsType[*engine.Error](err)
	if !ok {
		return answer, err
	}
	code := proto.UpstreamUnavailable
	switch failure.Kind {
	case engine.Refused, engine.TooLong:
		return answer, &proto.Error{Code: proto.InvalidArguments, Message: failure.Reason}
	case engine.BadAnswer:
		return answer, &proto.Error{Code: proto.InternalError, Message: failure.Reason}
	case engine.Busy:
		code = proto.Overloaded
	case engine.Timeout:
		code = proto.UpstreamTimeout
	}
	s.log.Warn("the engine failed a mission", "cause", failure.Reason)
	// Only a check marks the engine down, or a caller could do so with a request that it chokes on.
	signal(s.recheck)
	return answer, &proto.Error{Code: code, Message: failure.Reason}
}

func newCompletion(answer chat.Answer, model string) (*proto.ChatCompletedMessage, error) {
	completion := &proto.ChatCompletedMessage{
		Content: answer.Text,
		Report: &proto.ChatReport{
			FinishReason: answer.FinishReason, Model: model,
			PromptTokens: int32(answer.PromptTokens), CompletionTokens: int32(answer.CompletionTokens),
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
