// Package embedding gets vectors from engines outside this process: llama-server, any engine with
// /v1/embeddings, and SkyMesh's fat-station.
package embedding

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// ownBatch is the longest input of a llama-server that we start. Room for 4,096 tokens would cost 2 GB.
const ownBatch = 512

// ErrNotLlama means that the engine is not a llama-server with one model.
var ErrNotLlama = errors.New("the engine is not a llama-server with one model")

// LlamaOptions describes the vectors wanted from a llama-server.
type LlamaOptions struct {
	// Pooling is an embedding model's own, if its GGUF is at hand. Lead and Last are for a language model.
	Pooling string
	// Lead runs before each input and is left out of the pooling.
	Lead string
	// Last pools by the last token instead of the mean.
	Last bool
	// Tokenizer, if set, is used instead of the server's.
	Tokenizer *tokenizer.Tokenizer
	// Own says that the server runs with Args. Any other is examined before use.
	Own bool
}

func (o LlamaOptions) pooling() string {
	if o.Pooling != "" {
		return o.Pooling
	}
	if o.Last {
		return "last"
	}
	return "mean"
}

// Args are the flags for a llama-server that gives these vectors.
func (o LlamaOptions) Args() []string {
	batch := strconv.Itoa(ownBatch)
	return []string{"--embeddings", "--pooling", o.pooling(), "-np", "64", "-kvu", "-c", "1024", "-b", batch, "-ub", batch, "--cache-ram", "0"}
}

// Llama is one run of a llama-server with one model. It is safe for concurrent use.
type Llama struct {
	Model engine.Model
	// MaxTokens is the longest input, the lead not counted. A server that we did not start
	// may refuse a shorter one, as [engine.TooLong].
	MaxTokens int
	// Native is true for an embedding model. It runs with no lead, and the caller puts Prefix and
	// Suffix, its special tokens, around each input.
	Native         bool
	Prefix, Suffix []int32

	client   *engine.Client
	options  LlamaOptions
	lead     []int32
	leadMean []float32
}

// ConnectLlama learns what the server runs, and makes sure that its vectors will be right.
// An error of the kind [engine.Refused] says how to start the server instead.
func ConnectLlama(ctx context.Context, client *engine.Client, options LlamaOptions) (*Llama, error) {
	l := &Llama{client: client, options: options}
	contextTokens, err := l.describe(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.findSpecialTokens(ctx); err != nil {
		return nil, err
	}
	if options.Lead != "" && !l.Native {
		l.lead, err = l.Tokenize(ctx, options.Lead)
		if err != nil {
			return nil, err
		}
	}
	// llama-server keeps one place of the context for a token that it might generate.
	l.MaxTokens = contextTokens - 1 - len(l.lead)
	if l.Native && len(l.Prefix) > 0 {
		l.MaxTokens = contextTokens // An encoder generates none.
	}
	if options.Own {
		l.MaxTokens = min(l.MaxTokens, ownBatch-len(l.lead))
	}
	if l.MaxTokens < examLength {
		return nil, l.misconfigured("its context leaves too little room after the lead")
	}
	if len(l.lead) > 0 && !options.Last {
		vectors, err := l.pooled(ctx, [][]int32{l.lead})
		if err != nil {
			return nil, l.explain(err)
		}
		l.leadMean = vectors[0]
	}
	if !options.Own {
		if err := l.examine(ctx); err != nil {
			return nil, l.explain(err)
		}
	}
	return l, nil
}

func (l *Llama) describe(ctx context.Context) (contextTokens int, err error) {
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	props, err := l.client.Props(ctx)
	if err != nil && !lacksRoute(err) {
		return 0, err
	}
	models, err := l.client.Models(ctx)
	if err != nil && !lacksRoute(err) {
		return 0, err
	}
	if props.Defaults.ContextTokens == 0 || len(models) != 1 || models[0].Meta.Width == 0 || models[0].Meta.Vocabulary == 0 {
		return 0, ErrNotLlama
	}
	l.Model = models[0]
	return props.Defaults.ContextTokens, nil
}

// Check returns an error if the server is gone, or now runs another model.
func (l *Llama) Check(ctx context.Context) error {
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	models, err := l.client.Models(ctx)
	if err == nil && (len(models) != 1 || models[0].ID != l.Model.ID || models[0].Meta != l.Model.Meta) {
		return &engine.Error{Kind: engine.Unavailable, Reason: "the engine's model has changed"}
	}
	return err
}

// Tokenize returns the tokens of a text that is not empty.
func (l *Llama) Tokenize(ctx context.Context, text string) ([]int32, error) {
	if l.options.Tokenizer != nil {
		return l.options.Tokenizer.Encode(text), nil
	}
	// llama.cpp skips the NFC step of Qwen's tokenizer, and tells only a model's name and size.
	const qwenTokens, qwenMostRows = 151643, 152064
	if rows := l.Model.Meta.Vocabulary; rows >= qwenTokens && rows <= qwenMostRows || strings.Contains(strings.ToLower(l.Model.ID), "qwen") {
		text = tokenizer.NFC(text)
	}
	return l.tokenizeOnServer(ctx, text, false)
}

func (l *Llama) tokenizeOnServer(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	request := struct {
		Content    string `json:"content"`
		AddSpecial bool   `json:"add_special"`
	}{text, addSpecial}
	var reply struct {
		Tokens []int32 `json:"tokens"`
	}
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	err := l.client.Post(ctx, "/tokenize", request, &reply)
	return reply.Tokens, err
}

// findSpecialTokens tells an embedding model from a language model, whose tokenizer adds nothing after a text.
func (l *Llama) findSpecialTokens(ctx context.Context) error {
	bare, err := l.tokenizeOnServer(ctx, "water", false)
	if err != nil {
		return err
	}
	wrapped, err := l.tokenizeOnServer(ctx, "water", true)
	if err != nil {
		return err
	}
	if len(bare) == 0 || !slices.Contains(wrapped, bare[0]) || len(wrapped) < slices.Index(wrapped, bare[0])+len(bare) {
		return l.misconfigured("its tokenizer drops text")
	}
	start := slices.Index(wrapped, bare[0])
	l.Prefix, l.Suffix = wrapped[:start], wrapped[start+len(bare):]
	l.Native = l.options.Pooling != "" || len(l.Suffix) > 0
	return nil
}

// Embed returns each input's pooled hidden state, not scaled. One input that is empty, too long
// or out of the vocabulary fails them all.
func (l *Llama) Embed(ctx context.Context, inputs [][]int32) ([][]float32, error) {
	led := make([][]int32, len(inputs))
	for i, input := range inputs {
		led[i] = slices.Concat(l.lead, input)
	}
	vectors, err := l.pooled(ctx, led)
	if err == nil && !l.options.Own {
		err = l.Check(ctx)
	}
	if err != nil {
		return nil, err
	}
	// The server's mean includes the lead, whose states do not depend on what follows.
	for i, vector := range vectors {
		all, lead := float64(len(led[i])), float64(len(l.lead))
		for j, leadValue := range l.leadMean {
			vector[j] = float32((all*float64(vector[j]) - lead*float64(leadValue)) / (all - lead))
		}
	}
	return vectors, nil
}

// pooled returns the server's own vectors.
func (l *Llama) pooled(ctx context.Context, inputs [][]int32) ([][]float32, error) {
	vectors, _, err := postEmbeddings(ctx, l.client, embeddingsRequest[[]int32]{Input: inputs, Normalize: -1}, l.Model.Meta.Width)
	return vectors, err
}
