package chat

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const (
	defaultFirstTokenTimeout = 10 * time.Minute
	defaultIdleTimeout       = 2 * time.Minute
)

// notForChat is how a model's name gives it away on an engine that does not say what its models are for.
var notForChat = regexp.MustCompile(`(?i)embed|rerank|whisper`)

// Engine is a running engine, with what has been learnt of its models. It is safe for concurrent use.
type Engine struct {
	client *engine.Client
	config Config
	// known holds a *Model by its ID. It keeps what the engine tells only of a loaded model, and what is slow to ask for.
	known sync.Map
}

// NewEngine does not contact the engine.
func NewEngine(client *engine.Client, config Config) *Engine {
	config.FirstTokenTimeout = cmp.Or(config.FirstTokenTimeout, defaultFirstTokenTimeout)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, defaultIdleTimeout)
	return &Engine{client: client, config: config}
}

// discovery is one look at an engine.
type discovery struct {
	*Engine
	listed []engine.Model
}

// Models finds out which engine this is and lists its chat models, of which there is at least one.
// It loads no model and generates nothing, so it is also a cheap health check.
func (e *Engine) Models(ctx context.Context) ([]*Model, error) {
	listed, err := e.client.Models(ctx)
	if err != nil {
		return nil, err
	}
	var models []*Model
	if len(listed) > 0 {
		models, err = (&discovery{e, listed}).describe(ctx)
	}
	if err == nil && len(models) == 0 {
		err = &engine.Error{Kind: engine.Unavailable, Reason: "the engine lists no chat model; load or pull one"}
	}
	for _, m := range models {
		e.remember(m)
	}
	return models, err
}

func (e *Engine) remember(m *Model) { e.known.Store(m.ID, new(*m)) }

// Discover is [Engine.Models] for an engine that is asked only once.
func Discover(ctx context.Context, client *engine.Client, config Config) ([]*Model, error) {
	return NewEngine(client, config).Models(ctx)
}

// Rediscover returns the model as the engine has it now.
func (m *Model) Rediscover(ctx context.Context) (*Model, error) {
	models, err := m.engine.Models(ctx)
	if at := slices.IndexFunc(models, func(other *Model) bool { return other.ID == m.ID }); at >= 0 {
		return models[at], nil
	}
	return nil, cmp.Or(err, error(&engine.Error{Kind: engine.NotFound, Reason: "the engine no longer has the model"}))
}

func (d *discovery) describe(ctx context.Context) ([]*Model, error) {
	switch d.listed[0].Owner {
	case "llamacpp":
		return d.describeLlamaCPP(ctx)
	case "llama-swap":
		return d.describeLlamaSwap(ctx)
	case "vllm":
		return d.describeListed(VLLM), nil
	}
	models, err := d.describeOllama(ctx)
	if errors.Is(err, errOtherEngine) {
		models, err = d.describeLMStudio(ctx)
	}
	if errors.Is(err, errOtherEngine) {
		return d.describeListed(Generic), nil
	}
	return models, err
}

// describeListed is for an engine that tells nothing beyond its list of models.
func (d *discovery) describeListed(kind Kind) []*Model {
	var models []*Model
	for _, listed := range d.listed {
		if len(d.listed) == 1 || !notForChat.MatchString(listed.ID) {
			m, _ := d.model(kind, listed.ID, listed.Owner)
			// An unknown engine with several models may load each on demand.
			m.ContextTokens, m.Loaded = cmp.Or(listed.ContextTokens, m.ContextTokens), kind == VLLM || len(d.listed) == 1
			models = append(models, m)
		}
	}
	return models
}

// model returns a copy of the known model with this id and these traits, or else a new one.
func (d *discovery) model(kind Kind, id string, traits ...string) (m *Model, known bool) {
	fingerprint := identity(append(traits, string(kind), id)...)
	if earlier, ok := d.known.Load(id); ok && earlier.(*Model).Identity == fingerprint {
		return new(*earlier.(*Model)), true
	}
	info := Info{Kind: kind, ID: id, Identity: fingerprint, ContextTokens: d.config.ContextTokens}
	return &Model{Info: info, engine: d.Engine, events: new(atomic.Uint64)}, false
}

var errOtherEngine = errors.New("the engine is of another kind")

// ask reads a route that only one kind of engine has. It returns errOtherEngine for an answer that such an engine would not give.
func (d *discovery) ask(ctx context.Context, path string, reply any) error {
	err := d.client.Get(ctx, path, reply)
	failure, ok := errors.AsType[*engine.Error](err)
	if ok && (failure.Status != 0 && failure.Status < http.StatusInternalServerError || failure.Kind == engine.Failed || failure.Kind == engine.NotFound) {
		return errOtherEngine
	}
	return err
}

// Identifies reports whether the client reaches something that says which engine it is. Any web server might
// pass for a Generic one, and an fhsnode gateway passes for Ollama.
func Identifies(ctx context.Context, client *engine.Client) bool {
	listed, err := client.Models(ctx)
	if err != nil || len(listed) == 0 || listed[0].Owner == "fhs" {
		return false
	}
	if slices.Contains([]string{"llamacpp", "llama-swap", "vllm"}, listed[0].Owner) {
		return true
	}
	d := discovery{NewEngine(client, Config{}), listed}
	if _, err := d.ollamaVersion(ctx); err == nil {
		return true
	}
	_, err = d.describeLMStudio(ctx)
	return err == nil
}
