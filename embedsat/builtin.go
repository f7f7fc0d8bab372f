package embedsat

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/embedder"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// builtinEngine runs the model in this process.
type builtinEngine struct {
	tokenizer *tokenizer.Tokenizer
	embedder  *embedder.Embedder
	log       *slog.Logger
	hasFailed atomic.Bool
}

func (c Config) builtinBackend(ctx context.Context, store model.Store, source model.Source) (backend, error) {
	files, err := model.ReadRecipe(source.Dir)
	if err != nil {
		return backend{}, err
	}
	tok, err := tokenizer.Load(source.Dir)
	if err != nil {
		return backend{}, err
	}
	config := embedder.Config{Dir: source.Dir, Store: store, Log: c.Log}
	if files.Kind != model.CrossEncoder {
		config.Agree = space.Compare
		for _, text := range space.Probes() {
			tokens := tok.Encode(text)
			if files.Kind == model.Encoder {
				tokens = tok.Wrap(tokens)
			}
			config.Probes = append(config.Probes, tokens)
		}
	}
	if files.Kind == model.Decoder {
		config.Layer, config.Lead, config.PoolLast = c.Layer, tok.Encode(c.settings().Lead), c.Pooling == space.Last
	}
	e, err := embedder.Open(ctx, config)
	if err != nil {
		return backend{}, err
	}
	b := backend{close: func() { _ = e.Close() }} // It only reads its files.
	info := e.Info()
	conn := connection{
		byTokens: &builtinEngine{tokenizer: tok, embedder: e, log: c.Log}, inProcess: true,
		model: source.ID, dim: info.Dim, layer: info.Layer, vocab: info.Vocab, maxTokens: info.MaxTokens,
	}
	window := min(cmp.Or(files.Window, info.MaxTokens), info.MaxTokens)
	switch files.Kind {
	case model.CrossEncoder:
		b.reranker = &reranker{model: source.ID, window: window, tokenizer: tok, embedder: e}
	case model.Encoder:
		prefix, suffix := tok.Specials()
		conn.maxTokens, conn.recipe = wire.MaxTokens, &recipe{
			pooling: space.Pooling(files.Pooling), prefix: prefix, suffix: suffix, window: window,
			queryPrompt: files.QueryPrompt, documentPrompt: files.DocumentPrompt,
		}
	}
	b.connect = func(ctx context.Context) (connection, error) { return conn, conn.check(ctx) }
	return b, nil
}

func (b *builtinEngine) Tokenize(_ context.Context, text string) ([]int32, error) {
	return b.tokenizer.Encode(text), nil
}

// Embed leaves a failed input without a vector, which the session reports for that item alone.
// The cause lies in the model's files and may name them, so only the log gets it.
func (b *builtinEngine) Embed(ctx context.Context, inputs [][]int32) ([][]float32, error) {
	results, err := b.embedder.Embed(ctx, inputs)
	vectors := make([][]float32, len(results))
	for i, result := range results {
		vectors[i] = result.Vector
		if result.Err != nil && !b.hasFailed.Swap(true) {
			b.log.Error("the model fails on an input: check its files, then restart", "cause", result.Err.Error())
		}
	}
	return vectors, err
}

// Check tells a model that fails on everything from one that has failed on some input.
func (b *builtinEngine) Check(ctx context.Context) error {
	if !b.hasFailed.Load() {
		return nil
	}
	vectors, err := b.Embed(ctx, [][]int32{{0}})
	if err == nil && vectors[0] == nil {
		return &engine.Error{Kind: engine.Unavailable, Reason: "the model's files cannot be read: check them, then restart"}
	}
	return err
}
