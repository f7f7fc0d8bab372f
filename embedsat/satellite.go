// Package embedsat is a Satellite that serves runHiddenEmbed: it turns text or token ids into a
// language model's pooled hidden state.
//
// Give a [Satellite] to a node as its service, or use it in this process with no swarm: start
// [Satellite.Run], wait with [Satellite.WaitReady], and call [Satellite.Embed].
package embedsat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Examining an engine that is set up wrongly costs it real work, so that is done seldom.
const refusedRetryDelay = 30 * time.Second

var errStopped = errors.New("the Satellite has stopped")

// Satellite is a [mission.ToolService]. It is safe for concurrent use.
type Satellite struct {
	config Config
	open   func(context.Context) (backend, error)

	mu      sync.Mutex
	session *session      // nil while the engine is down
	changed chan struct{} // closed and replaced when session or stopErr changes
	stopErr error         // set once Run has returned
}

// New checks the config. Nothing is downloaded or started until Run.
func New(config Config) (*Satellite, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Slots = cmp.Or(config.Slots, defaultSlots)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	return &Satellite{config: config, open: config.openBackend, changed: make(chan struct{})}, nil
}

// Run gets the model, starts the engine, and serves calls until ctx ends. It outlasts an engine
// that fails, and returns an error only for a fault at the start that the operator must mend.
// Call it once; report may be nil.
func (s *Satellite) Run(ctx context.Context, report func(mission.Status)) (err error) {
	if report == nil {
		report = func(mission.Status) {}
	}
	defer func() {
		if ctx.Err() != nil {
			err = nil
		}
		s.publish(nil, cmp.Or(err, errStopped))
	}()
	report(mission.Status{Problem: "the model is loading"})
	b, err := s.open(ctx)
	if err != nil {
		return err
	}
	defer b.close()
	return s.supervise(ctx, b, report)
}

func (s *Satellite) supervise(ctx context.Context, b backend, report func(mission.Status)) error {
	var problem string
	everReady, pauses := false, backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		current, err := startSession(ctx, b, s.config.settings())
		if err == nil {
			everReady, problem = true, ""
			pauses.Reset()
			s.config.Log.Info("ready to embed", "space", current.space.String(), "max_tokens", current.maxTokens)
			s.publish(current, nil)
			report(current.status(s.config.Slots))
			err = current.watch(b.changes)
			s.publish(nil, nil)
		}
		delay := pauses.Next()
		if current == nil && engine.KindOf(err) == engine.Refused {
			if !everReady {
				return err
			}
			delay = refusedRetryDelay
		}
		if ctx.Err() != nil {
			return nil
		}
		if err.Error() != problem {
			if problem != "" || !everReady { // The node logs the change from ready to not.
				s.config.Log.Warn("waiting for the embedding engine", "cause", err.Error())
			}
			problem = err.Error()
			report(mission.Status{Problem: problem})
		}
		select {
		case <-time.After(delay):
		case <-b.changes:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Satellite) publish(current *session, stopErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.session, s.stopErr, s.changed = current, stopErr, make(chan struct{})
}

func (s *Satellite) current() (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil {
		return nil, proto.Errorf(proto.UpstreamUnavailable, "the embedding engine is not ready")
	}
	return s.session, nil
}

// WaitReady waits until the engine is up, and returns the space of its vectors.
// If Run has returned, it gives Run's error.
func (s *Satellite) WaitReady(ctx context.Context) (space.Space, error) {
	for {
		s.mu.Lock()
		current, stopErr, changed := s.session, s.stopErr, s.changed
		s.mu.Unlock()
		if current != nil {
			return current.space, nil
		} else if stopErr != nil {
			return space.Space{}, stopErr
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return space.Space{}, context.Cause(ctx)
		}
	}
}

// Embed gives each item a vector or an error of its own. It fails as a whole only if ctx ends or
// the engine is down, and then the same items may be tried again.
func (s *Satellite) Embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	current, err := s.current()
	if err != nil {
		return wire.Reply{}, err
	}
	return current.embed(ctx, items)
}

// CallTool runs runHiddenEmbed.
func (s *Satellite) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	if name != wire.Tool {
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Satellite serves only %s", wire.Tool)
	}
	request, err := wire.ParseRequest(arguments)
	if err != nil {
		return nil, err
	}
	current, err := s.current()
	if err != nil {
		return nil, err
	}
	// A caller may name the model with its owner, as the hub does.
	if request.Model != "" && !strings.EqualFold(path.Base(request.Model), current.model) || request.Dim != 0 && request.Dim != current.dim {
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Satellite runs %s, with %d dimensions", current.model, current.dim)
	}
	if err := request.Fit(current.dim); err != nil {
		return nil, err
	}
	reply, err := current.embed(ctx, request.Items)
	if err != nil {
		return nil, err
	}
	return reply.Value(request)
}

func (s *session) status(slots int) mission.Status {
	return mission.Status{
		Ready: true,
		Slots: slots,
		Tools: []*proto.ToolDefinition{wire.Definition()},
		Capabilities: []*proto.CapabilityDescriptor{{
			Id: wire.Tool, Name: wire.Tool, Description: fmt.Sprintf("Hidden-state embedding: %s", s.space.Settings),
		}},
		Models: []*proto.ModelDescriptor{{
			Id: s.model, DisplayName: s.model, ContextWindow: int32(s.maxTokens),
			Capabilities: []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_EMBEDDING},
		}},
	}
}
