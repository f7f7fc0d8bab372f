package enginetest

import (
	"cmp"
	"encoding/json"
	"fmt"
)

func (c Config) withDefaults() Config {
	c.Model = cmp.Or(c.Model, "scripted")
	c.Slots = cmp.Or(c.Slots, 2)
	c.ContextTokens = cmp.Or(c.ContextTokens, 4096)
	c.Parameters = cmp.Or(c.Parameters, 135_000_000)
	c.Capital = cmp.Or(c.Capital, " Paris")
	if c.Chat == nil {
		c.Chat = Say("Hello", ",", " world", ".")
	}
	return c
}

func (d Dialect) routes() []string {
	return append([]string{"/v1/models", "/v1/chat/completions"}, map[Dialect][]string{
		LlamaCPP: {"/health", "/props", "/apply-template", "/tokenize", "/v1/completions"},
		Ollama:   {"/api/version", "/api/show", "/api/ps", "/api/chat"},
		VLLM:     {"/health", "/tokenize", "/v1/completions"},
	}[d]...)
}

// describe answers every route but the chat ones.
func (c *Config) describe(path string, request Request) string {
	switch path {
	case "/v1/models":
		details := map[Dialect]string{
			LlamaCPP: fmt.Sprintf(`"owned_by":"llamacpp","meta":{"n_params":%d,"n_vocab":49152}`, c.Parameters),
			Ollama:   `"owned_by":"library"`,
			VLLM:     fmt.Sprintf(`"owned_by":"vllm","max_model_len":%d`, c.ContextTokens),
			Generic:  `"owned_by":"someone"`,
		}[c.Dialect]
		return fmt.Sprintf(`{"object":"list","data":[{"id":%s,%s}]}`, asJSON(c.Model), details)
	case "/props":
		return fmt.Sprintf(`{"total_slots":%d,"default_generation_settings":{"n_ctx":%d}}`, c.Slots, c.ContextTokens)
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
		logprobs := `{"content":[{"logprob":-0.5}]}`
		if c.Dialect == VLLM {
			logprobs = `{"token_logprobs":[-0.5]}`
		}
		return fmt.Sprintf(`{"choices":[{"text":%s,"logprobs":%s}]}`, asJSON(c.Capital), logprobs)
	case "/api/version":
		return `{"version":"0.24.0"}`
	case "/api/show":
		return fmt.Sprintf(`{"model_info":{"general.parameter_count":%d}}`, c.Parameters)
	case "/api/ps":
		return fmt.Sprintf(`{"models":[{"name":%s,"context_length":%d}]}`, asJSON(c.Model), c.ContextTokens)
	}
	return `{"status":"ok"}`
}

func asJSON[T string | []uint32](value T) string {
	encoded, _ := json.Marshal(value) // These types always encode.
	return string(encoded)
}
