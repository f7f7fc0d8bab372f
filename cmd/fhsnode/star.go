package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/star"
)

type starFlags struct {
	ModelID           []string      `help:"Serve only this one of the engine's models (default: all that it runs itself). Repeatable. For a llama-server with one model, the name to advertise." placeholder:"ID" env:"FHSNODE_MODEL_ID,MODEL_ID"`
	Context           int           `help:"Tokens of context for each mission, with --model (default: 4096) or on Ollama." placeholder:"N" env:"FHSNODE_CONTEXT,MODEL_CONTEXT_WINDOW"`
	MaxOutputTokens   int           `help:"Cut every answer off after this many tokens (default: only the context does)." placeholder:"N" env:"FHSNODE_MAX_OUTPUT_TOKENS,MAX_OUTPUT_TOKENS"`
	FirstTokenTimeout time.Duration `help:"How long the engine may take to begin an answer (default: 10m)." placeholder:"DURATION"`
	IdleTimeout       time.Duration `help:"How long it may then stay silent (default: 2m)." placeholder:"DURATION"`
	ChatTemplate      string        `help:"With --model, a Jinja chat template to use instead of the model's own." placeholder:"FILE" type:"path"`
	LlamaFlags        string        `help:"With --model, more flags for llama-server, as in --llama-flags='-ngl 99'." placeholder:"FLAGS"`
}

// provide makes the node a Star.
func (f starFlags) provide(a *assembly, engine engineFlags) error {
	config := f.config(engine)
	config.Log = a.console.log
	if f.ChatTemplate != "" {
		template, err := readChatTemplate(f.ChatTemplate)
		if err != nil {
			return fmt.Errorf("--chat-template: %w", err)
		}
		config.EngineArgs = append(config.EngineArgs, "--chat-template", template)
	}
	if engine.Model != "" {
		config.ModelID = cmp.Or(config.ModelID, model.ID(engine.Model))
		config.Fetch = func(ctx context.Context, progress func(string)) (string, string, error) {
			source, err := model.Store{Progress: a.console.err}.Watching(progress).ResolveGGUF(ctx, engine.Model)
			return source.GGUF, source.Projector, err
		}
	}
	service, err := star.New(config)
	a.star, a.config.Service = service, service
	return err
}

// readChatTemplate undoes what an editor on Windows adds, which llama-server would put into every prompt.
func readChatTemplate(path string) (string, error) {
	const maxBytes = 100 << 10 // It must fit in one argument of a command.
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(decodeText(file), maxBytes+1))
	if err == nil && (len(text) > maxBytes || !utf8.Valid(text) || bytes.ContainsRune(text, 0) || !bytes.Contains(text, []byte("{{"))) {
		err = fmt.Errorf("%s is not a Jinja template in UTF-8 of at most %d KiB", path, maxBytes>>10)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n"), err
}

// keepToOneCore leaves the others to the engine: no flood of gossip can take them, and a token wakes one thread, not two.
func keepToOneCore() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}

func (f starFlags) config(engine engineFlags) star.Config {
	config := star.Config{
		EngineURL: engine.EngineURL, EngineKey: engine.EngineKey, ModelFile: engine.Model, SearchURLs: star.UsualEngineURLs(),
		Slots: engine.Slots, ContextTokens: f.Context, MaxOutputTokens: f.MaxOutputTokens,
		FirstTokenTimeout: f.FirstTokenTimeout, IdleTimeout: f.IdleTimeout, EngineArgs: strings.Fields(f.LlamaFlags),
	}
	if len(f.ModelID) > 0 {
		config.ModelID, config.MoreModelIDs = f.ModelID[0], f.ModelID[1:]
	}
	if engine.Model == "" {
		// Not an alias of --engine-url: a Satellite that shares the Star's environment must not take it.
		config.EngineURL = cmp.Or(config.EngineURL, os.Getenv("LLAMA_CPP_URL"))
	}
	return config
}
