package enginetest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

func (c Config) withDefaults() Config {
	c.Model = cmp.Or(c.Model, "scripted")
	c.Slots = cmp.Or(c.Slots, 2)
	c.ContextTokens = cmp.Or(c.ContextTokens, 4096)
	c.Parameters = cmp.Or(c.Parameters, 135_000_000)
	c.Capital = cmp.Or(c.Capital, " Paris")
	c.CapitalLogprob = cmp.Or(c.CapitalLogprob, -0.5)
	if c.Chat == nil {
		c.Chat = Say("Hello", ",", " world", ".")
	}
	return c
}

func (c *Config) routes() []string {
	llamaCPP := []string{"/health", "/props", "/apply-template", "/tokenize"}
	return append([]string{"/v1/models", "/v1/chat/completions", "/v1/completions"}, map[Dialect][]string{
		LlamaCPP:    llamaCPP,
		LlamaRouter: llamaCPP,
		LlamaSwap:   {"/running", "/upstream/" + c.Model + "/props"},
		Ollama:      {"/api/version", "/api/show", "/api/ps", "/api/chat", "/api/generate"},
		LMStudio:    {"/api/v1/models"},
		VLLM:        {"/health", "/tokenize"},
	}[c.Dialect]...)
}

// list spells each of the engine's models with format, and joins them with commas.
func (c *Config) list(format func(name string, loaded bool) string) string {
	entries := []string{format(asJSON(c.Model), true)}
	for _, name := range c.Unloaded {
		entries = append(entries, format(asJSON(name), false))
	}
	return strings.Join(entries, ",")
}

func (c *Config) listedModel(name string, loaded bool) string {
	meta, state := fmt.Sprintf(`,"meta":{"n_params":%d,"n_vocab":49152}`, c.Parameters), "loaded"
	if !loaded {
		meta, state = "", "unloaded"
	}
	return `{"id":` + name + "," + map[Dialect]string{
		LlamaCPP:    `"owned_by":"llamacpp"` + meta,
		LlamaRouter: fmt.Sprintf(`"owned_by":"llamacpp","status":{"value":%q},"architecture":{"input_modalities":["text"]}%s`, state, meta),
		LlamaSwap:   `"owned_by":"llama-swap"`,
		Ollama:      `"owned_by":"library"`,
		LMStudio:    `"owned_by":"organization_owner"`,
		VLLM:        fmt.Sprintf(`"owned_by":"vllm","max_model_len":%d`, c.ContextTokens),
		Generic:     `"owned_by":"someone"`,
	}[c.Dialect] + "}"
}

func (c *Config) lmStudioModel(name string, loaded bool) string {
	instance := ""
	if loaded {
		instance = fmt.Sprintf(`{"config":{"context_length":%d,"parallel":%d}}`, c.ContextTokens, c.Slots)
	}
	return fmt.Sprintf(`{"type":"llm","key":%s,"params_string":"%gM","loaded_instances":[%s],"capabilities":{"vision":%t}}`,
		name, float64(c.Parameters)/1e6, instance, c.ReadsImages)
}

// describe answers every route but the streaming ones.
func (c *Config) describe(route *url.URL, request Request) string {
	switch route.Path {
	case "/v1/models":
		return `{"object":"list","data":[` + c.list(c.listedModel) + `]}`
	case "/api/v1/models":
		return `{"models":[` + c.list(c.lmStudioModel) + `]}`
	case "/running":
		return fmt.Sprintf(`{"running":[{"model":%s,"state":"ready"}]}`, asJSON(c.Model))
	case "/props", "/upstream/" + c.Model + "/props":
		if c.Dialect == LlamaRouter && !route.Query().Has("model") {
			return `{"role":"router"}`
		}
		return fmt.Sprintf(`{"total_slots":%d,"default_generation_settings":{"n_ctx":%d},"modalities":{"vision":%t}}`, c.Slots, c.ContextTokens, c.ReadsImages)
	case "/apply-template":
		return fmt.Sprintf(`{"prompt":%s}`, asJSON(request.templated()))
	case "/tokenize":
		var text struct{ Content, Prompt string }
		_ = json.Unmarshal(request.Body, &text) // It was parsed once already.
		if c.Dialect == VLLM {
			text.Content = cmp.Or(text.Prompt, request.templated())
		}
		return fmt.Sprintf(`{"tokens":%s}`, asJSON(tokenize(text.Content)))
	case "/v1/completions":
		logprobs := fmt.Sprintf(`{"content":[{"logprob":%g}]}`, c.CapitalLogprob)
		if c.Dialect == VLLM {
			logprobs = fmt.Sprintf(`{"token_logprobs":[%g]}`, c.CapitalLogprob)
		}
		return fmt.Sprintf(`{"choices":[{"text":%s,"logprobs":%s}]}`, asJSON(c.Capital), logprobs)
	case "/api/version":
		return `{"version":"0.24.0"}`
	case "/api/show":
		remoteHost := ""
		if slices.Contains(c.InCloud, request.Model) {
			remoteHost = "https://cloud.example:443"
		}
		return fmt.Sprintf(`{"model_info":{"general.parameter_count":%d},"remote_host":%q}`, c.Parameters, remoteHost)
	case "/api/ps":
		return fmt.Sprintf(`{"models":[{"name":%s,"context_length":%d}]}`, asJSON(c.Model), c.ContextTokens)
	}
	return `{"status":"ok"}`
}

func asJSON[T string | []uint32](value T) string {
	encoded, _ := json.Marshal(value) // These types always encode.
	return string(encoded)
}
