package embedsat

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/proto"
)

// The engines that can run a Satellite's model.
const (
	Builtin  = "builtin"
	LlamaCpp = "llama.cpp"
)

const (
	// Calls share batches, so a slot costs little.
	defaultSlots = 16
	maxLeadBytes = 256
)

// Config describes a Satellite. The zero value runs Qwen2.5-0.5B on the built-in engine, in the default space.
type Config struct {
	// Model is a GGUF or safetensors file, a folder or a hub repo.
	// With EngineURL or FatStationURL it names the model that runs there.
	Model string
	// MoreModels are served beside it, each under its own name.
	MoreModels []string
	// Engine is Builtin or LlamaCpp. The default is Builtin, unless the model is a GGUF.
	Engine string
	// EngineURL is an engine that is already running: llama-server, Ollama, or any with /v1/embeddings.
	EngineURL string
	// FatStationURL is a SkyMesh fat-station, whose vectors are taken as they come.
	FatStationURL string
	// EngineKey is sent to either URL as a bearer token.
	EngineKey string

	// Pooling, Layer and Lead are for language models. An embedding model runs by its own recipe.

	// Pooling defaults to the mean.
	Pooling space.Pooling
	// Layer stops the built-in engine after that many layers. Zero runs them all.
	Layer int
	// Lead runs before every input and is left out of the pooling. Nil means one line feed.
	Lead *string
	// Raw leaves vectors at their own length instead of 1.
	Raw bool

	// Slots is how many calls are served at once.
	Slots int
	// Progress gets the download's bar or lines. The default is silence.
	Progress io.Writer
	// Log is silent if nil.
	Log *slog.Logger
}

func (c Config) validate() error {
	station := c.FatStationURL != ""
	switch {
	case c.Engine != "" && c.Engine != Builtin && c.Engine != LlamaCpp:
		return fmt.Errorf("Config.Engine %q is unknown: use %s or %s", c.Engine, Builtin, LlamaCpp)
	case c.Pooling != "" && c.Pooling != space.Mean && c.Pooling != space.Last && c.Pooling != space.CLS:
		return fmt.Errorf("Config.Pooling %q is unknown: use mean or last", c.Pooling)
	case c.Layer < 0:
		return errors.New("Config.Layer must be 1 or more, or 0 for the whole model")
	case c.Slots < 0:
		return errors.New("Config.Slots must be 1 or more")
	case c.Lead != nil && (len(*c.Lead) > maxLeadBytes || proto.CheckText(*c.Lead) != nil):
		return fmt.Errorf("Config.Lead must be text of at most %d bytes", maxLeadBytes)
	case len(c.MoreModels) > 0 && (station || c.Model == "" || slices.Contains(c.MoreModels, "")):
		return errors.New("several models each need a name in Config.Model, and an engine that is not a fat-station")
	case station && (c.EngineURL != "" || c.Engine != ""):
		return errors.New("Config.FatStationURL is an engine of its own: drop Config.Engine and Config.EngineURL")
	case station && (c.Pooling != "" || c.Layer != 0 || c.Lead != nil && *c.Lead != ""):
		return errors.New("a fat-station's vectors are taken as they come: drop Config.Pooling, Config.Layer and Config.Lead")
	case c.EngineURL != "" && c.Engine == Builtin:
		return errors.New("Config.Engine builtin runs the model in this process: drop it, or drop Config.EngineURL")
	case c.Layer != 0 && (c.EngineURL != "" || c.Engine == LlamaCpp):
		return errLayerNeedsBuiltin
	}
	return nil
}

var errLayerNeedsBuiltin = errors.New("llama.cpp gives only the last layer: drop Config.Layer, or run a safetensors model with Config.Engine builtin")

// settings is the space that the config asks for. The engine adds the model, dimension and layer.
func (c Config) settings() space.Settings {
	if c.FatStationURL != "" {
		return space.Settings{Pooling: space.Unknown, Raw: true}
	}
	settings := space.Settings{Lead: space.DefaultLead, Pooling: cmp.Or(c.Pooling, space.Mean), Raw: c.Raw}
	if c.Lead != nil {
		settings.Lead = *c.Lead
	}
	return settings
}
