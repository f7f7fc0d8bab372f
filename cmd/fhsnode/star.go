package main

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/star"
)

type starFlags struct {
	ModelID           string        `help:"Which of the engine's models to serve; for llama.cpp, the name to advertise." placeholder:"ID" env:"FHSNODE_MODEL_ID,MODEL_ID"`
	Context           int           `help:"Tokens of context for each mission, with --model (default: 4096) or on Ollama." placeholder:"N" env:"FHSNODE_CONTEXT,MODEL_CONTEXT_WINDOW"`
	MaxOutputTokens   int           `help:"Cut every answer off after this many tokens (default: only the context does)." placeholder:"N" env:"FHSNODE_MAX_OUTPUT_TOKENS,MAX_OUTPUT_TOKENS"`
	FirstTokenTimeout time.Duration `help:"How long the engine may take to begin an answer (default: 10m)." placeholder:"DURATION"`
	IdleTimeout       time.Duration `help:"How long it may then stay silent (default: 2m)." placeholder:"DURATION"`
	ChatTemplate      string        `help:"With --model, a Jinja chat template to use instead of the model's own." placeholder:"FILE" type:"path"`
	LlamaFlags        string        `help:"With --model, more flags for llama-server, as in --llama-flags='-ngl 99'." placeholder:"FLAGS"`
}

// provide makes the node a Star.
func (f starFlags) provide(ctx context.Context, a *assembly, engine engineFlags) error {
	config := f.config(engine)
	config.Log = a.console.log
	if a.cache != nil {
		config.Cache = a.cache
	}
	// Made before the model is fetched, so that a wrong flag or a missing llama-server costs no download.
	service, err := star.New(config)
	if err == nil && engine.Model != "" {
		var source model.Source
		if source, err = (model.Store{Progress: a.console.err}).ResolveGGUF(ctx, engine.Model); err != nil {
			return err
		}
		config.ModelFile, config.ModelID = source.GGUF, cmp.Or(f.ModelID, source.ID)
		service, err = star.New(config)
	}
	a.config.Service = service
	return err
}

// keepToOneCore leaves the others to the engine: no flood of gossip can take them, and a token wakes one thread, not two.
func keepToOneCore() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}

func (f starFlags) config(engine engineFlags) star.Config {
	config := star.Config{
		EngineURL: engine.EngineURL, EngineKey: engine.EngineKey, ModelFile: engine.Model, ModelID: f.ModelID,
		Slots: engine.Slots, ContextTokens: f.Context, MaxOutputTokens: f.MaxOutputTokens,
		FirstTokenTimeout: f.FirstTokenTimeout, IdleTimeout: f.IdleTimeout, EngineArgs: strings.Fields(f.LlamaFlags),
	}
	if f.ChatTemplate != "" {
		config.EngineArgs = append(config.EngineArgs, "--chat-template-file", f.ChatTemplate)
	}
	if engine.Model == "" {
		// Not an alias of --engine-url: a Satellite that shares the Star's environment must not take it.
		config.EngineURL = cmp.Or(config.EngineURL, os.Getenv("LLAMA_CPP_URL"))
	}
	return config
}
