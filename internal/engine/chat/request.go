// Package chat streams answers from llama.cpp, llama-swap, Ollama, LM Studio, vLLM or any OpenAI-compatible engine.
//
// [Engine.Models] finds out what is behind a URL, and [Model.Generate] hides how engines differ: an answer
// comes whole, with its tool calls whole, or it is an error.
package chat

import (
	"encoding/json"
	"time"
)

// maxAnswerBytes bounds an answer, with its reasoning and tool calls.
const maxAnswerBytes = 2 << 20

// Request is a conversation to continue.
type Request struct {
	Messages []Message
	// Continue makes the answer the rest of the last message, which is the assistant's.
	Continue bool
	// Raw makes the only message a prompt to complete with no chat template. Suffix is the text that is to follow the answer.
	Raw    bool
	Suffix string

	Tools []Tool
	// RequireTool makes the model call one of the tools.
	RequireTool bool
	// ParallelTools says whether it may call several at once; nil leaves that to the engine.
	ParallelTools *bool

	Sampling
	LlamaSamplers *LlamaSamplers
	Thinking      Thinking
	// WantJSON makes the answer JSON: an object, or a value of Schema if that is set.
	WantJSON bool
	Schema   json.RawMessage
	// Grammar is GBNF, and LogitBias is JSON as in OpenAI's API.
	Grammar   string
	LogitBias json.RawMessage
	MaxTokens int
	// Logprobs asks for each token's log-probability, and those of that many of the likeliest tokens.
	Logprobs *int

	// EndLoops ends the answer with FinishLength once the model only repeats itself.
	EndLoops bool
	// MayBeCutEmpty makes it no error if the tokens run out before there is any text.
	MayBeCutEmpty bool
	// OnDetail, if set, is given all that is not text as it comes. It must not block. A caller that sees
	// the details can judge an answer without text for itself, so that is then no error either.
	OnDetail func(Detail)
}

// Sampling holds the settings that engines spell alike. A nil one keeps the engine's default.
type Sampling struct {
	Temperature      *float64 `json:"temperature,omitempty"`
	TopP             *float64 `json:"top_p,omitempty"`
	TopK             *int32   `json:"top_k,omitempty"`
	MinP             *float64 `json:"min_p,omitempty"`
	TypicalP         *float64 `json:"typical_p,omitempty"`
	Seed             *int64   `json:"seed,omitempty"`
	FrequencyPenalty *float64 `json:"frequency_penalty,omitempty"`
	PresencePenalty  *float64 `json:"presence_penalty,omitempty"`
	RepeatPenalty    *float64 `json:"repeat_penalty,omitempty"`
	RepeatLastN      *int32   `json:"repeat_last_n,omitempty"`
	Mirostat         *int32   `json:"mirostat,omitempty"`
	MirostatTau      *float64 `json:"mirostat_tau,omitempty"`
	MirostatEta      *float64 `json:"mirostat_eta,omitempty"`
	Stop             []string `json:"stop,omitempty"`
}

// LlamaSamplers holds the settings that only llama.cpp has.
type LlamaSamplers struct {
	DryAllowedLength    *int32   `json:"dry_allowed_length,omitempty"`
	DryBase             *float64 `json:"dry_base,omitempty"`
	DryMultiplier       *float64 `json:"dry_multiplier,omitempty"`
	DryPenaltyLastN     *int32   `json:"dry_penalty_last_n,omitempty"`
	DrySequenceBreakers []string `json:"dry_sequence_breakers,omitempty"`
	DynatempExponent    *float64 `json:"dynatemp_exponent,omitempty"`
	DynatempRange       *float64 `json:"dynatemp_range,omitempty"`
	IgnoreEOS           bool     `json:"ignore_eos,omitempty"`
	MinKeep             *int32   `json:"min_keep,omitempty"`
	TopNSigma           *float64 `json:"top_n_sigma,omitempty"`
	XTCProbability      *float64 `json:"xtc_probability,omitempty"`
	XTCThreshold        *float64 `json:"xtc_threshold,omitempty"`
	// Order is a list of the samplers' names, or a string of their initials.
	Order json.RawMessage `json:"samplers,omitempty"`
}

// Thinking steers a model that reasons. Any other model ignores it. The zero value keeps the engine's default.
type Thinking struct {
	Enabled *bool
	// Effort is a level such as "low" or "high". It is set only if Enabled is true.
	Effort string
	// TemplateVariables go to the model's chat template.
	TemplateVariables map[string]json.RawMessage
}

// Message is one turn. An assistant's may hold Reasoning and ToolCalls, and a tool's names the call that it answers.
type Message struct {
	Role, Name, Content, Reasoning string
	// Images are in the order of their offsets.
	Images     []Image
	ToolCalls  []ToolCall
	ToolCallID string
}

// Image is a picture that stands before the byte at Offset in its message's content.
type Image struct {
	MediaType string
	Data      []byte
	Offset    int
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

// Detail is a part of an answer that is not its text.
type Detail struct {
	Reasoning string
	Call      *CallDelta
	Logprobs  []Logprob
}

// CallDelta is the next piece of the tool call at Index in the answer. Only its first piece has ID and Name.
type CallDelta struct {
	Index               int
	ID, Name, Arguments string
}

// Logprob is how likely a token was. Bytes, if the engine gives them, are exact where Token is half a character.
type Logprob struct {
	Token   string    `json:"token"`
	Bytes   []byte    `json:"bytes"`
	Logprob float64   `json:"logprob"`
	Top     []Logprob `json:"top_logprobs"`
}

// The ways in which an answer ends.
const (
	FinishStop      = "stop"
	FinishLength    = "length"
	FinishToolCalls = "tool_calls"
)

// Usage counts tokens. A count is 0 if the engine does not give it.
type Usage struct {
	PromptTokens, CompletionTokens int
	// CachedTokens are those of the prompt that the engine had already computed.
	CachedTokens int
}

// Answer is a finished generation.
type Answer struct {
	Text, Reasoning string
	ToolCalls       []ToolCall
	FinishReason    string
	Usage
	Took time.Duration
	// Looped is true if [Request.EndLoops] ended it.
	Looped bool
}
