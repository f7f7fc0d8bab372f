package embedsat

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/proto"
)

// Examining an engine that is set up wrongly costs it real work, so that is done seldom.
const refusedRetryDelay = 30 * time.Second

var (
	errStopped  = errors.New("the Satellite has stopped")
	errNotReady = proto.Errorf(proto.UpstreamUnavailable, "the embedding engine is not ready")
)

// Model is one of a Satellite's models. It is safe for concurrent use.
type Model struct {
	config Config // Its Model field names this one.
	open   func(ctx context.Context, progress func(line string)) (backend, error)

	mu      sync.Mutex
	state   modelState
	changed chan struct{} // closed and replaced with each new state
}

// modelState is what is known of a model at one moment.
type modelState struct {
	// name, reranks and maxTokens outlast a session. Before the first one, name and reranks are guesses.
	name      string
	reranks   bool
	maxTokens int
	everReady bool

	// One of session and reranker is set while the model is ready. Otherwise problem says why it is not.
	session  *session
	reranker *reranker
	problem  string
	// engineDown tells an engine that does not answer from a model that is still loading.
	engineDown bool
	// stopErr is set once the Satellite's Run has returned.
	stopErr error
}

func (s modelState) ready() bool { return s.session != nil || s.reranker != nil }

func (m *Model) snapshot() (modelState, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state, m.changed
}

func (m *Model) update(change func(*modelState)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.state)
	close(m.changed)
	m.changed = make(chan struct{})
}

// serve keeps the model ready on an open backend until ctx ends, and calls report after each change.
func (m *Model) serve(ctx context.Context, b backend, report func()) error {
	if r := b.reranker; r != nil {
		m.config.Log.Info("ready to rerank", "model", r.model)
		m.update(func(s *modelState) {
			*s = modelState{name: r.model, reranks: true, maxTokens: r.window, everReady: true, reranker: r}
		})
		report()
		<-ctx.Done()
		return nil
	}
	pauses := backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		current, err := startSession(ctx, b, m.config)
		if err == nil {
			pauses.Reset()
			m.config.Log.Info("ready to embed", "space", current.space.String(), "max_tokens", current.maxTokens)
			m.update(func(s *modelState) {
				*s = modelState{name: current.model, maxTokens: current.maxTokens, everReady: true, session: current}
			})
			report()
			err = current.watch(b.changes)
		}
		if ctx.Err() != nil {
			return nil
		}
		before, _ := m.snapshot()
		delay := pauses.Next()
		if current == nil && engine.KindOf(err) == engine.Refused {
			if !before.everReady {
				return err
			}
			delay = refusedRetryDelay
		}
		if err.Error() != before.problem {
			m.config.Log.Warn("waiting for the embedding engine", "model", before.name, "cause", err.Error())
			failure, fromEngine := errors.AsType[*engine.Error](err)
			m.update(func(s *modelState) {
				s.session, s.problem, s.engineDown = nil, err.Error(), !fromEngine || !failure.Loading
			})
			report()
		}
		select {
		case <-time.After(delay):
		case <-b.changes:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *Model) waitReady(ctx context.Context) (modelState, error) {
	for {
		state, changed := m.snapshot()
		if state.ready() || state.stopErr != nil {
			return state, state.stopErr
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return modelState{}, context.Cause(ctx)
		}
	}
}

// WaitReady waits until the model is up, and returns the space of its vectors.
// If the Satellite's Run has returned, it gives Run's error.
func (m *Model) WaitReady(ctx context.Context) (space.Space, error) {
	state, err := m.waitReady(ctx)
	if err != nil || state.session == nil {
		return space.Space{}, cmp.Or(err, errors.New(state.name+" is a reranker, and gives no vectors"))
	}
	return state.session.space, nil
}

// Embed is [Satellite.Embed] on this model.
func (m *Model) Embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	state, _ := m.snapshot()
	if state.session == nil {
		return wire.Reply{}, errNotReady
	}
	return state.session.embed(ctx, wire.Request{Items: items})
}

// Prompts returns what the model's files say to put before a question and before a passage in a search.
// Most name nothing. Call it once the model is ready.
func (m *Model) Prompts() (query, document string) {
	state, _ := m.snapshot()
	if state.session == nil || state.session.recipe == nil {
		return "", ""
	}
	return state.session.recipe.queryPrompt, state.session.recipe.documentPrompt
}
