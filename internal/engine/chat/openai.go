package chat

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
)

// conversation is the part of a request that a chat template turns into the prompt.
type conversation struct {
	Model             string                     `json:"model"`
	Messages          []openAIMessage            `json:"messages,omitempty"`
	Tools             []functionTool             `json:"tools,omitempty"`
	ReasoningEffort   string                     `json:"reasoning_effort,omitempty"`
	TemplateVariables map[string]json.RawMessage `json:"chat_template_kwargs,omitempty"`
	Continue          bool                       `json:"continue_final_message,omitempty"`
	StartNewMessage   *bool                      `json:"add_generation_prompt,omitempty"`
}

type openAIRequest struct {
	conversation
	Prompt        *string `json:"prompt,omitempty"`
	Suffix        string  `json:"suffix,omitempty"`
	ToolChoice    string  `json:"tool_choice,omitempty"`
	ParallelTools *bool   `json:"parallel_tool_calls,omitempty"`
	Sampling
	*LlamaSamplers
	RepetitionPenalty *float64        `json:"repetition_penalty,omitempty"`
	ResponseFormat    json.RawMessage `json:"response_format,omitempty"`
	Grammar           string          `json:"grammar,omitempty"`
	LogitBias         json.RawMessage `json:"logit_bias,omitempty"`
	MaxTokens         json.RawMessage `json:"max_tokens,omitempty"`
	// Logprobs is true in a chat, and takes the place of TopLogprobs in a plain completion.
	Logprobs      json.RawMessage `json:"logprobs,omitempty"`
	TopLogprobs   int             `json:"top_logprobs,omitempty"`
	Stream        bool            `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

type openAIMessage struct {
	Role string `json:"role"`
	// Content is a string, or a list of contentPart if there are images.
	Content          any        `json:"content"`
	Name             string     `json:"name,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	Reasoning        string     `json:"reasoning,omitempty"`
	ToolCalls        []ToolCall `json:"tool_calls,omitempty"`
	ToolCallID       string     `json:"tool_call_id,omitempty"`
}

type contentPart struct {
	Type  string `json:"type"`
	Text  string `json:"text,omitempty"`
	Image struct {
		URL Image `json:"url"`
	} `json:"image_url,omitzero"`
}

// MarshalText spells the image as a data URL.
func (i Image) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode([]byte("data:"+i.MediaType+";base64,"), i.Data), nil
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

func (m *Model) newConversation(request Request) conversation {
	c := conversation{Model: m.ID, Tools: functionTools(request.Tools), ReasoningEffort: request.Thinking.Effort}
	for _, message := range request.Messages {
		converted := openAIMessage{
			Role: message.Role, Content: message.Content, Name: message.Name, ReasoningContent: message.Reasoning,
			ToolCalls: message.ToolCalls, ToolCallID: message.ToolCallID,
		}
		if m.Kind == VLLM { // It has renamed the field.
			converted.Reasoning = message.Reasoning
		}
		if len(message.Images) > 0 {
			converted.Content = contentParts(message)
		}
		c.Messages = append(c.Messages, converted)
	}
	if request.Continue {
		c.Continue, c.StartNewMessage = true, new(false)
	}
	// Templates differ in the name of the switch. An unknown engine might refuse a field that its user did not send.
	c.TemplateVariables = map[string]json.RawMessage{}
	if enabled := request.Thinking.Enabled; enabled != nil && m.Kind != Generic {
		value := strconv.AppendBool(nil, *enabled)
		c.TemplateVariables["enable_thinking"], c.TemplateVariables["thinking"] = value, value
		if c.ReasoningEffort != "" {
			c.TemplateVariables["reasoning_effort"], _ = json.Marshal(c.ReasoningEffort) // A string always encodes.
		}
	} else if enabled != nil && !*enabled {
		c.ReasoningEffort = "none"
	}
	if m.Kind == VLLM { // It refuses a level that it does not know, and the template has the level already.
		c.ReasoningEffort = ""
	}
	maps.Copy(c.TemplateVariables, request.Thinking.TemplateVariables)
	return c
}

// contentParts hands images over inline, so that the engine has nothing to fetch.
func contentParts(message Message) []contentPart {
	var parts []contentPart
	written := 0
	addText := func(end int) {
		if end > written {
			parts, written = append(parts, contentPart{Type: "text", Text: message.Content[written:end]}), end
		}
	}
	for _, image := range message.Images {
		addText(image.Offset)
		part := contentPart{Type: "image_url"}
		part.Image.URL = image
		parts = append(parts, part)
	}
	addText(len(message.Content))
	return parts
}

func (m *Model) newOpenAIRequest(request Request) (path string, body *openAIRequest) {
	body = &openAIRequest{
		Sampling: request.Sampling, LlamaSamplers: request.LlamaSamplers, Grammar: request.Grammar,
		ResponseFormat: m.responseFormat(request), LogitBias: request.LogitBias, Stream: true,
	}
	body.StreamOptions.IncludeUsage = true
	if m.Kind == VLLM {
		body.RepetitionPenalty, body.RepeatPenalty = body.RepeatPenalty, nil
	}
	if request.MaxTokens > 0 {
		body.MaxTokens = strconv.AppendInt(nil, int64(request.MaxTokens), 10)
	}
	if request.Logprobs != nil { // With none of the likeliest tokens, llama.cpp would send nothing at all.
		body.Logprobs, body.TopLogprobs = json.RawMessage("true"), max(1, *request.Logprobs)
	}
	if request.Raw {
		body.Model, body.Prompt, body.Suffix = m.ID, &request.Messages[0].Content, request.Suffix
		if body.MaxTokens == nil && m.Kind == VLLM { // Left out, it would mean 16.
			body.MaxTokens = json.RawMessage("null")
		}
		if body.Logprobs != nil {
			body.Logprobs, body.TopLogprobs = strconv.AppendInt(nil, int64(body.TopLogprobs), 10), 0
		}
		return "/v1/completions", body
	}
	body.conversation = m.newConversation(request)
	if len(request.Tools) > 0 {
		body.ParallelTools = request.ParallelTools
		if request.RequireTool {
			body.ToolChoice = "required"
		}
	}
	return "/v1/chat/completions", body
}

func (m *Model) responseFormat(request Request) json.RawMessage {
	schema := request.Schema
	switch {
	case !request.WantJSON:
		return nil
	case schema == nil && (m.Kind == Generic || m.Kind == VLLM):
		return json.RawMessage(`{"type":"json_object"}`)
	case schema == nil: // LM Studio refuses json_object, and llama.cpp takes it for no constraint at all.
		schema = json.RawMessage(`{"type":"object"}`)
	}
	return fmt.Appendf(nil, `{"type":"json_schema","json_schema":{"name":"answer","schema":%s}}`, schema)
}
