package star

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
)

const (
	checkWhileUp = 5 * time.Second
	// Short, so that the Star advertises soon after an engine has loaded its model.
	checkWhileDown = 100 * time.Millisecond
	// An engine that stays away for longer than patience is asked less often.
	checkWhileGone = time.Second
	patience       = 2 * time.Minute
	checkTimeout   = 15 * time.Second
)

// watcher keeps the Star's backend and status in step with the engine.
type watcher struct {
	star   *Star
	report func(mission.Status)

	problem   string
	downSince time.Time
	everUp    bool
	// told holds the problems that were logged. Once the Star has been ready, its node logs each outage.
	told []string

	probes     sync.WaitGroup
	stopProbes context.CancelFunc
	toolsFound chan struct{}
}

func (w *watcher) run(ctx context.Context) error {
	defer w.dropBackend()
	w.toolsFound = make(chan struct{}, 1)
	var engineChanged <-chan struct{}
	if w.star.server != nil {
		w.star.log.Info("loading the model")
		if w.star.server.WaitStarted(ctx) != nil {
			return nil // The server's own Run says why.
		}
		engineChanged = w.star.server.Changes()
	}
	for {
		if err := w.check(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(w.interval()):
		case <-engineChanged:
		case <-w.star.recheck:
		case <-w.toolsFound:
			if current := w.star.current.Load(); current != nil {
				w.report(current.status(w.star.config))
			}
		}
	}
}

func (w *watcher) interval() time.Duration {
	switch {
	case w.problem == "":
		return checkWhileUp
	case time.Since(w.downSince) < patience:
		return checkWhileDown
	}
	return checkWhileGone
}

func (w *watcher) check(ctx context.Context) error {
	checkCtx, cancel := context.WithTimeoutCause(ctx, checkTimeout, &engine.Error{Kind: engine.Timeout, Reason: "the engine does not answer"})
	defer cancel()
	found, err := chat.Discover(checkCtx, w.star.client, w.star.config.chatConfig())
	switch {
	case ctx.Err() != nil:
		return nil
	case errors.Is(err, chat.ErrModelChoice) && !w.everUp:
		return err
	case err != nil:
		w.markDown(err.Error())
		return nil
	}

	previous := w.star.current.Load()
	next := backend{Engine: found, callsTools: newFinding[bool](), paris: newFinding[parisResult]()}
	isNew := previous == nil || previous.Identity != found.Identity
	if !isNew {
		found.ContextTokens = cmp.Or(found.ContextTokens, previous.ContextTokens) // Ollama tells it only while the model is loaded.
		next.tokenizer, next.callsTools, next.paris = previous.tokenizer, previous.callsTools, previous.paris
	}
	if w.star.config.Cache != nil && found.Kind.CanTokenize() && next.tokenizer == "" {
		next.tokenizer, _ = tokenizerFingerprint(checkCtx, found) // Missions pass the cache by until a later check has it.
	}
	if isNew {
		w.startProbes(ctx, &next)
	}
	w.star.current.Store(&next)
	if isNew || previous.Info != found.Info {
		w.problem, w.everUp = "", true
		w.star.log.Info("the engine is ready", "engine", found.Kind, "model", found.Model, "context", found.ContextTokens)
		w.report(next.status(w.star.config))
	}
	return nil
}

func (w *watcher) markDown(problem string) {
	w.dropBackend()
	if w.problem == "" {
		w.downSince = time.Now()
	}
	if !w.everUp && !slices.Contains(w.told, problem) {
		w.told = append(w.told, problem)
		w.star.log.Warn("waiting for the engine; check that it runs, and its URL and key", "why", problem)
	}
	if problem != w.problem {
		w.problem = problem
		w.report(mission.Status{Problem: problem})
	}
}

func (w *watcher) dropBackend() {
	w.star.current.Store(nil)
	w.endProbes()
}

func (w *watcher) endProbes() {
	if w.stopProbes != nil {
		w.stopProbes()
	}
	w.probes.Wait()
}

// startProbes tests a new engine in the background, so that a slow model does not delay the first advert.
func (w *watcher) startProbes(ctx context.Context, b *backend) {
	w.endProbes()
	ctx, w.stopProbes = context.WithCancel(ctx)
	log := w.star.log
	w.probes.Go(func() {
		if !b.callsTools.establish(ctx, b.ProbeTools) {
			return
		}
		if !b.callsTools.latest() {
			log.Info("the model did not call a tool when offered one, so tool calling is not declared")
			return
		}
		log.Info("the model calls tools")
		signal(w.toolsFound)
	})
	switch {
	case w.star.config.Cache == nil:
	case !b.Kind.CanTokenize():
		log.Warn("this engine cannot tokenize a prompt, so missions neither read nor write the answer cache", "engine", b.Kind)
	default:
		w.probes.Go(func() {
			probe := func(ctx context.Context) (parisResult, error) { return probeParis(ctx, b.Engine) }
			if b.paris.establish(ctx, probe) && !b.paris.latest().pass {
				log.Warn("the model failed the PARIS test, so its answers are not written to the cache")
			}
		})
	}
}

// signal wakes the channel's reader, unless that is due already.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
