package star

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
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

// Config describes a Star. It needs EngineURL, ModelFile or SearchURLs.
type Config struct {
	// EngineURL is an engine that is already running, as HOST:PORT or a URL with or without /v1.
	// EngineKey is its API key, if any.
	EngineURL, EngineKey string
	// SearchURLs are tried in order, if there is no EngineURL or ModelFile, until one of them says which
	// engine it is. See [UsualEngineURLs].
	SearchURLs []string

	// ModelFile is a GGUF file for which the Star runs llama-server, from PATH, with EngineArgs as further flags.
	// ProjectorFile is the model's mmproj file, with which it reads images.
	ModelFile, ProjectorFile string
	EngineArgs               []string
	// Fetch, if set, makes ModelFile only a name, for which it finds or downloads those two files when the
	// Star runs. What it tells progress is reported as the reason why the Star is not ready.
	Fetch func(ctx context.Context, progress func(string)) (modelFile, projectorFile string, err error)

	// ModelID and MoreModelIDs narrow the engine's models to those named. A model that runs on someone
	// else's server is served only if it is named. For a llama-server with one model, ModelID is the name to advertise.
	ModelID      string
	MoreModelIDs []string
	// Slots is how many answers are generated at once. The default is what the engine reports, or else 2, for each loaded model.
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
	// With CacheMembersOnly, the missions of a node that is no member of the swarm pass it by.
	Cache            Cache
	CacheMembersOnly bool
	// Log may be nil. It is never given a prompt or an answer.
	Log *slog.Logger
}

// UsualEngineURLs lists where engines listen on this machine unless told otherwise: galaxIA's lab,
// llama.cpp (two ports) or llama-swap, Ollama, LM Studio and vLLM.
func UsualEngineURLs() []string {
	return []string{"127.0.0.1:43110", "127.0.0.1:8080", "127.0.0.1:9931", "127.0.0.1:11434", "127.0.0.1:1234", "127.0.0.1:8000"}
}

func (c Config) validate() error {
	switch {
	case c.EngineURL == "" && c.ModelFile == "" && len(c.SearchURLs) == 0:
		return errors.New("a Star needs an engine: give Config.EngineURL for one that is running, or Config.ModelFile to run one")
	case c.EngineURL != "" && c.ModelFile != "":
		return errors.New("give either Config.EngineURL or Config.ModelFile, not both; Config.ModelID picks among a running engine's models")
	case c.ModelFile == "" && (len(c.EngineArgs) > 0 || c.ProjectorFile != ""):
		return errors.New("a chat template, a projector and Config.EngineArgs apply only to an engine that the Star runs itself, with Config.ModelFile")
	case c.Slots < 0 || c.ContextTokens < 0 || c.MaxOutputTokens < 0 || c.FirstTokenTimeout < 0 || c.IdleTimeout < 0:
		return errors.New("slots, token counts and timeouts cannot be negative; leave them out for the defaults")
	}
	return nil
}

func (c Config) modelIDs() []string {
	return slices.DeleteFunc(append([]string{c.ModelID}, c.MoreModelIDs...), func(id string) bool { return id == "" })
}

func (c Config) serverConfig() engine.ServerConfig {
	slots := cmp.Or(c.Slots, defaultSlots)
	args := []string{
		// Each slot gets a context of its own: in a shared one, long chats make each other fail.
		"--parallel", strconv.Itoa(slots), "--ctx-size", strconv.Itoa(slots * cmp.Or(c.ContextTokens, defaultContextTokens)),
		"--jinja", "--no-webui", "--cache-ram", strconv.Itoa(promptCacheMiB), "--batch-size", strconv.Itoa(batchTokens),
	}
	if c.ProjectorFile != "" {
		args = append(args, "--mmproj", c.ProjectorFile)
	}
	return engine.ServerConfig{ModelFile: c.ModelFile, Args: append(args, c.EngineArgs...), Log: c.Log}
}

func (c Config) chatConfig() chat.Config {
	return chat.Config{ContextTokens: c.ContextTokens, FirstTokenTimeout: c.FirstTokenTimeout, IdleTimeout: c.IdleTimeout}
}
