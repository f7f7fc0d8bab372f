// Package star serves FHS chat missions from the language models of one engine.
//
// A [Star] is a [mission.ChatService]. Give it the URL of a running llama.cpp, llama-swap, Ollama, LM Studio, vLLM
// or other OpenAI-compatible engine, or a GGUF file for which it runs llama-server itself, and hand it to a node:
//
//	service, err := star.New(star.Config{EngineURL: "http://127.0.0.1:8080"})
//
// It learns the models, their contexts and their slots from the engine, and stops being ready for as long as
// the engine is down.
package star

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/mission"
)

// Star answers chat missions while [Star.Run] is running.
type Star struct {
	config Config
	log    *slog.Logger
	// client is nil until Run has found or started the engine, unless the engine was named. Only Run uses it.
	client *engine.Client

	// current is nil while the engine is down.
	current atomic.Pointer[catalog]
	cache   atomic.Pointer[cacheSetting]
	// recheck asks for a look at the engine before the next one is due.
	recheck chan struct{}
	// failures counts the chats that the engine has failed since it last answered one.
	failures    atomic.Int64
	lastFailure atomic.Pointer[engine.Error]
	flights     flightTable
	stores      sync.WaitGroup
}

var _ mission.ChatService = (*Star)(nil)

// New checks the config. It neither starts nor contacts the engine.
func New(config Config) (*Star, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	s := &Star{config: config, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)), recheck: make(chan struct{}, 1)}
	s.cache.Store(&cacheSetting{config.Cache, config.CacheMembersOnly})
	var err error
	if config.EngineURL != "" {
		s.client, err = engine.NewClient(config.EngineURL, config.EngineKey)
	} else if config.ModelFile != "" {
		_, err = engine.NewServer(config.serverConfig()) // A missing llama-server must cost no download.
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// SetCache replaces Config.Cache and Config.CacheMembersOnly for later missions. A nil cache turns it off.
func (s *Star) SetCache(cache Cache, membersOnly bool) {
	s.cache.Store(&cacheSetting{cache, membersOnly})
	wake.Signal(s.recheck)
}

func (s *Star) hasCache() bool { return s.cache.Load().Cache != nil }

// Run finds, runs or watches the engine until ctx ends, and reports what the Star can do whenever that changes.
// It fails only if its own engine cannot start, or if the engine's models have to be chosen with ModelID.
func (s *Star) Run(ctx context.Context, report func(mission.Status)) error {
	w := newWatcher(s, report)
	if s.config.ModelFile != "" {
		return s.runOwnEngine(ctx, w)
	}
	if s.client == nil && !w.search(ctx) {
		return nil
	}
	return w.run(ctx, nil)
}

func (s *Star) runOwnEngine(ctx context.Context, w *watcher) error {
	config := s.config
	if config.Fetch != nil {
		var err error
		config.ModelFile, config.ProjectorFile, err = config.Fetch(ctx, w.reportLoading)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
	server, err := engine.NewServer(config.serverConfig())
	if err != nil {
		return err
	}
	s.client = server.Client()
	s.log.Info("loading the model")
	w.reportLoading("the engine is loading the model")

	group, ctx := errgroup.WithContext(ctx)
	// The engine outlives ctx until the last answers are stored, since storing needs its tokenizer.
	engineCtx, stopEngine := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return server.Run(engineCtx) })
	group.Go(func() error {
		defer stopEngine()
		if server.WaitStarted(ctx) != nil {
			return nil //nolint:nilerr // The server's own Run says why.
		}
		return w.run(ctx, server.Changes())
	})
	return group.Wait()
}
