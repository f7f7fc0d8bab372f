package chat

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// probeTokens leaves a reasoning model room to think before it calls.
const probeTokens = 1024

// ProbeTools reports whether the model really calls a tool that it is offered. Engines accept a tools array
// even when the model's template ignores it, so only a call proves anything. An error leaves the question open.
func (e *Engine) ProbeTools(ctx context.Context) (bool, error) {
	const name = "get_weather"
	request := Request{
		Tools: []Tool{{
			Name: name, Description: "Get the current weather in a city.",
			Schema: json.RawMessage(`{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`),
		}},
		Sampling:  Sampling{Temperature: new(0.0)},
		MaxTokens: probeTokens,
	}
	question := func(city string) Message {
		return Message{Role: "user", Content: "What is the weather in " + city + "?"}
	}
	// Small models call a tool only after they have seen it done.
	for i, city := range []string{"Oslo", "Lima"} {
		id := fmt.Sprintf("example0%d", i)
		request.Messages = append(request.Messages,
			question(city),
			Message{Role: "assistant", ToolCalls: []ToolCall{{ID: id, Name: name, Arguments: fmt.Appendf(nil, `{"city":%q}`, city)}}},
			Message{Role: "tool", ToolCallID: id, Content: "Sunny"},
			Message{Role: "assistant", Content: "It is sunny in " + city + "."},
		)
	}
	request.Messages = append(request.Messages, question("Paris"))

	// A model that has begun to chat will not call; do not keep a slot busy to hear it out.
	probeCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	const patienceBytes = 300
	written := 0
	answer, err := e.Generate(probeCtx, request, func(text string) {
		if written += len(text); written > patienceBytes {
			cancel()
		}
	})
	if ctx.Err() == nil && (written > patienceBytes || isVerdict(err)) {
		return false, nil
	}
	return slices.ContainsFunc(answer.ToolCalls, func(call ToolCall) bool { return call.Name == name }), err
}

// isVerdict reports whether asking again would fail in the same way.
func isVerdict(err error) bool {
	kind := engine.KindOf(err)
	return kind == engine.Refused || kind == engine.TooLong || kind == engine.BadAnswer
}
