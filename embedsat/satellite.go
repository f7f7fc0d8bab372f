// Package embedsat is a Satellite that serves runHiddenEmbed, which turns text or token ids into
// vectors, and rerank. It runs embedding models by their own recipe, and language models for their
// pooled hidden state.
//
// Give a [Satellite] to a node as its service, or use it in this process with no swarm: start
// [Satellite.Run], wait with [Satellite.WaitReady], and call [Satellite.Embed].
package embedsat

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Satellite is a [mission.ToolService]. It is safe for concurrent use.
type Satellite struct {
	slots  int
	models []*Model
}

// New checks the config. Nothing is downloaded or started until Run.
func New(config Config) (*Satellite, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Satellite{slots: cmp.Or(config.Slots, defaultSlots)}
	for _, ref := range append([]string{config.Model}, config.MoreModels...) {
		config.Model = ref
		name := config.modelName()
		if s.Model(name) != nil {
			return nil, fmt.Errorf("two models have the name %s: give Config.Model each one once", name)
		}
		s.models = append(s.models, &Model{
			config: config, open: config.openBackend, changed: make(chan struct{}),
			state: modelState{name: name, reranks: config.expectsReranker(), problem: "the model is loading"},
		})
	}
	return s, nil
}

// Model returns the model that has this name, or that the Config gave in these words. It returns nil if there is none.
func (s *Satellite) Model(name string) *Model {
	for _, m := range s.models {
		if state, _ := m.snapshot(); proto.SameModel(name, state.name) || name != "" && name == m.config.Model {
			return m
		}
	}
	return nil
}

// Run gets the models, starts their engines, and serves calls until ctx ends. It outlasts an engine
// that fails, and returns an error only for a fault at the start that the operator must mend.
// Call it once; report may be nil.
func (s *Satellite) Run(ctx context.Context, report func(mission.Status)) error {
	var reporting sync.Mutex
	reportStatus := func() {
		reporting.Lock()
		defer reporting.Unlock()
		if report != nil {
			report(s.status())
		}
	}
	reportStatus()
	group, running := errgroup.WithContext(ctx)
	var opening sync.Mutex // Models load one at a time, which keeps the peak of memory low and the progress readable.
	for _, m := range s.models {
		group.Go(func() error {
			opening.Lock()
			b, err := m.open(running, func(line string) {
				reranks := m.config.expectsReranker() // The files that tell may have come meanwhile.
				m.update(func(state *modelState) { state.problem, state.reranks = line, reranks })
				reportStatus()
			})
			opening.Unlock()
			if err != nil {
				return err
			}
			defer b.close()
			return m.serve(running, b, reportStatus)
		})
	}
	err := group.Wait()
	if ctx.Err() != nil {
		err = nil
	}
	for _, m := range s.models {
		m.update(func(state *modelState) {
			state.session, state.reranker, state.stopErr = nil, nil, cmp.Or(err, errStopped)
		})
	}
	return err
}

// WaitReady waits until every model is up, and returns the space of the first one that embeds.
// If Run has returned, it gives Run's error.
func (s *Satellite) WaitReady(ctx context.Context) (first space.Space, err error) {
	for _, m := range slices.Backward(s.models) {
		state, err := m.waitReady(ctx)
		if err != nil {
			return space.Space{}, err
		}
		if state.session != nil {
			first = state.session.space
		}
	}
	return first, nil
}

// choose returns the named model, or else the first, among those that rerank or those that embed.
func (s *Satellite) choose(name string, reranks bool) (modelState, error) {
	var others []string
	for _, m := range s.models {
		state, _ := m.snapshot()
		if state.everReady && reranks != state.reranks && state.stopErr == nil {
			continue
		}
		if name != "" && !proto.SameModel(name, state.name) {
			others = append(others, state.name)
			continue
		}
		if !state.ready() {
			return modelState{}, errNotReady
		}
		return state, nil
	}
	return modelState{}, proto.Errorf(proto.UnsupportedCapability, "for this tool, this Satellite runs %s", cmp.Or(strings.Join(others, ", "), "no model"))
}

// Embed gives each item a vector of the first model, or an error of its own. It fails as a whole only
// if ctx ends or the engine is down, and then the same items may be tried again.
func (s *Satellite) Embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	state, err := s.choose("", false)
	if err != nil {
		return wire.Reply{}, err
	}
	return state.session.embed(ctx, wire.Request{Items: items})
}

// Rerank scores documents against a query.
func (s *Satellite) Rerank(ctx context.Context, request wire.RerankRequest) (wire.RerankReply, error) {
	state, err := s.choose(request.Model, true)
	if err != nil {
		return wire.RerankReply{}, err
	}
	return state.reranker.rerank(ctx, request)
}

// CallTool runs runHiddenEmbed or rerank.
func (s *Satellite) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	switch name {
	case wire.Tool:
		return s.callEmbed(ctx, arguments)
	case wire.RerankTool:
		request, err := wire.ParseRerankRequest(arguments)
		if err != nil {
			return nil, err
		}
		reply, err := s.Rerank(ctx, request)
		if err != nil {
			return nil, err
		}
		return reply.Value(), nil
	}
	return nil, proto.Errorf(proto.UnsupportedCapability, "this Satellite has no tool %.80q", name)
}

func (s *Satellite) callEmbed(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	request, err := wire.ParseRequest(arguments)
	if err != nil {
		return nil, err
	}
	state, err := s.choose(request.Model, false)
	if err != nil {
		return nil, err
	}
	current := state.session
	if request.Dim != 0 && request.Dim != current.dim {
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Satellite runs %s, with %d dimensions", current.model, current.dim)
	}
	if err := request.Fit(current.dim); err != nil {
		return nil, err
	}
	reply, err := current.embed(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply.Value(request)
}
