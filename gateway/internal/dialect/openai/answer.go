package openai

import "github.com/fhsnode/fhsnode/gateway/internal/chat"

// Completion is a whole answer or a chunk of one. A chat and a plain completion differ only in their choices.
type Completion[Choice any] struct {
	ID      string       `json:"id"`
	Object  string       `json:"object"`
	Created int64        `json:"created"`
	Model   string       `json:"model"`
	Choices []Choice     `json:"choices"`
	Usage   *UsageCounts `json:"usage,omitempty"`
}

// EndStream follows a stream's last chunk with the usage, if the client asked for it and the Star counted.
func (c Completion[Choice]) EndStream(stream *chat.Stream, counts chat.Usage, withUsage bool) {
	c.Choices, c.Usage = []Choice{}, UsageOf(counts)
	if withUsage && c.Usage != nil {
		stream.Event("", c)
	}
	stream.Done()
}

type choice struct {
	Index        int       `json:"index"`
	Message      *message  `json:"message,omitempty"`
	Delta        *delta    `json:"delta,omitempty"`
	Logprobs     *logprobs `json:"logprobs,omitempty"`
	FinishReason *string   `json:"finish_reason"`
}

type message struct {
	Content *string `json:"content"`
	delta
}

type delta struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
	// Apps made for llama.cpp read the first of these two, and those made for Ollama the second.
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	Reasoning        string     `json:"reasoning,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int     `json:"index,omitempty"`
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type,omitempty"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

type logprobs struct {
	Content []chat.Logprob `json:"content"`
}

func logprobsOf(tokens []chat.Logprob) *logprobs {
	if len(tokens) == 0 {
		return nil
	}
	return &logprobs{tokens}
}

// UsageCounts is the usage of a chat or of a plain completion.
type UsageCounts struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details,omitzero"`
}

// UsageOf is nil if the Star did not count.
func UsageOf(counts chat.Usage) *UsageCounts {
	if counts == (chat.Usage{}) {
		return nil
	}
	usage := &UsageCounts{PromptTokens: counts.Prompt, CompletionTokens: counts.Completion, TotalTokens: counts.Prompt + counts.Completion}
	usage.PromptDetails.CachedTokens = counts.Cached
	return usage
}

// format writes one answer.
type format struct {
	id                    string
	streamUsage, sentRole bool
}

func (f *format) Whole(answer *chat.Answer) any {
	text, reasoning := answer.Joined(chat.Text), answer.Joined(chat.Reasoning)
	whole := &message{delta: delta{Role: "assistant", ReasoningContent: reasoning, Reasoning: reasoning}}
	for _, part := range answer.Parts {
		if part.Kind == chat.Call {
			whole.ToolCalls = append(whole.ToolCalls, toolCall{ID: part.ID, Type: "function", Function: function{part.Name, part.Text()}})
		}
	}
	if text != "" || len(whole.ToolCalls) == 0 {
		whole.Content = &text
	}
	only := choice{Message: whole, Logprobs: logprobsOf(chat.Logprobs(answer.Logprobs)), FinishReason: &answer.FinishReason}
	return Completion[choice]{f.id, "chat.completion", answer.Asked.Unix(), answer.Model, []choice{only}, UsageOf(answer.Usage)}
}

func (f *format) Write(stream *chat.Stream, event chat.Event) {
	answer, part := event.Answer, event.Part
	chunk := Completion[choice]{ID: f.id, Object: "chat.completion.chunk", Created: answer.Asked.Unix(), Model: answer.Model}
	send := func(piece delta, finishReason *string) {
		if !f.sentRole {
			f.sentRole, piece.Role = true, "assistant"
		}
		chunk.Choices = []choice{{Delta: &piece, Logprobs: logprobsOf(chat.Logprobs(event.Logprobs)), FinishReason: finishReason}}
		stream.Event("", chunk)
	}
	switch {
	case event.Kind == chat.Open && part.Kind == chat.Call:
		send(delta{ToolCalls: []toolCall{{&part.CallIndex, part.ID, "function", function{Name: part.Name}}}}, nil)
	case event.Kind == chat.Delta && part.Kind == chat.Call:
		send(delta{ToolCalls: []toolCall{{Index: &part.CallIndex, Function: function{Arguments: event.Text}}}}, nil)
	case event.Kind == chat.Delta && part.Kind == chat.Reasoning:
		send(delta{ReasoningContent: event.Text, Reasoning: event.Text}, nil)
	case event.Kind == chat.Delta:
		send(delta{Content: &event.Text}, nil)
	case event.Kind == chat.Finish:
		var last delta
		if len(answer.Parts) == 0 {
			last.Content = new("")
		}
		send(last, &answer.FinishReason)
		chunk.EndStream(stream, answer.Usage, f.streamUsage)
	case event.Kind == chat.Fail:
		stream.Event("", event.Failure)
	}
}
