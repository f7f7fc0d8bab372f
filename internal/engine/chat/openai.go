package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/fhsnode/fhsnode/internal/engine"
)

type openAIRequest struct {
	Model         string         `json:"model"`
	Messages      []Message      `json:"messages"`
	Tools         []functionTool `json:"tools,omitempty"`
	ToolChoice    string         `json:"tool_choice,omitempty"`
	ParallelTools *bool          `json:"parallel_tool_calls,omitempty"`
	Sampling
	ResponseFormat json.RawMessage `json:"response_format,omitempty"`
	LogitBias      json.RawMessage `json:"logit_bias,omitempty"`
	MaxTokens      int             `json:"max_tokens,omitempty"`
	Stream         bool            `json:"stream"`
	StreamOptions  struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

type functionTool struct {
	Type     string `json:"type"`
	Function Tool   `json:"function"`
}

func functionTools(tools []Tool) []functionTool {
	var wrapped []functionTool
	for _, tool := range tools {
		wrapped = append(wrapped, functionTool{"function", tool})
	}
	return wrapped
}

// MarshalJSON spells the call as OpenAI's API does, with the arguments in a string.
func (c ToolCall) MarshalJSON() ([]byte, error) {
	type function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	}
	return json.Marshal(struct {
		ID       string   `json:"id"`
		Type     string   `json:"type"`
		Function function `json:"function"`
	}{c.ID, "function", function{c.Name, string(c.Arguments)}})
}

func (e *Engine) newOpenAIRequest(request Request) *openAIRequest {
	body := &openAIRequest{
		Model: e.modelID, Messages: request.Messages, Tools: functionTools(request.Tools), Sampling: request.Sampling,
		ResponseFormat: e.responseFormat(request), LogitBias: request.LogitBias, MaxTokens: request.MaxTokens, Stream: true,
	}
	body.StreamOptions.IncludeUsage = true
	if len(request.Tools) > 0 {
		body.ParallelTools = request.ParallelTools
		if request.RequireTool {
			body.ToolChoice = "required"
		}
	}
	return body
}

func (e *Engine) responseFormat(request Request) json.RawMessage {
	schema := request.Schema
	switch {
	case !request.WantJSON:
		return nil
	case schema == nil && e.Kind != LlamaCPP:
		return json.RawMessage(`{"type":"json_object"}`)
	case schema == nil:
		schema = json.RawMessage(`{"type":"object"}`) // llama.cpp takes json_object for no constraint at all.
	}
	return fmt.Appendf(nil, `{"type":"json_schema","json_schema":{"name":"answer","schema":%s}}`, schema)
}

// delta is the new part of the assistant's message, in either API.
type delta struct {
	Content          string      `json:"content"`
	Reasoning        string      `json:"reasoning"`
	ReasoningContent string      `json:"reasoning_content"`
	Thinking         string      `json:"thinking"`
	ToolCalls        []callPiece `json:"tool_calls"`
}

func (d delta) reasons() bool { return cmp.Or(d.Reasoning, d.ReasoningContent, d.Thinking) != "" }

// update is what one event of a stream adds.
type update struct {
	delta
	finishReason                   string
	promptTokens, completionTokens int
	// last is set when nothing more will come.
	last bool
}

type openAIChunk struct {
	Object  string          `json:"object"`
	Error   json.RawMessage `json:"error"`
	Choices []struct {
		Delta        delta           `json:"delta"`
		FinishReason string          `json:"finish_reason"`
		Error        json.RawMessage `json:"error"`
	} `json:"choices"`
	Usage struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
	} `json:"usage"`
}

// openAIDecoder reads the chunks of one stream. Nearly all of them differ from the one before only in
// their text, so it remembers what stands around the text and parses JSON only when that changes.
type openAIDecoder struct {
	before, after []byte
}

func (d *openAIDecoder) decode(data []byte) (update, error) {
	if text, ok := d.textBetween(data); ok {
		return update{delta: delta{Content: text}}, nil
	}
	next, err := parseOpenAIChunk(data)
	onlyText := next.Content != "" && !next.reasons() && next.ToolCalls == nil && next.finishReason == "" && next.completionTokens == 0
	if err == nil && onlyText && next.promptTokens == 0 {
		d.learn(data, next.Content)
	}
	return next, err
}

// learn keeps the surroundings of a chunk's text, once it is sure where the text is.
func (d *openAIDecoder) learn(data []byte, text string) {
	at := bytes.Index(data, []byte(`"content":`))
	if at < 0 || bytes.Count(data, []byte(`"`+text+`"`)) != 1 {
		return
	}
	start := len(data) - len(bytes.TrimPrefix(data[at+len(`"content":`):], []byte(" ")))
	// With no escape in the chunk, the only string that spells the text is the one that was decoded.
	if after, ok := bytes.CutPrefix(data[start:], []byte(`"`+text+`"`)); ok && bytes.IndexByte(data, '\\') < 0 && utf8.Valid(data) {
		d.before, d.after = slices.Clone(data[:start]), slices.Clone(after)
	}
}

func (d *openAIDecoder) textBetween(data []byte) (text string, ok bool) {
	rest, hasBefore := bytes.CutPrefix(data, d.before)
	quoted, hasAfter := bytes.CutSuffix(rest, d.after)
	if d.before == nil || !hasBefore || !hasAfter || len(quoted) < 2 || quoted[0] != '"' || quoted[len(quoted)-1] != '"' {
		return "", false
	}
	plain := quoted[1 : len(quoted)-1]
	if !bytes.ContainsFunc(plain, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' || r == utf8.RuneError }) {
		return string(plain), true
	}
	var unescaped string
	err := json.Unmarshal(quoted, &unescaped)
	return unescaped, err == nil
}

func parseOpenAIChunk(data []byte) (update, error) {
	if string(bytes.TrimSpace(data)) == "[DONE]" {
		return update{last: true}, nil
	}
	var chunk openAIChunk
	if json.Unmarshal(data, &chunk) != nil {
		return update{}, errGarbled()
	}
	if isSet(chunk.Error) || chunk.Object == "error" {
		return update{}, engine.ReportedError(0, data)
	}
	next := update{promptTokens: chunk.Usage.PromptTokens, completionTokens: chunk.Usage.CompletionTokens}
	if len(chunk.Choices) > 0 {
		choice := chunk.Choices[0]
		if isSet(choice.Error) {
			return update{}, engine.ReportedError(0, choice.Error)
		}
		next.delta, next.finishReason = choice.Delta, choice.FinishReason
	}
	return next, nil
}

func isSet(field json.RawMessage) bool { return len(field) > 0 && string(field) != "null" }

func errGarbled() error {
	return &engine.Error{Kind: engine.Failed, Reason: "the engine sent something that is not part of a chat stream"}
}
