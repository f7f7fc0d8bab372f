package chat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// ollamaRequest is for Ollama's own API. Its OpenAI route cannot be told not to cut a long prompt.
type ollamaRequest struct {
	Model       string          `json:"model"`
	Messages    []ollamaMessage `json:"messages,omitempty"`
	Prompt      string          `json:"prompt,omitempty"`
	Suffix      string          `json:"suffix,omitempty"`
	Raw         bool            `json:"raw,omitempty"`
	Tools       []functionTool  `json:"tools,omitempty"`
	Format      json.RawMessage `json:"format,omitempty"`
	Options     ollamaOptions   `json:"options"`
	Think       json.RawMessage `json:"think,omitempty"`
	Logprobs    bool            `json:"logprobs,omitempty"`
	TopLogprobs *int            `json:"top_logprobs,omitempty"`
	// Both are true unless false is sent.
	Truncate bool  `json:"truncate"`
	Shift    *bool `json:"shift,omitempty"`
}

type ollamaOptions struct {
	Sampling
	MaxTokens     int `json:"num_predict,omitempty"`
	ContextTokens int `json:"num_ctx,omitempty"`
}

type ollamaMessage struct {
	Role       string       `json:"role"`
	Content    string       `json:"content"`
	Thinking   string       `json:"thinking,omitempty"`
	Images     [][]byte     `json:"images,omitempty"`
	ToolCalls  []ollamaCall `json:"tool_calls,omitempty"`
	ToolCallID string       `json:"tool_call_id,omitempty"`
	ToolName   string       `json:"tool_name,omitempty"`
}

type ollamaCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func (m *Model) newOllamaRequest(request Request) (path string, body *ollamaRequest) {
	body = &ollamaRequest{
		Model: m.ID, Tools: functionTools(request.Tools), Format: request.Schema,
		Options:  ollamaOptions{request.Sampling, request.MaxTokens, m.engine.config.ContextTokens},
		Logprobs: request.Logprobs != nil, TopLogprobs: request.Logprobs,
	}
	// From 0.30 on this is a setting of the model's process, so asking for it would reload the model
	// each time that its owner's other apps have used it. A prompt that is too long is refused without it.
	if m.ollamaVersion.isBefore(version{0, 30, 0}) {
		body.Shift = new(false)
	}
	if request.WantJSON && request.Schema == nil {
		body.Format = json.RawMessage(`"json"`)
	}
	if request.RequireTool && !request.WantJSON {
		body.Format = callSchema(request.Tools)
	}
	if request.Raw {
		// Only the model's template knows how to put a suffix, and it adds nothing else when there is one.
		body.Prompt, body.Suffix, body.Raw = request.Messages[0].Content, request.Suffix, request.Suffix == ""
		return "/api/generate", body
	}
	if m.Reasoning != Unsupported { // Ollama refuses to let any other model think.
		body.Think = m.ollamaThink(request.Thinking)
	}
	toolOfCall := map[string]string{}
	for _, message := range request.Messages {
		converted := ollamaMessage{
			Role: message.Role, Content: message.Content, Thinking: message.Reasoning,
			ToolCallID: message.ToolCallID, ToolName: toolOfCall[message.ToolCallID],
		}
		for _, image := range message.Images {
			converted.Images = append(converted.Images, image.Data)
		}
		for _, call := range message.ToolCalls {
			next := ollamaCall{ID: call.ID}
			next.Function.Name, next.Function.Arguments = call.Name, call.Arguments
			converted.ToolCalls = append(converted.ToolCalls, next)
			toolOfCall[call.ID] = call.Name
		}
		body.Messages = append(body.Messages, converted)
	}
	return "/api/chat", body
}

// callSchema makes the answer a call to one of the tools, written as JSON. Ollama has no other way to require one.
func callSchema(tools []Tool) json.RawMessage {
	var choices []json.RawMessage
	definitions := map[string]json.RawMessage{} // A reference to one of these starts from the root.
	for _, tool := range tools {
		var schema struct {
			Definitions map[string]json.RawMessage `json:"$defs"`
		}
		_ = json.Unmarshal(tool.Schema, &schema) // Most have none.
		maps.Copy(definitions, schema.Definitions)
		name, _ := json.Marshal(tool.Name) // A string always encodes.
		choices = append(choices, fmt.Appendf(nil,
			`{"type":"object","properties":{"name":{"const":%s},"arguments":%s},"required":["name","arguments"]}`, name, tool.Schema))
	}
	encoded, _ := json.Marshal(map[string]any{"anyOf": choices, "$defs": definitions}) // Every part is valid JSON.
	return encoded
}

func (m *Model) ollamaThink(thinking Thinking) json.RawMessage {
	level := map[string]string{"minimal": `"low"`, "low": `"low"`, "medium": `"medium"`, "high": `"high"`, "xhigh": `"high"`, "max": `"high"`}[thinking.Effort]
	if m.ollamaVersion.isBefore(version{0, 18, 0}) && !strings.Contains(m.ID, "gpt-oss") {
		level = "" // It would refuse one for any other model.
	}
	switch {
	case thinking.Enabled == nil:
		return nil
	case *thinking.Enabled:
		return json.RawMessage(cmp.Or(level, "true"))
	}
	return json.RawMessage("false")
}

func parseOllamaChunk(data []byte) (update, error) {
	var chunk struct {
		Error            json.RawMessage `json:"error"`
		Message          delta           `json:"message"`
		Response         string          `json:"response"`
		Logprobs         []Logprob       `json:"logprobs"`
		Done             bool            `json:"done"`
		DoneReason       string          `json:"done_reason"`
		PromptTokens     int             `json:"prompt_eval_count"`
		CompletionTokens int             `json:"eval_count"`
	}
	if json.Unmarshal(data, &chunk) != nil {
		return update{}, errGarbled()
	}
	if isSet(chunk.Error) {
		return update{}, engine.ReportedError(0, data)
	}
	next := chunk.Message.update()
	next.text += chunk.Response
	next.logprobs, next.finishReason, next.last = chunk.Logprobs, chunk.DoneReason, chunk.Done
	next.usage = Usage{PromptTokens: chunk.PromptTokens, CompletionTokens: chunk.CompletionTokens}
	return next, nil
}
