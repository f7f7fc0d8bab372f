package engine

import (
	"context"
	"encoding/json"
)

// Props is what llama-server says about itself. Other engines lack the route.
type Props struct {
	Slots     int    `json:"total_slots"`
	ModelPath string `json:"model_path"`
	Build     string `json:"build_info"`
	Template  string `json:"chat_template"`
	// Role is "router" for a llama-server that runs each of several models in a process of its own.
	Role     string `json:"role"`
	Sleeping bool   `json:"is_sleeping"`
	// MediaMarker is random, and so shows that the process has been replaced.
	MediaMarker string `json:"media_marker"`
	Modalities  struct {
		Vision bool `json:"vision"`
	} `json:"modalities"`
	TemplateSupports struct {
		Tools     bool `json:"supports_tools"`
		ToolCalls bool `json:"supports_tool_calls"`
	} `json:"chat_template_caps"`
	Defaults struct {
		// ContextTokens is the context of one slot.
		ContextTokens int `json:"n_ctx"`
	} `json:"default_generation_settings"`
}

// Props reads llama-server's /props.
func (c *Client) Props(ctx context.Context) (Props, error) {
	var props Props
	err := c.Get(ctx, "/props", &props)
	return props, err
}

// Model is an entry of /v1/models. Only ID is sure to be set.
type Model struct {
	ID    string `json:"id"`
	Owner string `json:"owned_by"`
	// Created is when Ollama last changed the model.
	Created json.RawMessage `json:"created"`
	// ContextTokens comes from vLLM.
	ContextTokens int `json:"max_model_len"`
	// Status and Architecture come from llama-server's router. Other engines give these names other shapes.
	Status       json.RawMessage `json:"status"`
	Architecture json.RawMessage `json:"architecture"`
	Meta         struct {
		// These four come from llama-server.
		Width      int   `json:"n_embd"`
		Vocabulary int   `json:"n_vocab"`
		Parameters int64 `json:"n_params"`
		Bytes      int64 `json:"size"`
		// Swap comes from llama-swap. Its type is "peer" for a model that another server runs.
		Swap struct{ Type string } `json:"llamaswap"`
	} `json:"meta"`
}

// Models lists the engine's models.
func (c *Client) Models(ctx context.Context) ([]Model, error) {
	var reply struct {
		Data []Model `json:"data"`
	}
	err := c.Get(ctx, "/v1/models", &reply)
	return reply.Data, err
}
