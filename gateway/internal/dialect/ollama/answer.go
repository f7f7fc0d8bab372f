package ollama

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/proto"
)

// line is a whole answer, or a piece of one. A chat has Message, and a generation Response and Thinking.
type line struct {
	Model      string         `json:"model"`
	CreatedAt  time.Time      `json:"created_at"`
	Message    *message       `json:"message,omitempty"`
	Response   *string        `json:"response,omitempty"`
	Thinking   string         `json:"thinking,omitempty"`
	Logprobs   []chat.Logprob `json:"logprobs,omitempty"`
	Done       bool           `json:"done"`
	DoneReason string         `json:"done_reason,omitempty"`
	Context    []rune         `json:"context,omitempty"`
	*timings
}

// timings are as the gateway sees them, so a wait in a queue counts as time for the prompt.
type timings struct {
	TotalDuration      time.Duration `json:"total_duration"`
	LoadDuration       time.Duration `json:"load_duration"`
	PromptEvalCount    int           `json:"prompt_eval_count"`
	PromptEvalDuration time.Duration `json:"prompt_eval_duration"`
	EvalCount          int           `json:"eval_count"`
	EvalDuration       time.Duration `json:"eval_duration"`
}

type message struct {
	Role      string     `json:"role"`
	Content   string     `json:"content"`
	Thinking  string     `json:"thinking,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	ID       string   `json:"id"`
	Function function `json:"function"`
}

type function struct {
	Index     int             `json:"index"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// callsOf leaves out a call that was cut short, since Ollama's arguments are objects and not text.
func callsOf(parts ...*chat.Part) (calls []toolCall) {
	for _, part := range parts {
		if part.Kind == chat.Call && !part.CutShort {
			calls = append(calls, toolCall{part.ID, function{part.CallIndex, part.Name, json.RawMessage(part.Text())}})
		}
	}
	return calls
}

// format reads one request and writes its answer.
type format struct {
	model              string
	generates, unloads bool
	memory             *chat.Memory
	// history is what a generation's context stands for.
	history []*proto.Message
}

func (f *format) line(text, thinking string, calls []toolCall) line {
	next := line{Model: f.model, CreatedAt: time.Now().UTC()}
	if f.generates {
		next.Response, next.Thinking = &text, thinking
	} else {
		next.Message = &message{"assistant", text, thinking, calls}
	}
	return next
}

func (f *format) finished(last line, answer *chat.Answer) line {
	last.Done, last.DoneReason, last.Context = true, answer.FinishReason, f.remember(answer)
	if answer.FinishReason == chat.FinishToolCalls {
		last.DoneReason = chat.FinishStop
	}
	// Apps divide by these durations, so none is zero.
	firstOutput := cmp.Or(answer.FirstOutput, answer.Asked)
	last.timings = &timings{
		TotalDuration: time.Since(answer.Asked), PromptEvalCount: answer.Usage.Prompt, EvalCount: answer.Usage.Completion,
		PromptEvalDuration: cmp.Or(firstOutput.Sub(answer.Asked), time.Since(answer.Asked), 1), EvalDuration: max(time.Since(firstOutput), 1),
	}
	return last
}

func (f *format) Whole(answer *chat.Answer) any {
	f.model = answer.Model
	whole := f.line(answer.Joined(chat.Text), answer.Joined(chat.Reasoning), callsOf(answer.Parts...))
	whole.Logprobs = chat.Logprobs(answer.Logprobs)
	return f.finished(whole, answer)
}

func (f *format) Write(stream *chat.Stream, event chat.Event) {
	f.model = event.Answer.Model
	var next line
	switch part := event.Part; {
	case event.Kind == chat.Delta && part.Kind == chat.Text:
		next = f.line(event.Text, "", nil)
	case event.Kind == chat.Delta && part.Kind == chat.Reasoning:
		next = f.line("", event.Text, nil)
	case event.Kind == chat.Delta && len(event.Logprobs) > 0:
		next = f.line("", "", nil)
	case event.Kind == chat.Close && part.Kind == chat.Call:
		next = f.line("", "", callsOf(part))
	case event.Kind == chat.Finish:
		next = f.finished(f.line("", "", nil), event.Answer)
	case event.Kind == chat.Fail:
		stream.Line(ErrorShape(event.Failure))
		return
	default:
		return
	}
	next.Logprobs = chat.Logprobs(event.Logprobs)
	stream.Line(next)
}

// KeepAlive implements chat.LineFormat.
func (f *format) KeepAlive(stream *chat.Stream) { stream.Line(f.line("", "", nil)) }
