package star

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
)

// searchTimeout bounds what a port costs whose program takes connections and never answers.
const searchTimeout = 3 * time.Second

// search waits for an engine at one of Config.SearchURLs, and makes it the Star's for good. It reports false if ctx ends first.
func (w *watcher) search(ctx context.Context) bool {
	s := w.star
	pauses := backoff.Backoff{Min: time.Second, Max: checkWhileUp}
	for told := false; ; told = true {
		for _, url := range s.config.SearchURLs {
			client, kind := s.config.engineAt(ctx, url)
			if client != nil {
				s.log.Info("found an engine; Config.EngineURL chooses another", "engine", kind, "address", url)
				s.client = client
				return true
			}
		}
		if !told {
			const problem = "no engine with a model to serve was found on this machine"
			s.log.Warn("waiting for the engine: "+problem+"; start llama.cpp or Ollama, or give Config.EngineURL or Config.ModelFile",
				"tried", strings.Join(s.config.SearchURLs, " "))
			w.report(mission.Status{Problem: problem})
		}
		if !pauses.Wait(ctx) {
			return false
		}
	}
}

// engineAt returns nil unless an engine with the wanted models is at url. The key goes only to what has said that it is an engine.
func (c Config) engineAt(ctx context.Context, url string) (*engine.Client, chat.Kind) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	anonymous, err := engine.NewClient(url, "")
	if err != nil {
		return nil, ""
	}
	defer anonymous.Close()
	if !chat.Identifies(ctx, anonymous) {
		return nil, ""
	}
	client, _ := engine.NewClient(url, c.EngineKey) // The URL was good a moment ago.
	defer client.Close()
	models, err := chat.Discover(ctx, client, c.chatConfig())
	if err != nil {
		return client, "unknown" // The watcher says what is wrong with it, such as a missing key.
	}
	if _, err := chooseModels(models, c.modelIDs(), false); errors.Is(err, errModelChoice) {
		return nil, ""
	}
	return client, models[0].Kind
}
