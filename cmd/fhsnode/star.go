package main

import (
	"cmp"
	"context"
	"os"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/star"
)

type starFlags struct {
	ModelID string `help:"Which of the engine's models to serve; for llama.cpp, the name to advertise." placeholder:"ID" env:"FHSNODE_MODEL_ID,MODEL_ID"`
}

// provide makes the node a Star.
func (f starFlags) provide(ctx context.Context, a *assembly, engine engineFlags) (err error) {
	config := star.Config{EngineURL: engine.EngineURL, EngineKey: engine.EngineKey, ModelID: f.ModelID, Slots: engine.Slots, Logger: a.console.log}
	if engine.Model == "" {
		config.EngineURL = cmp.Or(config.EngineURL, os.Getenv("LLAMA_CPP_URL"))
	} else {
		source, err := model.Store{Progress: a.console.err}.ResolveGGUF(ctx, engine.Model)
		if err != nil {
			return err
		}
		config.ModelFile, config.ModelID = source.GGUF, cmp.Or(f.ModelID, source.ID)
	}
	if a.cache != nil {
		config.Cache = a.cache
	}
	a.config.Service, err = star.New(config)
	return err
}
