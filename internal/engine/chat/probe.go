package chat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const (
	// probeTokens leaves a model room to think or talk before it calls.
	probeTokens        = 1024
	imageProbeQuestion = "What colour is this square?"
)

// ProbeTools reports whether the model really calls a tool that it is offered. Engines accept a tools array
// even when the model's template ignores it, so only a call proves anything. An error leaves the question open.
func (m *Model) ProbeTools(ctx context.Context) (bool, error) {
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

	request.EndLoops, request.MayBeCutEmpty, request.Thinking.Enabled = true, true, new(false)
	if m.Kind == Generic {
		request.Thinking.Enabled = nil // It might refuse the field.
	}
	answer, err := m.Generate(ctx, request, func(string) {})
	if isVerdict(err) {
		return false, nil
	}
	// A model that was still weighing the tool when its tokens ran out has at least been shown it.
	stillWeighing := answer.FinishReason == FinishLength && !answer.Looped && strings.Contains(answer.Reasoning+answer.Text, name)
	return stillWeighing || slices.ContainsFunc(answer.ToolCalls, func(call ToolCall) bool { return call.Name == name }), err
}

// ProbeImages reports whether the model reads images. Some engines drop them in silence, so an image
// must also make the prompt longer. An error leaves the question open.
func (m *Model) ProbeImages(ctx context.Context) (bool, error) {
	const side = 64 // Some models refuse an image that is smaller than one of their patches.
	var picture bytes.Buffer
	_ = png.Encode(&picture, image.NewGray(image.Rect(0, 0, side, side))) // A buffer takes all.
	var lengths []int
	for _, images := range [][]Image{{{MediaType: "image/png", Data: picture.Bytes()}}, nil} {
		request := Request{Messages: []Message{{Role: "user", Content: imageProbeQuestion, Images: images}}, MaxTokens: 1, OnDetail: func(Detail) {}}
		answer, err := m.Generate(ctx, request, func(string) {})
		if isVerdict(err) || engine.KindOf(err) == engine.Failed {
			return false, nil
		} else if err != nil {
			return false, err
		}
		lengths = append(lengths, answer.PromptTokens)
	}
	return lengths[0] > lengths[1] || lengths[0] == 0, nil
}

// isVerdict reports whether asking again would fail in the same way.
func isVerdict(err error) bool {
	kind := engine.KindOf(err)
	return kind == engine.Refused || kind == engine.TooLong || kind == engine.BadAnswer
}
