package embedsat

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/embedding"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// stationTokens is our own limit, since a fat-station states none.
const stationTokens = 4096

// vectorEngine turns text into tokens, and tokens into pooled hidden states. It is safe for concurrent use.
type vectorEngine interface {
	Tokenize(ctx context.Context, text string) ([]int32, error)
	// Embed returns one unscaled vector for each input.
	Embed(ctx context.Context, inputs [][]int32) ([][]float32, error)
	// Check returns an error if an idle engine has gone.
	Check(ctx context.Context) error
}

// connection is an engine that is up, and what it runs.
type connection struct {
	vectorEngine
	model     string
	dim       int
	layer     int // 0 for the whole model
	vocab     int // 0 if unknown
	maxTokens int
	// foreign is true if someone else may restart the engine with another model.
	foreign bool
	// inProcess is true for the built-in engine, which takes a call whole and shares its time among calls itself.
	inProcess bool
}

// backend is a way to reach an engine, again and again.
type backend struct {
	// connect fails with the kind engine.Refused if only the operator can mend the fault.
	connect func(context.Context) (connection, error)
	// changes, if set, tells at once that the engine has stopped or started.
	changes <-chan struct{}
	close   func()
}

// openBackend gets the model and starts its engine, which can take minutes the first time.
func (c Config) openBackend(ctx context.Context) (backend, error) {
	if c.FatStationURL != "" || c.EngineURL != "" {
		return c.remoteBackend()
	}
	store, ref := model.Store{Progress: c.Progress}, cmp.Or(c.Model, model.Default)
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
	case c.Layer != 0:
		return backend{}, errLayerNeedsBuiltin
	}
	return c.llamaBackend(ctx, store, ref)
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
	if source.Dir != "" {
		options.Tokenizer, err = tokenizer.Load(source.Dir)
		if err != nil {
			return backend{}, err
		}
	}
	server, err := engine.NewServer(engine.ServerConfig{ModelFile: source.GGUF, Args: options.Args(), Log: c.Log})
	if err != nil {
		return backend{}, err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = server.Run(ctx) // It fails only at the first start, which WaitStarted reports.
	}()
	b := backend{connect: connectLlama(server.Client(), options, source.ID), changes: server.Changes(), close: func() { stop(); <-stopped }}
	if err := server.WaitStarted(ctx); err != nil {
		b.close()
		return backend{}, err
	}
	return b, nil
}

func connectLlama(client *engine.Client, options embedding.LlamaOptions, name string) func(context.Context) (connection, error) {
	return func(ctx context.Context) (connection, error) {
		llama, err := embedding.ConnectLlama(ctx, client, options)
		if err != nil {
			return connection{}, err
		}
		return connection{
			vectorEngine: llama, model: cmp.Or(name, model.ID(llama.Model.ID)), foreign: !options.Own,
			dim: llama.Model.Meta.Width, vocab: llama.Model.Meta.Vocabulary, maxTokens: llama.MaxTokens,
		}, nil
	}
}

func (c Config) remoteBackend() (backend, error) {
	var name string
	if c.Model != "" {
		name = model.ID(c.Model)
	}
	if c.EngineURL != "" {
		client, err := engine.NewClient(c.EngineURL, c.EngineKey)
		if err != nil {
			return backend{}, fmt.Errorf("Config.EngineURL: %w", err)
		}
		return backend{connect: connectLlama(client, c.llamaOptions(), name), close: client.Close}, nil
	}
	client, err := engine.NewClient(c.FatStationURL, c.EngineKey)
	if err != nil {
		return backend{}, fmt.Errorf("Config.FatStationURL: %w", err)
	}
	return backend{close: client.Close, connect: func(ctx context.Context) (connection, error) {
		station, err := embedding.ConnectStation(ctx, client)
		if err != nil {
			return connection{}, err
		}
		return connection{vectorEngine: station, model: cmp.Or(name, space.DefaultModel), dim: station.Dim, maxTokens: stationTokens, foreign: true}, nil
	}}, nil
}
