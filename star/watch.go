package star

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
)

const (
	// These two add up to how long a frozen engine can go unnoticed.
	checkWhileUp = 5 * time.Second
	checkTimeout = 8 * time.Second
	// Short, so that the Star advertises soon after an engine has loaded its model.
	checkWhileDown = 100 * time.Millisecond
	// An engine that stays away for longer than goneAfter is asked less often.
	checkWhileGone = time.Second
	goneAfter      = 2 * time.Minute
	// After this many failed chats in a row, the operator is warned.
	failuresToWarn = 3
)

// watcher keeps the Star's catalog and status in step with the engine.
type watcher struct {
	star   *Star
	report func(mission.Status)
	engine *chat.Engine

	// last is the latest catalog, also while the engine is down, and known is all that the engine had then.
	last  *catalog
	known []*chat.Model
	// reported is the latest status without its descriptors, and summary stands in for those.
	reported mission.Status
	summary  string

	downSince time.Time
	// told holds the problems and warnings that were logged. Once the Star has been ready, its node logs each outage.
	told []string

	probes sync.WaitGroup
	probed chan struct{}
}

func newWatcher(star *Star, report func(mission.Status)) *watcher {
	return &watcher{star: star, report: report, probed: make(chan struct{}, 1)}
}

// run checks the engine until ctx ends. It also does so at once whenever engineChanged, which may be nil, receives.
func (w *watcher) run(ctx context.Context, engineChanged <-chan struct{}) error {
	w.engine = chat.NewEngine(w.star.client, w.star.config.chatConfig())
	defer w.star.client.Close()
	defer w.star.stores.Wait()
	defer w.probes.Wait()
	defer w.withdraw()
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
		case <-w.probed:
		}
	}
}

func (w *watcher) interval() time.Duration {
	switch {
	case w.star.current.Load() != nil:
		return checkWhileUp
	case time.Since(w.downSince) < goneAfter:
		return checkWhileDown
	}
	return checkWhileGone
}

func (w *watcher) check(ctx context.Context) error {
	s := w.star
	checkCtx, cancel := context.WithTimeoutCause(ctx, checkTimeout, &engine.Error{Kind: engine.Timeout, Reason: "the engine does not answer"})
	defer cancel()
	streaming := watchStreams(w.known)
	found, err := w.engine.Models(checkCtx)
	// An engine that is too busy to answer the check is alive if it has streamed meanwhile.
	for _, m := range streaming() {
		if engine.KindOf(err) == engine.Timeout && s.current.Load() != nil {
			return nil
		}
		if err == nil && !found[0].Sole && !slices.ContainsFunc(found, func(other *chat.Model) bool { return other.ID == m.ID }) {
			found = append(found, m)
		}
	}
	var chosen []namedModel
	onInternet := false
	if err == nil {
		onInternet = s.client.IsOnInternet(checkCtx)
		chosen, err = chooseModels(found, s.config.modelIDs(), onInternet)
	}
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errModelChoice) && w.last == nil:
		return err
	case len(chosen) == 0:
		w.markDown(err)
	default:
		w.known = found
		w.markUp(ctx, chosen, onInternet)
	}
	return nil
}

// watchStreams returns a function that lists the models for which the engine has streamed something since.
func watchStreams(models []*chat.Model) func() []*chat.Model {
	before := map[*chat.Model]uint64{}
	for _, m := range models {
		before[m] = m.Events()
	}
	return func() []*chat.Model {
		return slices.DeleteFunc(slices.Clone(models), func(m *chat.Model) bool { return m.Events() == before[m] })
	}
}

func (w *watcher) markUp(ctx context.Context, chosen []namedModel, onInternet bool) {
	s := w.star
	gone := map[[sha256.Size]byte]*backend{}
	if w.last != nil {
		for _, b := range w.last.models {
			gone[b.Identity] = b
		}
	}
	var models []*backend
	isNew := s.current.Load() == nil
	for _, model := range chosen {
		previous := gone[model.Identity]
		b := newBackend(ctx, model, previous)
		if model.Tools == chat.Supported && (previous == nil || previous.Tools != chat.Supported) {
			s.log.Info("the model calls tools, as its engine says", "model", model.name)
		}
		isNew = isNew || previous == nil
		delete(gone, model.Identity)
		w.startProbes(b)
		models = append(models, b)
	}
	w.last = newCatalog(models, onInternet)
	s.current.Store(w.last)
	for _, b := range gone {
		b.leave()
	}
	if best := w.last.models[0]; isNew {
		s.log.Info("the engine is ready", "engine", best.Kind, "model", strings.Join(w.last.names(), ","), "context", best.ContextTokens)
	}
	status := w.last.status(s.config, s.hasCache())
	status.Warnings = w.warnings()
	w.reportChange(status)
}

