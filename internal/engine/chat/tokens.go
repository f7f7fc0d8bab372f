package chat

import (
	"context"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// Prompt is a conversation as the model sees it.
type Prompt struct {
	// Text is empty for an engine that does not show it.
	Text   string
	Tokens []uint32
}

// CanTokenize reports whether the engine offers [Engine.Prompt], [Engine.Tokenize] and [Engine.NextToken].
func (k Kind) CanTokenize() bool { return k == LlamaCPP || k == VLLM }

// Prompt applies the model's chat template to the messages and tokenizes the result. It takes no slot.
func (e *Engine) Prompt(ctx context.Context, messages []Message) (Prompt, error) {
	request := struct {
		Model    string    `json:"model"`
		Messages []Message `json:"messages"`
	}{e.modelID, messages}
	if e.Kind == VLLM {
		tokens, err := e.tokenizeOnVLLM(ctx, request)
		return Prompt{Tokens: tokens}, err
	}
	var templated struct {
		Prompt string `json:"prompt"`
	}
	if err := e.client.Post(ctx, "/apply-template", request, &templated); err != nil {
		return Prompt{}, err
	}
	if templated.Prompt == "" {
		return Prompt{}, errNoTokens()
	}
	tokens, err := e.Tokenize(ctx, templated.Prompt)
	return Prompt{templated.Prompt, tokens}, err
}

// Tokenize returns the ids of a text, with no BOS or EOS added.
func (e *Engine) Tokenize(ctx context.Context, text string) ([]uint32, error) {
	if e.Kind != VLLM {
		return e.client.Tokenize(ctx, text)
	}
	return e.tokenizeOnVLLM(ctx, struct {
		Model      string `json:"model"`
		Prompt     string `json:"prompt"`
		AddSpecial bool   `json:"add_special_tokens"`
	}{Model: e.modelID, Prompt: text})
}

func (e *Engine) tokenizeOnVLLM(ctx context.Context, request any) ([]uint32, error) {
	var reply struct {
		Tokens []uint32 `json:"tokens"`
	}
	if err := e.client.Post(ctx, "/tokenize", request, &reply); err != nil {
		return nil, err
	}
	if len(reply.Tokens) == 0 {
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
func (e *Engine) NextToken(ctx context.Context, text string) (Token, error) {
	request := struct {
		Model       string  `json:"model"`
		Prompt      string  `json:"prompt"`
		MaxTokens   int     `json:"max_tokens"`
		Temperature float64 `json:"temperature"`
		Logprobs    int     `json:"logprobs"`
		// llama.cpp must compute the prompt afresh for this to test it.
		CachePrompt bool `json:"cache_prompt"`
	}{Model: e.modelID, Prompt: text, MaxTokens: 1, Logprobs: 1}
	var reply struct {
		Choices []struct {
			Text     string `json:"text"`
			Logprobs struct {
				VLLM     []float64 `json:"token_logprobs"`
				LlamaCPP []struct {
					Logprob float64 `json:"logprob"`
				} `json:"content"`
			} `json:"logprobs"`
		} `json:"choices"`
	}
	if err := e.client.Post(ctx, "/v1/completions", request, &reply); err != nil {
		return Token{}, err
	}
	if len(reply.Choices) == 0 {
		return Token{}, errNoTokens()
	}
	choice := reply.Choices[0]
	token := Token{Text: choice.Text}
	if logprobs := choice.Logprobs; len(logprobs.VLLM) > 0 {
		token.LogProbability = logprobs.VLLM[0]
	} else if len(logprobs.LlamaCPP) > 0 {
		token.LogProbability = logprobs.LlamaCPP[0].Logprob
	}
	return token, nil
}
