package openai

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

type delta struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

// eventStream writes an answer as server-sent events. It writes nothing before the first text, so that
// until then a failure still has its own status and the headers can name the Star that took over.
type eventStream struct {
	w     http.ResponseWriter
	head  completion
	begun bool
}

func (s *eventStream) text(text string) error {
	piece := &delta{Content: &text}
	if !s.begun {
		s.begun, piece.Role = true, "assistant"
		s.w.Header().Set("Content-Type", "text/event-stream")
		s.w.Header().Set("X-Accel-Buffering", "no") // Or nginx would hold the events back.
	}
	s.chunk([]choice{{Delta: piece}}, nil)
	return http.NewResponseController(s.w).Flush()
}

// finish ends the answer. content is sent only if the answer came whole.
func (s *eventStream) finish(content string, calls []toolCall, reason string, counts *usage) {
	if !s.begun {
		_ = s.text(content) // It fails only if the client has left.
	}
	for _, call := range calls {
		s.chunk([]choice{{Delta: &delta{ToolCalls: []toolCall{call}}}}, nil)
	}
	s.chunk([]choice{{Delta: &delta{}, FinishReason: &reason}}, nil)
	if counts != nil {
		s.chunk([]choice{}, counts)
	}
	s.send([]byte("[DONE]"))
}

// fail ends the answer with an event that OpenAI's clients raise as an error. It then cuts the
// connection, so that a client which skips that event does not take half an answer for a whole one.
func (s *eventStream) fail(failure *reply.Error) {
	data, _ := json.Marshal(failure) // It holds only strings.
	s.send(data)
	_ = http.NewResponseController(s.w).Flush()
	panic(http.ErrAbortHandler)
}

func (s *eventStream) chunk(choices []choice, counts *usage) {
	chunk := s.head
	chunk.Object, chunk.Choices, chunk.Usage = "chat.completion.chunk", choices, counts
	data, _ := json.Marshal(chunk) // It holds only strings and whole numbers.
	s.send(data)
}

func (s *eventStream) send(data []byte) {
	_, _ = fmt.Fprintf(s.w, "data: %s\n\n", data) // A failure shows in the next flush.
}
