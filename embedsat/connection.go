package embedsat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/engine/embedding"
)

// No token of the supported models is longer, so a longer text is refused without tokenizing it.
const maxTokenBytes = 128

// tokenEngine turns text into tokens, and tokens into pooled hidden states. It is safe for concurrent use.
type tokenEngine interface {
	// Tokenize adds no special tokens.
	Tokenize(ctx context.Context, text string) ([]int32, error)
	// Embed returns one unscaled vector for each input.
	Embed(ctx context.Context, inputs [][]int32) ([][]float32, error)
	// Check returns an error if an idle engine has gone.
	Check(ctx context.Context) error
}

// connection is an engine that is up, and what it runs.
type connection struct {
	// An engine takes tokens, or else only text. One of these two is set.
	byTokens tokenEngine
	byText   *embedding.OpenAI

	model string
	// recipe is nil for a language model.
	recipe *recipe
	dim    int
	layer  int // 0 for the whole model
	vocab  int // 0 if unknown
	// maxTokens is the longest item, in all its windows. It is 0 if unknown.
	maxTokens int
	// foreign is true if someone else may restart the engine with another model.
	foreign bool
	// inProcess is true for the built-in engine, which takes a call whole and shares its time among calls itself.
	inProcess bool
}

// input is what the engine makes one vector of: an item, or one window of a long item.
type input struct {
	tokens []int32
	// text and truncate are for an engine that takes only text.
	text     string
	truncate bool

	computed bool
	result   wire.Result
}

// size is the input's number of tokens, or a guess at it.
func (in *input) size() int { return len(in.tokens) + (len(in.text)+3)/4 }

func (c connection) check(ctx context.Context) error {
	if c.byText != nil {
		return c.byText.Check(ctx)
	}
	return c.byTokens.Check(ctx)
}

// inputs returns the engine's work for an item, or why the item is refused.
func (c connection) inputs(ctx context.Context, item wire.Item) ([]*input, error) {
	if err := cmp.Or(item.Err, item.Check()); err != nil {
		return nil, err
	}
	if c.byText != nil {
		if item.Text == "" {
			return nil, errors.New("this Satellite's engine takes text, not token ids")
		}
		return []*input{{text: item.Text, truncate: item.Truncate}}, nil
	}
	tokens, err := c.tokens(ctx, item)
	if err != nil {
		return nil, err
	}
	if c.recipe == nil {
		if len(tokens) == 0 {
			return nil, errors.New("the text has no tokens in this model")
		}
		return []*input{{tokens: tokens}}, nil
	}
	var inputs []*input
	for _, sequence := range c.recipe.sequences(tokens, item.Truncate) {
		inputs = append(inputs, &input{tokens: sequence})
	}
	return inputs, nil
}

func (c connection) tokens(ctx context.Context, item wire.Item) (tokens []int32, err error) {
	if limit := c.maxTokens * maxTokenBytes; len(item.Text) > limit {
		if !item.Truncate {
			return nil, fmt.Errorf("the text has %d bytes, and this Satellite takes at most %d tokens: split it", len(item.Text), c.maxTokens)
		}
		item.Text = strings.ToValidUTF8(item.Text[:limit], "")
	}
	tokens = item.Tokens
	if item.Text != "" {
		tokens, err = c.byTokens.Tokenize(ctx, item.Text)
		if err != nil {
			return nil, err
		}
	}
	if len(tokens) > c.maxTokens {
		if !item.Truncate {
			return nil, fmt.Errorf("the input has %d tokens, and this Satellite takes at most %d: split it", len(tokens), c.maxTokens)
		}
		tokens = tokens[:c.maxTokens]
	}
	for _, id := range tokens {
		if id < 0 || c.vocab > 0 && int(id) >= c.vocab {
			return nil, fmt.Errorf("token id %d is outside the model's %d", id, c.vocab)
		}
	}
	return tokens, nil
}

// compute gives each input its result, in one call to the engine.
func (c connection) compute(ctx context.Context, inputs []*input) error {
	if c.byText != nil {
		return c.computeTexts(ctx, inputs)
	}
	tokens := make([][]int32, len(inputs))
	for i, in := range inputs {
		tokens[i] = in.tokens
	}
	vectors, err := c.byTokens.Embed(ctx, tokens)
	if err != nil {
		return err
	}
	for i, in := range inputs {
		in.computed, in.result = true, wire.Result{Vector: vectors[i], Tokens: len(in.tokens)}
	}
	return nil
}

func (c connection) computeTexts(ctx context.Context, inputs []*input) error {
	texts := make([]*embedding.Text, len(inputs))
	for i, in := range inputs {
		texts[i] = &embedding.Text{Text: in.text, Truncate: in.truncate, Tokens: in.result.Tokens}
	}
	if err := c.byText.Embed(ctx, texts); err != nil {
		return err
	}
	for i, text := range texts {
		inputs[i].computed, inputs[i].result = true, wire.Result{Vector: text.Vector, Tokens: text.Tokens, Err: text.Err}
	}
	return nil
}
