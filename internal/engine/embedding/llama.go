// Package embedding gets pooled hidden states from engines outside this process: llama-server,
// and SkyMesh's fat-station.
package embedding

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

const (
	// ownBatch is the longest input of a llama-server that we start. Room for 4,096 tokens would cost 2 GB.
	ownBatch = 512
	// A batch takes minutes on the slowest boxes; anything else is quick.
	batchTimeout = 5 * time.Minute
	askTimeout   = 30 * time.Second
)

// LlamaOptions describes the vectors wanted from a llama-server.
type LlamaOptions struct {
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
	if options.Lead != "" {
		if l.lead, err = l.Tokenize(ctx, options.Lead); err != nil {
			return nil, err
		}
	}
	// llama-server keeps one place of the context for a token that it might generate.
	if l.MaxTokens = contextTokens - 1 - len(l.lead); options.Own {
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
	if err != nil && engine.KindOf(err) != engine.NotFound {
		return 0, err
	}
	models, err := l.client.Models(ctx)
	if err != nil && engine.KindOf(err) != engine.NotFound {
		return 0, err
	}
	if props.Defaults.ContextTokens == 0 || len(models) != 1 || models[0].Meta.Width == 0 || models[0].Meta.Vocabulary == 0 {
		return 0, l.misconfigured("it is not a llama-server with one model, and no other engine is supported for embedding")
	}
	l.Model = models[0]
	return props.Defaults.ContextTokens, nil
}

// Check returns an error if the server is gone, or now runs another model.
func (l *Llama) Check(ctx context.Context) error {
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	models, err := l.client.Models(ctx)
	if err == nil && !slices.Equal(models, []engine.Model{l.Model}) {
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
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	ids, err := l.client.Tokenize(ctx, text)
	tokens := make([]int32, len(ids))
	for i, id := range ids {
		tokens[i] = int32(id)
	}
	return tokens, err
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
	request := struct {
		Input     [][]int32 `json:"input"`
		Encoding  string    `json:"encoding_format"`
		Normalize int       `json:"embd_normalize"`
	}{inputs, "base64", -1}
	var reply struct {
		Data []struct {
			Index     int    `json:"index"`
			Embedding []byte `json:"embedding"`
		} `json:"data"`
	}
	ctx, cancel := within(ctx, batchTimeout)
	defer cancel()
	if err := l.client.Post(ctx, "/v1/embeddings", request, &reply); err != nil {
		return nil, err
	}
	garbled := &engine.Error{Kind: engine.Failed, Reason: "the engine's reply does not hold one vector for each input"}
	if len(reply.Data) != len(inputs) {
		return nil, garbled
	}
	vectors := make([][]float32, len(inputs))
	for _, item := range reply.Data {
		if item.Index < 0 || item.Index >= len(vectors) || vectors[item.Index] != nil || len(item.Embedding) != 4*l.Model.Meta.Width {
			return nil, garbled
		}
		vectors[item.Index] = make([]float32, l.Model.Meta.Width)
		_, _ = binary.Decode(item.Embedding, binary.LittleEndian, vectors[item.Index]) // The length has been checked.
	}
	return vectors, nil
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, &engine.Error{Kind: engine.Timeout, Reason: fmt.Sprintf("the engine gave no answer in %s", limit)})
}
