package anthropic

import (
	"encoding/json"
	"net/http"

	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

type message struct {
	ID      string  `json:"id"`
	Type    string  `json:"type"`
	Role    string  `json:"role"`
	Model   string  `json:"model"`
	Content []block `json:"content"`
	ending
	Usage usage `json:"usage"`
}

type ending struct {
	StopReason *string `json:"stop_reason"`
	// StopSequence stays null, since engines do not all say which one they met.
	StopSequence *string `json:"stop_sequence"`
}

type usage struct {
	// InputTokens leaves out those that were read from the cache.
	InputTokens     int `json:"input_tokens"`
	CacheReadTokens int `json:"cache_read_input_tokens"`
	OutputTokens    int `json:"output_tokens"`
}

// block is a part of a message, or a piece of one.
type block struct {
	Type        string          `json:"type"`
	Text        *string         `json:"text,omitempty"`
	Thinking    *string         `json:"thinking,omitempty"`
	Signature   *string         `json:"signature,omitempty"`
	ID          string          `json:"id,omitempty"`
	Name        string          `json:"name,omitempty"`
	Input       json.RawMessage `json:"input,omitempty"`
	PartialJSON string          `json:"partial_json,omitempty"`
}

type streamEvent struct {
	Type         string   `json:"type"`
	Message      *message `json:"message,omitempty"`
	Index        *int     `json:"index,omitempty"`
	ContentBlock *block   `json:"content_block,omitempty"`
	// Delta is a block or an ending.
	Delta any    `json:"delta,omitempty"`
	Usage *usage `json:"usage,omitempty"`
}

var stopReasons = map[string]string{chat.FinishStop: "end_turn", chat.FinishLength: "max_tokens", chat.FinishToolCalls: "tool_use"}

// format writes one answer.
type format struct{ id string }

func (f format) Whole(answer *chat.Answer) any {
	whole := f.head(answer)
	for _, part := range answer.Parts {
		whole.Content = append(whole.Content, blockOf(part))
	}
	return whole
}

// head is the message without its content.
func (f format) head(answer *chat.Answer) *message {
	counts := answer.Usage
	head := &message{
		ID: f.id, Type: "message", Role: "assistant", Model: answer.Model, Content: []block{},
		Usage: usage{counts.Prompt - counts.Cached, counts.Cached, counts.Completion},
	}
	if reason, finished := stopReasons[answer.FinishReason]; finished {
		head.StopReason = &reason
	}
	return head
}

func blockOf(part *chat.Part) block {
	text := part.Text()
	switch part.Kind {
	case chat.Reasoning:
		return block{Type: "thinking", Thinking: &text, Signature: new("")}
	case chat.Call:
		if text == "" || part.CutShort {
			text = "{}"
		}
		return block{Type: "tool_use", ID: part.ID, Name: part.Name, Input: json.RawMessage(text)}
	}
	return block{Type: "text", Text: &text}
}

func pieceOf(kind chat.PartKind, text string) block {
	switch kind {
	case chat.Reasoning:
		return block{Type: "thinking_delta", Thinking: &text}
	case chat.Call:
		return block{Type: "input_json_delta", PartialJSON: text}
	}
	return block{Type: "text_delta", Text: &text}
}

func (f format) Write(stream *chat.Stream, event chat.Event) {
	send := func(next streamEvent) { stream.Event(next.Type, next) }
	part := event.Part
	switch event.Kind {
	case chat.Start:
		send(streamEvent{Type: "message_start", Message: f.head(event.Answer)})
	case chat.Open:
		send(streamEvent{Type: "content_block_start", Index: &part.Index, ContentBlock: new(blockOf(part))})
	case chat.Delta:
		send(streamEvent{Type: "content_block_delta", Index: &part.Index, Delta: pieceOf(part.Kind, event.Text)})
	case chat.Close:
		send(streamEvent{Type: "content_block_stop", Index: &part.Index})
	case chat.Finish:
		head := f.head(event.Answer)
		send(streamEvent{Type: "message_delta", Delta: head.ending, Usage: &head.Usage})
		send(streamEvent{Type: "message_stop"})
	case chat.Fail:
		stream.Event("error", ErrorShape(event.Failure))
	}
}

var errorTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
	http.StatusInternalServerError: "api_error", http.StatusBadGateway: "api_error",
	http.StatusServiceUnavailable: "overloaded_error", http.StatusGatewayTimeout: "timeout_error",
}

// ErrorShape writes an error as Anthropic does.
func ErrorShape(failure *reply.Error) json.RawMessage {
	var shape struct {
		Type  string `json:"type"`
		Error struct {
			Type    string `json:"type"`
			Message string `json:"message"`
		} `json:"error"`
	}
	shape.Type, shape.Error.Type, shape.Error.Message = "error", "invalid_request_error", failure.Message
	if kind, ok := errorTypes[failure.Status]; ok {
		shape.Error.Type = kind
	}
	if failure.Code == reply.CodeContextExceeded {
		shape.Error.Message = "prompt is too long: " + failure.Message // Clients shorten a conversation on these words.
	}
	return chat.Marshal(shape)
}