func (w *watcher) warnings() []string {
	var warnings []string
	if kind := w.last.models[0].Kind; w.star.hasCache() && !kind.CanTokenize() {
		warnings = append(warnings, fmt.Sprintf(
			"this engine (%s) cannot tokenize a prompt, so missions neither read nor write the answer cache; llama.cpp and vLLM can", kind))
	}
	if w.last.onInternet || slices.ContainsFunc(w.last.models, func(b *backend) bool { return b.Relayed }) {
		warnings = append(warnings, "prompts go to a server that may be someone else's, and that may keep them")
	}
	if len(w.last.models) == maxModels && len(w.known) > maxModels {
		warnings = append(warnings, fmt.Sprintf("only %d of the engine's models are served; name the ones to serve", maxModels))
	}
	if w.star.failures.Load() >= failuresToWarn {
		warnings = append(warnings, failureWarning(w.star.lastFailure.Load()))
	}
	for _, warning := range warnings {
		if w.isNews(warning) {
			w.star.log.Warn("the Star is serving, but needs your attention", "why", warning)
		}
	}
	return warnings
}

// failureWarning leaves out the engine's own words, which may quote a prompt.
func failureWarning(failure *engine.Error) string {
	fix := "check that the model fits in memory, and restart the engine; its own log says more"
	switch failure.Kind {
	case engine.Timeout:
		fix = "restart the engine, or use a smaller model or longer timeouts"
	case engine.Busy:
		fix = "give the Star fewer slots, or the engine more"
	case engine.NotFound:
		fix = "check that the engine has the model, and serves chats with it"
	case engine.Unavailable:
		fix = "check the engine's key and any proxy in front of it; its own log says whether it crashed"
	}
	return fmt.Sprintf("the engine answers checks but has failed its latest chats (%s); %s", failure.Reason, fix)
}

// isNews is true only the first time that it is given a problem, so that each is logged once.
func (w *watcher) isNews(problem string) bool {
	if slices.Contains(w.told, problem) {
		return false
	}
	w.told = append(w.told, problem)
	return true
}

// markDown keeps the models in the status, so that callers wait for them to come back.
func (w *watcher) markDown(cause error) {
	if w.star.current.Load() != nil || w.downSince.IsZero() {
		w.downSince = time.Now()
	}
	w.withdraw()
	var status mission.Status
	if w.last != nil {
		status = w.last.status(w.star.config, w.star.hasCache())
	} else if w.isNews(cause.Error()) {
		w.star.log.Warn("waiting for the engine; check that it runs, and its URL and key", "why", cause.Error())
	}
	status.Ready, status.Problem, status.State = false, cause.Error(), beacon.Down
	if failure, ok := errors.AsType[*engine.Error](cause); ok && failure.Loading {
		status.State = beacon.Loading
	}
	w.reportChange(status)
}

// reportLoading is for the time before the Star's own engine first answers.
func (w *watcher) reportLoading(progress string) {
	status := expectedCatalog(w.star.config).status(w.star.config, w.star.hasCache())
	status.Ready, status.Problem, status.State = false, progress, beacon.Loading
	w.reportChange(status)
}

func (w *watcher) reportChange(status mission.Status) {
	plain, summary := status, fmt.Sprint(status.Models, status.Capabilities)
	plain.Models, plain.Capabilities = nil, nil
	if summary != w.summary || !reflect.DeepEqual(plain, w.reported) {
		w.reported, w.summary = plain, summary
		w.report(status)
	}
}

// withdraw ends the probes, and the missions that have had nothing from the engine.
func (w *watcher) withdraw() {
	if current := w.star.current.Swap(nil); current != nil {
		for _, b := range current.models {
			b.leave()
		}
	}
}
