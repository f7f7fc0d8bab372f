package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// The requests of all models together wait within these bounds. An item costs its text and itemOverhead.
const (
	maxWaiting      = 4096
	maxWaitingBytes = 256 << 20
	itemOverhead    = 256
)

// ErrUnknownModel means that no Satellite has been seen with a model of that name.
var ErrUnknownModel = errors.New("no Satellite has that model")

// ModelsConfig sets up Models.
type ModelsConfig struct {
	Swarm Swarm
	// Dir holds each model's PinFile.
	Dir string
	// Choice picks the space of a model that has none yet. Its SpaceOf counts for the models of that Satellite.
	Choice Choice
	Log    *slog.Logger
}

// Models embeds on a swarm's Satellites for callers that wait. The first use of a model's name pins
// its space on disk, so that the name stands for that space for good. It is safe for concurrent use,
// and works while Run does.
type Models struct {
	config ModelsConfig
	opened chan *model
	room   *semaphore.Weighted

	mu     sync.Mutex
	byName map[string]*model
}

// model is the queue and the pool of one name.
type model struct {
	*Pool
	requests
	swarm Swarm
}

// NewModels returns Models with no pool yet.
func NewModels(config ModelsConfig) *Models {
	return &Models{config: config, opened: make(chan *model), room: semaphore.NewWeighted(maxWaitingBytes), byName: map[string]*model{}}
}

// Run runs the pool of each model that is asked for, until ctx ends.
func (s *Models) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case m := <-s.opened:
			running.Go(func() { _ = m.swarm.Follow(m.Pool, func() error { return m.serve(ctx) }) })
		case <-ctx.Done():
			return nil
		}
	}
}

// serve outlasts a pin that cannot be read or written: the requests fail with its error, and later ones try again.
func (m *model) serve(ctx context.Context) error {
	for ctx.Err() == nil {
		err := m.Run(ctx, m.watch)
		m.locked(func(time.Time) { m.failAll(err) })
	}
	return nil
}

// watch fails the waiting requests when nobody can serve them.
func (m *model) watch(status Status) error {
	switch {
	case errors.Is(status.Stall, ErrNoSpace) && m.rules.pinned != nil:
		m.failAll(fmt.Errorf("%w\nBring back a Satellite of the space that %s has stood for here, "+
			"or delete %s, restart the gateway and embed everything again", status.Stall, m.swarm.Model, m.rules.PinFile))
	case errors.Is(status.Stall, ErrNoSpace):
		m.failAll(status.Stall)
	case status.Stall != nil:
		// A model with no Satellite in sight has been gone for a while, and is not waited for again.
		patience := absence
		if errors.Is(status.Stall, ErrNoWorker) {
			patience = Settle
		}
		for r := range m.waiting {
			if min(status.quiet, time.Since(r.arrived)) >= patience {
				m.end(r, proto.Errorf(proto.UpstreamUnavailable, "the model %s cannot be served now: %v", m.swarm.Model, status.Stall))
			}
		}
	}
	return nil
}

func (m *model) failAll(err error) {
	for r := range m.waiting {
		m.end(r, err)
	}
}

// Embed returns a vector for each item. Requests wait their turn as long as ctx lasts,
// and a short one passes long ones. When too many wait, the error is mission.ErrQueueFull.
func (s *Models) Embed(ctx context.Context, name string, items []wire.Item) (Result, error) {
	m, err := s.open(ctx, strings.ToLower(name))
	if err != nil || len(items) == 0 {
		return Result{}, err
	}
	release, err := s.takeRoom(4*weightOf(items) + itemOverhead*len(items))
	if err != nil {
		return Result{}, err
	}
	defer release()
	ctx, wake := context.WithCancelCause(ctx)
	r := &request{items: items, arrived: time.Now(), wake: wake}
	m.update(func(time.Time) { m.add(r) })
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, errFinished) {
		m.update(func(time.Time) { m.end(r, err) })
		return Result{}, err
	}
	return r.result, nil
}

// Dim returns the length of a model's vectors. It pins the model's space if that has not been done.
func (s *Models) Dim(ctx context.Context, name string) (int, error) {
	m, err := s.open(ctx, strings.ToLower(name))
	if err != nil {
		return 0, err
	}
	var pinned *space.Space
	m.locked(func(time.Time) { pinned = m.rules.pinned })
	if pinned != nil {
		return pinned.Dim, nil
	}
	result, err := s.Embed(ctx, name, Choice{}.Items()[:1])
	if err != nil {
		return 0, err
	}
	return len(result.Vectors[0]), nil
}

// takeRoom takes a share of the room even for a small request, which bounds their number too.
func (s *Models) takeRoom(bytes int) (release func(), err error) {
	size := int64(max(bytes, maxWaitingBytes/maxWaiting))
	if !s.room.TryAcquire(size) {
		return nil, mission.ErrQueueFull
	}
	return func() { s.room.Release(size) }, nil
}

// knownAs returns the swarm's name for a model that apps spell in several ways, such as with its owner
// or with Ollama's tag, so that all spellings share one space. It needs the lock.
func (s *Models) knownAs(name string) string {
	names := slices.Sorted(maps.Keys(s.byName))
	for _, peer := range s.config.Swarm.satellites() {
		for _, model := range wire.EmbeddingModels(peer.Beacon.GetModels()) {
			names = append(names, strings.ToLower(model.GetId()))
		}
	}
	same := slices.IndexFunc(names, func(known string) bool { return proto.SameModel(known, name) })
	if _, err := os.Stat(string(PinFileOf(s.config.Dir, name))); same < 0 || err == nil || slices.Contains(names, name) {
		return name
	}
	return names[same]
}

func (s *Models) open(ctx context.Context, name string) (*model, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[name] == nil {
		name = s.knownAs(name)
	}
	if m := s.byName[name]; m != nil {
		return m, nil
	}
	m := &model{swarm: s.config.Swarm, requests: requests{waiting: map[*request]bool{}, needed: map[ledger.ID]slot{}}}
	m.swarm.Model, m.swarm.onlyByName = name, true
	choice, pinFile, satellites := s.config.Choice, PinFileOf(s.config.Dir, name), m.swarm.satellites()
	pinned, err := pinFile.read(choice.Want)
	_, chosenIsListed := m.swarm.Roster.Peer(proto.DID(choice.SpaceOf))
	switch {
	case err != nil:
		return nil, err
	case pinned == nil && len(satellites) == 0:
		return nil, ErrUnknownModel
	case pinned == nil && strings.HasPrefix(choice.SpaceOf, "did:") && !chosenIsListed:
		return nil, proto.Errorf(proto.BidTimeout, "Satellite %s, which decides the vector space, is not in the swarm now", choice.SpaceOf)
	case !slices.ContainsFunc(satellites, func(peer beacon.Peer) bool { return string(peer.DID) == choice.SpaceOf }):
		choice.SpaceOf = ""
	}
	m.Pool = newPool(Config{Choice: choice, PinFile: pinFile, Settle: Settle, Log: s.config.Log}, &m.requests, pinned)
	select {
	case s.opened <- m:
		s.byName[name] = m
		return m, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
