package chat

import (
	"context"
	"slices"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// Prompt is a conversation as the model sees it.
type Prompt struct {
	// Text is empty for an engine that does not show it.
	Text   string
	Tokens []uint32
}

// CanTokenize reports whether the engine offers [Model.Prompt], [Model.Tokenize] and [Model.NextToken].
func (k Kind) CanTokenize() bool { return k == LlamaCPP || k == VLLM }

// Prompt applies the model's chat template to the request and tokenizes the result. It takes no slot.
func (m *Model) Prompt(ctx context.Context, request Request) (Prompt, error) {
	return m.prompt(ctx, request, false)
}

// CountTokens says how long the request's prompt is, without its images. It takes no slot.
func (m *Model) CountTokens(ctx context.Context, request Request) (int, error) {
	request.Messages = slices.Clone(request.Messages)
	for i := range request.Messages {
		request.Messages[i].Images = nil
	}
	prompt, err := m.prompt(ctx, request, true)
	return len(prompt.Tokens), err
}

func (m *Model) prompt(ctx context.Context, request Request, addBOS bool) (prompt Prompt, err error) {
	switch {
	case request.Raw:
		prompt.Text = request.Messages[0].Content
	case m.Kind == VLLM:
		prompt.Tokens, err = m.askForTokens(ctx, m.newConversation(request))
		return prompt, err
	default:
		var templated struct{ Prompt string }
		if err := m.engine.client.Post(ctx, "/apply-template", m.newConversation(request), &templated); err != nil {
			return Prompt{}, err
		}
		prompt.Text = templated.Prompt
	}
	prompt.Tokens, err = m.tokenize(ctx, prompt.Text, addBOS)
	return prompt, err
}

// Tokenize returns the ids of a text that is not empty, with no BOS or EOS added.
func (m *Model) Tokenize(ctx context.Context, text string) ([]uint32, error) {
	return m.tokenize(ctx, text, false)
}

func (m *Model) tokenize(ctx context.Context, text string, addBOS bool) ([]uint32, error) {
	if m.Kind == VLLM {
		return m.askForTokens(ctx, map[string]any{"model": m.ID, "prompt": text, "add_special_tokens": addBOS})
	}
	return m.askForTokens(ctx, map[string]any{"model": m.ID, "content": text, "add_special": addBOS})
}

func (m *Model) askForTokens(ctx context.Context, request any) ([]uint32, error) {
	var reply struct{ Tokens []uint32 }
	if err := m.engine.client.Post(ctx, "/tokenize", request, &reply); err != nil {
		return nil, err
	}
	if len(reply.Tokens) == 0 { // A server that expects other field names answers so.
		return nil, errNoTokens()
	}
	return reply.Tokens, nil
}

func errNoTokens() error {
	return &engine.Error{Kind: engine.Failed, Reason: "the engine gave no tokens for a prompt"}
}

// Token is the model's first choice for what comes next.
type Token struct {
	Text           string
	LogProbability float64
}

// NextToken continues plain text greedily by one token, with no chat template.
func (m *Model) NextToken(ctx context.Context, text string) (Token, error) {
	request := struct {
		Model       string  `json:"model"`
		Prompt      string  `json:"prompt"`
		MaxTokens   int     `json:"max_tokens"`
		Temperature float64 `json:"temperature"`
		Logprobs    int     `json:"logprobs"`
		// llama.cpp must compute the prompt afresh for this to test it.
		CachePrompt bool `json:"cache_prompt"`
	}{Model: m.ID, Prompt: text, MaxTokens: 1, Logprobs: 1}
	var reply struct {
		Choices []struct {
			Text     string         `json:"text"`
			Logprobs openAILogprobs `json:"logprobs"`
		} `json:"choices"`
	}
	if err := m.engine.client.Post(ctx, "/v1/completions", request, &reply); err != nil {
		return Token{}, err
	}
	if len(reply.Choices) == 0 {
		return Token{}, errNoTokens()
	}
	choice := reply.Choices[0]
	token := Token{Text: choice.Text}
	if logprobs := choice.Logprobs.list(); len(logprobs) > 0 {
		token.LogProbability = logprobs[0].Logprob
	}
	return token, nil
}
