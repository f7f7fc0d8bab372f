package embedsat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/embedding"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
	"github.com/fhsnode/fhsnode/proto"
)

// stationTokens is our own limit, since a fat-station states none.
const stationTokens = 4096

// backend is a way to reach an engine, again and again.
type backend struct {
	// connect fails with the kind engine.Refused if only the operator can mend the fault.
	connect func(context.Context) (connection, error)
	// changes, if set, tells at once that the engine has stopped or started.
	changes <-chan struct{}
	// reranker is set instead of connect if the model is a cross-encoder.
	reranker *reranker
	close    func()
}

// openBackend gets the model and starts its engine, which can take minutes the first time.
func (c Config) openBackend(ctx context.Context, progress func(line string)) (backend, error) {
	if c.FatStationURL != "" || c.EngineURL != "" {
		return c.remoteBackend()
	}
	store, ref := model.Store{Progress: c.Progress}.Watching(progress), cmp.Or(c.Model, model.Default)
	if c.Engine == LlamaCpp {
		// Before the download, so that nobody waits for a model that cannot run.
		if _, err := engine.NewServer(engine.ServerConfig{}); err != nil {
			return backend{}, err
		}
		return c.llamaBackend(ctx, store, ref)
	}
	source, err := store.Resolve(ctx, ref)
	switch {
	case err != nil:
		return backend{}, err
	case source.Dir != "":
		return c.builtinBackend(ctx, store, source)
	case c.Engine == Builtin:
		return backend{}, errors.New("the built-in engine reads safetensors, not GGUF: give Config.Model such a folder or repo, or use Config.Engine llama.cpp")
	}
	return c.llamaBackend(ctx, store, ref)
}

// rerankerName is how the name of a reranker usually gives it away.
var rerankerName = regexp.MustCompile(`(?i)rerank|cross-encoder`)

// expectsReranker goes by the model's files, or by its name until those have been downloaded.
func (c Config) expectsReranker() bool {
	if c.FatStationURL != "" || c.EngineURL != "" || c.Engine == LlamaCpp || c.Model == "" {
		return false
	}
	kind := model.Store{}.KindOf(c.Model)
	return kind == model.CrossEncoder || kind == "" && rerankerName.MatchString(c.Model)
}

func (c Config) llamaOptions() embedding.LlamaOptions {
	return embedding.LlamaOptions{Lead: c.settings().Lead, Last: c.Pooling == space.Last}
}

func (c Config) llamaBackend(ctx context.Context, store model.Store, ref string) (_ backend, err error) {
	ctx, stop := context.WithCancel(ctx) // Until it ends, the store keeps the GGUF.
	defer func() {
		if err != nil {
			stop()
		}
	}()
	source, err := store.ResolveGGUF(ctx, ref)
	if err != nil {
		return backend{}, err
	}
	options := c.llamaOptions()
	options.Own = true
	options.Pooling, err = embedding.PoolingOfGGUF(source.GGUF)
	if err != nil {
		return backend{}, err
	}
	if c.Layer != 0 && options.Pooling == "" {
		return backend{}, errLayerNeedsBuiltin
	}
	var files model.Recipe
	if source.Dir != "" {
		files, err = model.ReadRecipe(source.Dir)
		if err != nil {
			return backend{}, err
		}
		options.Tokenizer, err = tokenizer.Load(source.Dir)
		if err != nil {
			return backend{}, err
		}
	}
	server, err := engine.NewServer(engine.ServerConfig{ModelFile: source.GGUF, Args: options.Args(), Log: c.Log})
	if err != nil {
		return backend{}, err
	}
	var running sync.WaitGroup
	running.Go(func() { _ = server.Run(ctx) }) // It fails only at the first start, which WaitStarted reports.
	b := backend{connect: func(ctx context.Context) (connection, error) {
		return connectLlama(ctx, server.Client(), options, source.ID, files)
	}, changes: server.Changes(), close: func() { stop(); running.Wait() }}
	if err := server.WaitStarted(ctx); err != nil {
		b.close()
		return backend{}, err
	}
	return b, nil
}

// connectLlama takes what a GGUF does not hold, such as a window shorter than the model's context, from files.
func connectLlama(ctx context.Context, client *engine.Client, options embedding.LlamaOptions, name string, files model.Recipe) (connection, error) {
	llama, err := embedding.ConnectLlama(ctx, client, options)
	if err != nil {
		return connection{}, err
	}
	conn := connection{
		byTokens: llama, model: cmp.Or(name, model.ID(llama.Model.ID)), foreign: !options.Own,
		dim: llama.Model.Meta.Width, vocab: llama.Model.Meta.Vocabulary, maxTokens: llama.MaxTokens,
	}
	if llama.Native {
		conn.maxTokens, conn.recipe = wire.MaxTokens, &recipe{
			pooling: cmp.Or(space.Pooling(options.Pooling), space.Unknown), prefix: llama.Prefix, suffix: llama.Suffix,
			window:      min(llama.MaxTokens, cmp.Or(files.Window, llama.MaxTokens)),
			queryPrompt: files.QueryPrompt, documentPrompt: files.DocumentPrompt,
		}
	}
	return conn, nil
}

// modelName is the name that callers know the model by. It is empty if only the engine can tell.
func (c Config) modelName() string {
	switch {
	case c.Model == "" && c.EngineURL != "":
		return ""
	case c.EngineURL != "" && strings.Contains(c.Model, ":"):
		return proto.ModelKey(c.Model) // Ollama's tags tell the sizes of a model apart.
	}
	return model.ID(cmp.Or(c.Model, model.Default))
}

// connectURL uses a llama-server with one model through its token ids, and any other engine through text.
func (c Config) connectURL(ctx context.Context, client *engine.Client) (connection, error) {
	conn, err := connectLlama(ctx, client, c.llamaOptions(), c.modelName(), model.Recipe{})
	if err == nil && len(c.MoreModels) > 0 {
		return connection{}, refused("the llama-server at Config.EngineURL runs one model, so give Config.Model at most once")
	}
	if !errors.Is(err, embedding.ErrNotLlama) {
		return conn, err
	}
	other, err := embedding.ConnectOpenAI(ctx, client, c.Model)
	if err != nil {
		return connection{}, err
	}
	c.Model = other.Model
	return connection{byText: other, model: c.modelName(), recipe: &recipe{pooling: space.Unknown}, dim: other.Dim, foreign: true}, nil
}

func (c Config) connectStation(ctx context.Context, client *engine.Client) (connection, error) {
	station, err := embedding.ConnectStation(ctx, client)
	if err != nil {
		return connection{}, err
	}
	return connection{byTokens: station, model: c.modelName(), dim: station.Dim, maxTokens: stationTokens, foreign: true}, nil
}

func (c Config) remoteBackend() (backend, error) {
	field, url, connect := "EngineURL", c.EngineURL, c.connectURL
	if url == "" {
		field, url, connect = "FatStationURL", c.FatStationURL, c.connectStation
	}
	client, err := engine.NewClient(url, c.EngineKey)
	if err != nil {
		return backend{}, fmt.Errorf("cannot use Config.%s: %w", field, err)
	}
	return backend{close: client.Close, connect: func(ctx context.Context) (connection, error) { return connect(ctx, client) }}, nil
}
