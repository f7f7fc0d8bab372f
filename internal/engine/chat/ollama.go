package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// ollamaRequest is for Ollama's own API. Its OpenAI route cannot be told not to cut a long prompt.
type ollamaRequest struct {
	Model    string          `json:"model"`
	Messages []ollamaMessage `json:"messages"`
	Tools    []functionTool  `json:"tools,omitempty"`
	Format   json.RawMessage `json:"format,omitempty"`
	Options  ollamaOptions   `json:"options"`
	// Both are true unless false is sent.
	Truncate bool `json:"truncate"`
	Shift    bool `json:"shift"`
}

type ollamaOptions struct {
	Sampling
	MaxTokens     int `json:"num_predict,omitempty"`
	ContextTokens int `json:"num_ctx,omitempty"`
}

type ollamaMessage struct {
	Role       string       `json:"role"`
	Content    string       `json:"content"`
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

func (e *Engine) newOllamaRequest(request Request) *ollamaRequest {
	body := &ollamaRequest{
		Model: e.modelID, Tools: functionTools(request.Tools), Format: request.Schema,
		Options: ollamaOptions{request.Sampling, request.MaxTokens, e.config.ContextTokens},
	}
	if request.WantJSON && request.Schema == nil {
		body.Format = json.RawMessage(`"json"`)
	}
	toolOfCall := map[string]string{}
	for _, message := range request.Messages {
		converted := ollamaMessage{
			Role: message.Role, Content: message.Content, ToolCallID: message.ToolCallID, ToolName: toolOfCall[message.ToolCallID],
		}
		for _, call := range message.ToolCalls {
			next := ollamaCall{ID: call.ID}
			next.Function.Name, next.Function.Arguments = call.Name, call.Arguments
			converted.ToolCalls = append(converted.ToolCalls, next)
			toolOfCall[call.ID] = call.Name
		}
		body.Messages = append(body.Messages, converted)
	}
	return body
}

func parseOllamaChunk(data []byte) (update, error) {
	var chunk struct {
		Error            json.RawMessage `json:"error"`
		Message          delta           `json:"message"`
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
	return update{chunk.Message, chunk.DoneReason, chunk.PromptTokens, chunk.CompletionTokens, chunk.Done}, nil
}

// describeOllama leaves the engine as it is unless it turns out to be Ollama. When in doubt it fails,
// because Ollama taken for a generic engine would answer half a prompt.
func (e *Engine) describeOllama(ctx context.Context) error {
	var server struct {
		Version string `json:"version"`
	}
	err := e.client.Get(ctx, "/api/version", &server)
	if failure, ok := errors.AsType[*engine.Error](err); ok && (failure.Status != 0 && failure.Status < 500 || failure.Kind == engine.Failed || failure.Kind == engine.NotFound) {
		return nil // It answered, but not as Ollama does.
	} else if err != nil || server.Version == "" {
		return err
	}
	var shown struct {
		Parameters string                     `json:"parameters"`
		Template   string                     `json:"template"`
		Modified   string                     `json:"modified_at"`
		Facts      map[string]json.RawMessage `json:"model_info"`
	}
	err = e.client.Post(ctx, "/api/show", map[string]string{"model": e.modelID}, &shown)
	if engine.KindOf(err) == engine.NotFound {
		return nil // Others imitate /api/version.
	} else if err != nil {
		return err
	}
	if ollamaCutsPrompts(server.Version) {
		return &engine.Error{Kind: engine.Unavailable, Reason: "this Ollama cuts long prompts without saying so; upgrade it to 0.12.6 or later"}
	}
	e.Kind, e.Identity = Ollama, identity(e.modelID, server.Version, shown.Modified, shown.Template, shown.Parameters)
	e.Model = strings.TrimSuffix(e.Model, ":latest")
	_ = json.Unmarshal(shown.Facts["general.parameter_count"], &e.Parameters) // Unknown stays 0.
	e.ContextTokens = cmp.Or(e.config.ContextTokens, e.loadedOllamaContext(ctx))
	return nil
}

// loadedOllamaContext is 0 until the model is loaded: only then does Ollama choose its context.
func (e *Engine) loadedOllamaContext(ctx context.Context) int {
	var running struct {
		Models []struct {
			Name          string `json:"name"`
			ContextTokens int    `json:"context_length"`
		} `json:"models"`
	}
	_ = e.client.Get(ctx, "/api/ps", &running) // Unknown stays 0.
	for _, model := range running.Models {
		if model.Name == e.modelID {
			return model.ContextTokens
		}
	}
	return 0
}

// ollamaCutsPrompts reports whether a version ignores "truncate". One built from source calls itself 0.0.0.
func ollamaCutsPrompts(version string) bool {
	parts := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &parts[0], &parts[1], &parts[2]) // What is missing stays 0.
	return slices.Max(parts) > 0 && slices.Compare(parts, []int{0, 12, 6}) < 0
}
