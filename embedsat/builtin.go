package embedsat

import (
	"context"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/embedder"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// builtinEngine runs the model in this process.
type builtinEngine struct {
	tokenizer *tokenizer.Tokenizer
	embedder  *embedder.Embedder
}

func (c Config) builtinBackend(ctx context.Context, store model.Store, source model.Source) (backend, error) {
	tok, err := tokenizer.Load(source.Dir)
	if err != nil {
		return backend{}, err
	}
	var probes [][]int32
	for _, text := range space.Probes() {
		probes = append(probes, tok.Encode(text))
	}
	e, err := embedder.Open(ctx, embedder.Config{
		Dir: source.Dir, Store: store, Logger: c.Log,
		Layer: c.Layer, Lead: tok.Encode(c.settings().Lead), PoolLast: c.Pooling == space.Last,
		Probes: probes, Agree: func(float, quantised [][]float32) error { return space.Compare(asVectors(float), asVectors(quantised)) },
	})
	if err != nil {
		return backend{}, err
	}
	info := e.Info()
	conn := connection{
		vectorEngine: builtinEngine{tok, e}, inProcess: true,
		model: source.ID, dim: info.Dim, layer: info.Layer, vocab: info.Vocab, maxTokens: info.MaxTokens,
	}
	return backend{
		connect: func(context.Context) (connection, error) { return conn, nil },
		close:   func() { _ = e.Close() }, // it only reads its files
	}, nil
}

func asVectors(raw [][]float32) []space.Vector {
	vectors := make([]space.Vector, len(raw))
	for i, v := range raw {
		vectors[i] = v
	}
	return vectors
}

func (b builtinEngine) Tokenize(_ context.Context, text string) ([]int32, error) {
	return b.tokenizer.Encode(text), nil
}

// Embed leaves a failed input without a vector, which the session reports for that item alone.
func (b builtinEngine) Embed(ctx context.Context, inputs [][]int32) ([][]float32, error) {
	results, err := b.embedder.Embed(ctx, inputs)
	vectors := make([][]float32, len(results))
	for i, result := range results {
		vectors[i] = result.Vector
	}
	return vectors, err
}

func (builtinEngine) Check(context.Context) error { return nil }
