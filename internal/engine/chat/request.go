// Package chat streams answers from llama.cpp, Ollama, vLLM or any OpenAI-compatible engine.
//
// [Discover] finds out what is behind a URL, and [Engine.Generate] hides how engines differ: an answer
// comes whole, with its tool calls whole, or it is an error.
package chat

import (
	"encoding/json"
	"slices"
)

// maxAnswerBytes bounds an answer, with its tool calls.
const maxAnswerBytes = 2 << 20

// Request is a conversation to continue.
type Request struct {
	Messages []Message
	Tools    []Tool
	// RequireTool makes the model call one of the tools.
	RequireTool bool
	// ParallelTools says whether it may call several at once; nil leaves that to the engine.
	ParallelTools *bool
	Sampling
	// WantJSON makes the answer JSON: an object, or a value of Schema if that is set.
	WantJSON bool
	Schema   json.RawMessage
	// LogitBias is JSON, as in OpenAI's API.
	LogitBias json.RawMessage
	MaxTokens int
}

// Sampling holds the settings that all engines spell alike. A nil one keeps the engine's default.
type Sampling struct {
	Temperature      *float64 `json:"temperature,omitempty"`
	TopP             *float64 `json:"top_p,omitempty"`
	TopK             *int32   `json:"top_k,omitempty"`
	MinP             *float64 `json:"min_p,omitempty"`
	Seed             *int64   `json:"seed,omitempty"`
	FrequencyPenalty *float64 `json:"frequency_penalty,omitempty"`
	PresencePenalty  *float64 `json:"presence_penalty,omitempty"`
	Stop             []string `json:"stop,omitempty"`
}

// Message is one turn. An assistant's may hold ToolCalls, and a tool's names the call that it answers.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

// Tool is a function that the model may call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"parameters"`
}

// ToolCall is a whole call. Arguments is a JSON object.
type ToolCall struct {
	ID        string
	Name      string
	Arguments json.RawMessage
}

// The ways in which an answer ends.
const (
	FinishStop      = "stop"
	FinishLength    = "length"
	FinishToolCalls = "tool_calls"
)

// Answer is a finished generation. Its counts are 0 if the engine does not give them.
type Answer struct {
	Text                           string
	ToolCalls                      []ToolCall
	FinishReason                   string
	PromptTokens, CompletionTokens int
}

// Options lists the request options that the engine honours, by their names in OpenAI's API.
func (k Kind) Options() []string {
	options := []string{
		"frequency_penalty", "max_tokens", "parallel_tool_calls", "presence_penalty",
		"response_format", "seed", "stop", "temperature", "tool_choice", "top_p",
	}
	if k != Generic {
		options = append(options, "min_p", "top_k")
	}
	if k != Ollama {
		options = append(options, "logit_bias")
	}
	slices.Sort(options)
	return options
}

// CanRequireTool reports whether the engine honours [Request.RequireTool].
func (k Kind) CanRequireTool() bool { return k != Ollama }
