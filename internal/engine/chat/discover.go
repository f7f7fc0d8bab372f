package chat

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const (
	defaultFirstTokenTimeout = 10 * time.Minute
	defaultIdleTimeout       = 2 * time.Minute
)

// Kind is the software behind an engine URL.
type Kind string

// The engines that are told apart. Any other is Generic, and needs only /v1/models and /v1/chat/completions.
const (
	LlamaCPP Kind = "llama.cpp"
	Ollama   Kind = "Ollama"
	VLLM     Kind = "vLLM"
	Generic  Kind = "OpenAI-compatible"
)

// Config holds the operator's choices. The zero value suits an engine with one model.
type Config struct {
	// Model picks one of the engine's models. For llama.cpp, which has one, it only names it.
	Model string
	// ContextTokens is the context to ask Ollama for, and to assume for an engine that does not tell its own.
	ContextTokens int
	// FirstTokenTimeout limits the wait for an answer to begin, and IdleTimeout each later silence.
	FirstTokenTimeout, IdleTimeout time.Duration
}

// Info is what is known of an engine. A number that the engine does not tell is 0.
type Info struct {
	Kind Kind
	// Model is the name to show to others.
	Model         string
	ContextTokens int
	Slots         int
	Parameters    int64
	// Identity changes when the engine's model, template or build does, as far as the engine lets that be seen.
	Identity [sha256.Size]byte
}

// Engine is one chat model on one engine. It is safe for concurrent use.
type Engine struct {
	Info
	client *engine.Client
	config Config
	// modelID is the engine's own name for the model.
	modelID string
}

// Discover finds out which engine the client reaches and what it serves. It generates nothing, so it is also a cheap health check.
func Discover(ctx context.Context, client *engine.Client, config Config) (*Engine, error) {
	config.FirstTokenTimeout = cmp.Or(config.FirstTokenTimeout, defaultFirstTokenTimeout)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, defaultIdleTimeout)
	models, err := client.Models(ctx)
	if err != nil {
		return nil, err
	}
	e := &Engine{client: client, config: config}
	if len(models) == 1 && models[0].Owner == "llamacpp" {
		if err := e.describeLlamaCPP(ctx, models[0]); err != nil {
			return nil, err
		}
		if e.Kind == LlamaCPP {
			return e, nil
		}
	}
	model, err := chooseModel(models, config.Model)
	if err != nil {
		return nil, err
	}
	e.modelID = model.ID
	e.Info = Info{
		Kind:          Generic,
		Model:         cmp.Or(config.Model, publicName(model.ID)),
		ContextTokens: cmp.Or(model.ContextTokens, config.ContextTokens),
		Identity:      identity(model.ID, model.Owner),
	}
	switch model.Owner {
	case "vllm":
		e.Kind = VLLM
	case "llamacpp": // Its router, or behind a proxy.
	default:
		if err := e.describeOllama(ctx); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (e *Engine) describeLlamaCPP(ctx context.Context, model engine.Model) error {
	props, err := e.client.Props(ctx)
	if engine.KindOf(err) == engine.NotFound || err == nil && props.Slots == 0 {
		return nil
	} else if err != nil {
		return err
	}
	e.modelID = model.ID
	e.Info = Info{
		Kind:          LlamaCPP,
		Model:         cmp.Or(e.config.Model, publicName(model.ID)),
		ContextTokens: props.Defaults.ContextTokens,
		Slots:         props.Slots,
		Parameters:    model.Meta.Parameters,
		Identity:      identity(model.ID, fmt.Sprint(model.Meta), props.ModelPath, props.Build, props.Template),
	}
	return nil
}

// ErrModelChoice means that the operator has to name another model, or to name one at all.
var ErrModelChoice = errors.New("choose the engine's model with --model-id")

func chooseModel(models []engine.Model, wanted string) (engine.Model, error) {
	if len(models) == 0 {
		return engine.Model{}, &engine.Error{Kind: engine.Unavailable, Reason: "the engine lists no model; load or pull one"}
	}
	if wanted == "" && len(models) == 1 {
		return models[0], nil
	}
	if i := slices.IndexFunc(models, func(m engine.Model) bool { return m.ID == wanted || m.ID == wanted+":latest" }); i >= 0 {
		return models[i], nil
	}
	var names []string
	for _, model := range models[:min(len(models), 20)] {
		names = append(names, model.ID)
	}
	return engine.Model{}, fmt.Errorf("%w: it has %q", ErrModelChoice, names)
}

// publicName keeps the operator's folders out of a model's name: engines name a local model by its path.
func publicName(id string) string {
	id = strings.ReplaceAll(id, `\`, "/")
	if strings.HasSuffix(id, ".gguf") || strings.HasPrefix(id, "/") {
		return strings.TrimSuffix(path.Base(id), ".gguf")
	}
	return id
}

func identity(parts ...string) [sha256.Size]byte {
	return sha256.Sum256([]byte(strings.Join(parts, "\x00")))
}
