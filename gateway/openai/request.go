package openai

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/internal/schemacheck"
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
	N               *int         `json:"n"`
	Store           *bool        `json:"store"`
	Logprobs        body.Nothing `json:"logprobs"`
	TopLogprobs     body.Nothing `json:"top_logprobs"`
	Metadata        body.Nothing `json:"metadata"`
	Functions       body.Nothing `json:"functions"`
	FunctionCall    body.Nothing `json:"function_call"`
	ReasoningEffort body.Nothing `json:"reasoning_effort"`
	ServiceTier     body.Nothing `json:"service_tier"`
}

// question is a chat request in FHS's terms.
type question struct {
	*proto.ChatRequestMessage
	stream, streamUsage bool
	strict              map[string]*schemacheck.Checker
	asker               string
}

func readQuestion(r *http.Request) (*question, error) {
	var given chatBody
	if err := body.Read(r, &given); err != nil {
		return nil, err
	}
	options, err := given.options()
	if err != nil {
		return nil, err
	}
	directives := strings.FieldsFunc(strings.ToLower(strings.Join(r.Header.Values("Cache-Control"), ",")), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
	options.NoCache = slices.Contains(directives, "no-cache") || slices.Contains(directives, "max-age=0")
	options.NoStore = slices.Contains(directives, "no-store") || (given.Store != nil && !*given.Store)

	q := &question{
		ChatRequestMessage: &proto.ChatRequestMessage{Model: given.Model, Options: options},
		stream:             given.Stream, streamUsage: given.StreamOptions.IncludeUsage,
		strict: map[string]*schemacheck.Checker{}, asker: cmp.Or(given.PromptCacheKey, given.SafetyIdentifier, given.User),
	}
	if err := body.Each(given.Messages, "messages", maxMessages, q.addMessage); err != nil {
		return nil, err
	}
	if len(q.Messages) == 0 {
		return nil, reply.Invalid("messages", "must have at least one message")
	}
	if err := body.Each(given.Tools, "tools", maxTools, q.addTool); err != nil {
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
		return nil, reply.Unsupported("n", "send one request for each answer")
	case b.Store != nil && *b.Store:
		return nil, reply.Unsupported("store", "the gateway keeps no answers")
	case b.MaxTokens != nil && b.MaxCompletionTokens != nil && *b.MaxTokens != *b.MaxCompletionTokens:
		return nil, reply.Invalid("max_tokens", "differs from max_completion_tokens: give one of them")
	}
	if err := body.RefuseAsked("", *b); err != nil {
		return nil, err
	}
	stop, err := body.OneOrMore(b.Stop, "stop", maxStops)
	options := &proto.ChatOptions{
		Temperature: b.Temperature, TopP: b.TopP, TopK: b.TopK, MinP: b.MinP, MaxTokens: cmp.Or(b.MaxCompletionTokens, b.MaxTokens), Seed: b.Seed,
		FrequencyPenalty: b.FrequencyPenalty, PresencePenalty: b.PresencePenalty, Stop: stop,
		ToolChoice: unless(b.ToolChoice, `"auto"`), ResponseFormat: unless(b.ResponseFormat, `{"type":"text"}`), LogitBias: unless(b.LogitBias, ""),
	}
	if b.ParallelToolCalls != nil && !*b.ParallelToolCalls && !body.IsEmpty(b.Tools) {
		options.ParallelToolCalls = b.ParallelToolCalls
	}
	return options, err
}

// unless returns value as text, or "" if it is empty or the default.
func unless(value json.RawMessage, byDefault string) string {
	if compact, _ := json.Marshal(value); !body.IsEmpty(value) && string(compact) != byDefault { // It was parsed already.
		return string(value)
	}
	return ""
}
