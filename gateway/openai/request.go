package openai

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const maxStops = 16

type chatBody struct {
	Model         string          `json:"model"`
	Messages      json.RawMessage `json:"messages"`
	Tools         json.RawMessage `json:"tools"`
	Stream        bool            `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`

	Temperature         *float64        `json:"temperature"`
	TopP                *float64        `json:"top_p"`
	TopK                *int32          `json:"top_k"`
	MinP                *float64        `json:"min_p"`
	MaxTokens           *int32          `json:"max_tokens"`
	MaxCompletionTokens *int32          `json:"max_completion_tokens"`
	Seed                *int64          `json:"seed"`
	FrequencyPenalty    *float64        `json:"frequency_penalty"`
	PresencePenalty     *float64        `json:"presence_penalty"`
	ParallelToolCalls   *bool           `json:"parallel_tool_calls"`
	Stop                json.RawMessage `json:"stop"`
	ToolChoice          json.RawMessage `json:"tool_choice"`
	ResponseFormat      json.RawMessage `json:"response_format"`
	LogitBias           json.RawMessage `json:"logit_bias"`

	// These tell conversations apart, and do not leave the gateway.
	User             string `json:"user"`
	SafetyIdentifier string `json:"safety_identifier"`
	PromptCacheKey   string `json:"prompt_cache_key"`

	// These are taken only at their defaults.
	N               *int    `json:"n"`
	Store           *bool   `json:"store"`
	Logprobs        nothing `json:"logprobs"`
	TopLogprobs     nothing `json:"top_logprobs"`
	Metadata        nothing `json:"metadata"`
	Functions       nothing `json:"functions"`
	FunctionCall    nothing `json:"function_call"`
	ReasoningEffort nothing `json:"reasoning_effort"`
	ServiceTier     nothing `json:"service_tier"`
}

// question is a chat request in FHS's terms.
type question struct {
	*proto.ChatRequestMessage
	stream, streamUsage bool
	strict              strictTools
	asker               string
}

func readQuestion(r *http.Request) (*question, error) {
	var body chatBody
	if err := readBody(r, &body); err != nil {
		return nil, err
	}
	options, err := body.options()
	if err != nil {
		return nil, err
	}
	directives := strings.FieldsFunc(strings.ToLower(strings.Join(r.Header.Values("Cache-Control"), ",")), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
	options.NoCache = slices.Contains(directives, "no-cache") || slices.Contains(directives, "max-age=0")
	options.NoStore = slices.Contains(directives, "no-store") || (body.Store != nil && !*body.Store)

	q := &question{
		ChatRequestMessage: &proto.ChatRequestMessage{Model: body.Model, Options: options},
		stream:             body.Stream, streamUsage: body.StreamOptions.IncludeUsage,
		strict: strictTools{}, asker: cmp.Or(body.PromptCacheKey, body.SafetyIdentifier, body.User),
	}
	if err := each(body.Messages, "messages", maxMessages, q.addMessage); err != nil {
		return nil, err
	}
	if len(q.Messages) == 0 {
		return nil, invalid("messages", "must have at least one message")
	}
	if err := each(body.Tools, "tools", maxTools, q.addTool); err != nil {
		return nil, err
	}
	if pb.Size(options) == 0 {
		q.Options = nil
	}
	return q, nil
}

// options leaves out what asks for nothing, since each option narrows the choice of Stars. The Star checks the values.
func (b *chatBody) options() (*proto.ChatOptions, error) {
	switch {
	case b.N != nil && *b.N != 1:
		return nil, unsupported("n", "send one request for each answer")
	case b.Store != nil && *b.Store:
		return nil, unsupported("store", "the gateway keeps no answers")
	case b.MaxTokens != nil && b.MaxCompletionTokens != nil && *b.MaxTokens != *b.MaxCompletionTokens:
		return nil, invalid("max_tokens", "differs from max_completion_tokens: give one of them")
	}
	if err := refuseAsked("", *b); err != nil {
		return nil, err
	}
	stop, err := oneOrMore(b.Stop, "stop", maxStops)
	options := &proto.ChatOptions{
		Temperature: b.Temperature, TopP: b.TopP, TopK: b.TopK, MinP: b.MinP, MaxTokens: cmp.Or(b.MaxCompletionTokens, b.MaxTokens), Seed: b.Seed,
		FrequencyPenalty: b.FrequencyPenalty, PresencePenalty: b.PresencePenalty, Stop: stop,
		ToolChoice: unless(b.ToolChoice, `"auto"`), ResponseFormat: unless(b.ResponseFormat, `{"type":"text"}`), LogitBias: unless(b.LogitBias, ""),
	}
	if b.ParallelToolCalls != nil && !*b.ParallelToolCalls && !isEmpty(b.Tools) {
		options.ParallelToolCalls = b.ParallelToolCalls
	}
	return options, err
}

// unless returns value as text, or "" if it is empty or the default.
func unless(value json.RawMessage, byDefault string) string {
	if compact, _ := json.Marshal(value); !isEmpty(value) && string(compact) != byDefault { // It was parsed already.
		return string(value)
	}
	return ""
}
