// Package star serves FHS chat missions from a language model.
//
// A [Star] is a [mission.ChatService]. Give it the URL of a running llama.cpp, Ollama, vLLM or other
// OpenAI-compatible engine, or a GGUF file for which it runs llama-server itself, and hand it to a node:
//
//	service, err := star.New(star.Config{EngineURL: "http://127.0.0.1:8080"})
//
// It learns the model, context and slots from the engine, declares only what it has seen the engine do,
// and stops being ready for as long as the engine is down.
package star

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
)

const (
	defaultSlots         = 2
	defaultContextTokens = 4096
	// llama-server would otherwise keep up to 8 GiB of old prompts in memory.
	promptCacheMiB = 256
	// llama-server drops a cancelled prompt, and serves its other slots, only between batches.
	// It computes 512 tokens at a time anyway, so its default of 2,048 only makes them wait.
	batchTokens = 512
)

// Config describes a Star. It needs either EngineURL or ModelFile.
type Config struct {
	// EngineURL is an engine that is already running, with or without /v1, and EngineKey its API key, if any.
	EngineURL, EngineKey string
	// ModelFile is a GGUF file for which the Star runs llama-server, from PATH, with EngineArgs as further flags.
	ModelFile  string
	EngineArgs []string
	// ModelID picks one of the engine's models. For llama.cpp, which has only one, it is the name to advertise.
	ModelID string
	// Slots is how many answers are generated at once. The default is what llama.cpp reports, or else 2.
	Slots int
	// ContextTokens is the context of each slot of an engine that the Star runs (default 4096), the context
	// to ask Ollama for, and the one to advertise for an engine that does not tell its own.
	ContextTokens int
	// MaxOutputTokens caps every answer. By default only the context does.
	MaxOutputTokens int
	// FirstTokenTimeout (default 10 minutes) limits the wait for an answer to begin,
	// and IdleTimeout (default 2 minutes) each later silence of the engine.
	FirstTokenTimeout, IdleTimeout time.Duration
	// Cache, if set, is asked before the engine and is given the answers that pass the gate.
	Cache Cache
	// Log may be nil. It is never given a prompt or an answer.
	Log *slog.Logger
}

func (c Config) validate() error {
	switch {
	case c.EngineURL == "" && c.ModelFile == "":
		return errors.New("a Star needs an engine: give --engine-url for one that is running, or --model to run one")
	case c.EngineURL != "" && c.ModelFile != "":
		return errors.New("give either --engine-url or --model, not both; --model-id picks one of a running engine's models")
	case c.EngineURL != "" && len(c.EngineArgs) > 0:
		return errors.New("--chat-template and --llama-flags apply only to an engine that the Star runs itself, with --model")
	case c.Slots < 0 || c.ContextTokens < 0 || c.MaxOutputTokens < 0 || c.FirstTokenTimeout < 0 || c.IdleTimeout < 0:
		return errors.New("slots, token counts and timeouts cannot be negative; leave them out for the defaults")
	}
	return nil
}

// Star answers chat missions while [Star.Run] is running.
type Star struct {
	config Config
	log    *slog.Logger
	client *engine.Client
	server *engine.Server // Nil for an engine that someone else runs.

	// current is nil while the engine is down.
	current atomic.Pointer[backend]
	// recheck asks for a look at the engine before the next one is due.
	recheck chan struct{}
	flights flightTable
	stores  sync.WaitGroup
}

var _ mission.ChatService = (*Star)(nil)

// New checks the config. It neither starts nor contacts the engine.
func New(config Config) (*Star, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	s := &Star{config: config, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)), recheck: make(chan struct{}, 1)}
	var err error
	if config.EngineURL != "" {
		s.client, err = engine.NewClient(config.EngineURL, config.EngineKey)
	} else if s.server, err = engine.NewServer(config.serverConfig()); err == nil {
		s.client = s.server.Client()
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c Config) serverConfig() engine.ServerConfig {
	slots := cmp.Or(c.Slots, defaultSlots)
	args := []string{
		// Each slot gets a context of its own: in a shared one, long chats make each other fail.
		"--parallel", strconv.Itoa(slots), "--ctx-size", strconv.Itoa(slots * cmp.Or(c.ContextTokens, defaultContextTokens)),
		"--jinja", "--no-webui", "--cache-ram", strconv.Itoa(promptCacheMiB), "--batch-size", strconv.Itoa(batchTokens),
	}
	return engine.ServerConfig{ModelFile: c.ModelFile, Args: append(args, c.EngineArgs...), Log: c.Log}
}

func (c Config) chatConfig() chat.Config {
	return chat.Config{Model: c.ModelID, ContextTokens: c.ContextTokens, FirstTokenTimeout: c.FirstTokenTimeout, IdleTimeout: c.IdleTimeout}
}

// Run runs or watches the engine until ctx ends, and reports what the Star can do whenever that changes.
// It fails only if its own engine cannot start, or the engine's model has to be chosen with ModelID.
func (s *Star) Run(ctx context.Context, report func(mission.Status)) error {
	defer s.client.Close()
	group, ctx := errgroup.WithContext(ctx)
	// The engine outlives ctx until the last answers are stored, since storing needs its tokenizer.
	engineCtx, stopEngine := context.WithCancel(context.WithoutCancel(ctx))
	if s.server != nil {
		group.Go(func() error { return s.server.Run(engineCtx) })
	}
	group.Go(func() error {
		defer stopEngine()
		defer s.stores.Wait()
		return (&watcher{star: s, report: report}).run(ctx)
	})
	return group.Wait()
}
