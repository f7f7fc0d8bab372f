package main

import (
	"strings"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/embedsat/space"
)

type satelliteFlags struct {
	Engine        string `help:"What runs the model: builtin (the default), or llama.cpp for a GPU or a GGUF." placeholder:"ENGINE"`
	FatStationURL string `help:"A SkyMesh fat-station to use as the engine." placeholder:"URL"`

	Space spaceFlags `embed:""`
}

// spaceFlags name a vector space, but for its model.
type spaceFlags struct {
	Pooling space.Pooling `help:"How the tokens' states become one vector: mean (the default) or last. An embedding model has its own." placeholder:"POOLING"`
	Layer   int           `help:"Stop after this many layers. An early one is faster, and better for single words." placeholder:"N"`
	Lead    *string       `help:"Text that runs before every input and is left out of its vector (default: \\n)." placeholder:"TEXT"`
	Raw     bool          `help:"Do not scale vectors to length 1."`
}

// lead reads the escapes in --lead, since a line feed is hard to type. It is nil for the default.
func (f spaceFlags) lead() *string {
	if f.Lead == nil {
		return nil
	}
	return new(strings.NewReplacer(`\n`, "\n", `\t`, "\t", `\\`, `\`).Replace(*f.Lead))
}

// want is what the flags state about a space.
func (f spaceFlags) want() space.Want {
	want := space.Want{Pooling: f.Pooling, Lead: f.lead()}
	if f.Layer != 0 {
		want.Layer = &f.Layer
	}
	if f.Raw {
		want.Raw = &f.Raw
	}
	return want
}

func (f spaceFlags) validate() error {
	return f.want().WithDefaults().Apply(space.Settings{Dim: 1}).Validate()
}

func (f satelliteFlags) config(console *console, engine engineFlags) embedsat.Config {
	return embedsat.Config{
		Model: engine.Model, MoreModels: engine.Models[min(1, len(engine.Models)):],
		Engine: f.Engine, EngineURL: engine.EngineURL, FatStationURL: f.FatStationURL, EngineKey: engine.EngineKey,
		Pooling: f.Space.Pooling, Layer: f.Space.Layer, Lead: f.Space.lead(), Raw: f.Space.Raw,
		Slots: engine.Slots, Progress: console.err, Log: console.log,
	}
}

// provide makes the node a Satellite that serves runHiddenEmbed and rerank.
func (f satelliteFlags) provide(a *assembly, engine engineFlags) (err error) {
	a.satellite, err = embedsat.New(f.config(a.console, engine))
	a.config.Service = a.satellite
	return err
}
