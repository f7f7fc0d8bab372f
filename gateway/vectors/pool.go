// Package vectors embeds on a swarm's Satellites so that a model's name stands for one vector space for good.
//
// The first use of a name pins its space on disk. From then on a Satellite gets work only if its probes
// agree with the pin, and a reply counts only if it bears the label that the Satellite was admitted with.
package vectors

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/schedule"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// With several Satellites, an input is cut into callsPerSatellite calls each, so that a fast one takes more.
	callsPerSatellite = 4
	minBatch          = 32
	maxBatchBytes     = 3 << 20
	// callsInFlight keeps each Satellite busy while a reply travels.
	callsInFlight = 2
	maxAttempts   = 3
)

var (
	// ErrUnknownModel means that no Satellite has been seen with a model of that name.
	ErrUnknownModel = errors.New("no Satellite has that model")
	// ErrNoSpace means that the Satellites' spaces are the obstacle, which only the operator can mend.
	ErrNoSpace = errors.New("the vectors would not be of one space")
)

// Config sets up a Pool.
type Config struct {
	Caller *mission.Caller
	Roster *beacon.Roster
	// Dir holds a file for each model's pinned space.
	Dir string
	// Choice picks the space of a model that has none yet. Its SpaceOf counts for the model of that Satellite.
	Choice schedule.Choice
	Log    *slog.Logger
}

// Pool is the Satellites of a swarm. It is safe for concurrent use, and works while Run does.
type Pool struct {
	config  Config
	surveys chan *model

	mu     sync.Mutex
	models map[string]*model
}

// New returns a Pool.
func New(config Config) *Pool {
	return &Pool{config: config, surveys: make(chan *model), models: map[string]*model{}}
}

// Run probes Satellites, as requests find it needed, until ctx ends.
func (p *Pool) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case m := <-p.surveys:
			running.Go(func() { m.survey(ctx) })
		case <-ctx.Done():
			return nil
		}
	}
}

// Embed returns a result for each item, and the Satellites that computed them. dim, unless zero, must be the space's.
func (p *Pool) Embed(ctx context.Context, name string, dim int, items []wire.Item) ([]wire.Result, []proto.DID, error) {
	m, err := p.model(strings.ToLower(name))
	if err != nil {
		return nil, nil, err
	}
	crew, err := m.crew(ctx)
	if err != nil {
		return nil, nil, err
	}
	if dim != 0 && dim != crew.dim {
		return nil, nil, proto.Errorf(proto.InvalidArguments, "this model's vectors have %d dimensions and cannot be shortened: leave dimensions out", crew.dim)
	}
	size := wire.BatchLimit(crew.dim)
	if len(crew.labels) > 1 {
		size = min(size, max(minBatch, len(items)/(callsPerSatellite*len(crew.labels))))
	}
	batches := split(items, size)
	results, satellites := make([][]wire.Result, len(batches)), make([]proto.DID, len(batches))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(callsInFlight * len(crew.labels))
	for i, batch := range batches {
		group.Go(func() (err error) {
			results[i], satellites[i], err = m.embed(ctx, batch)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	slices.Sort(satellites)
	return slices.Concat(results...), slices.Compact(satellites), nil
}

func (p *Pool) model(name string) (*model, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m := p.models[name]; m != nil {
		return m, nil
	}
	pinned, err := readPin(p.pinPath(name), p.config.Choice.Want)
	if err != nil {
		return nil, err
	}
	m := &model{Pool: p, name: name, pinned: pinned, members: map[proto.DID]*member{}}
	if pinned == nil && len(m.listed()) == 0 {
		return nil, ErrUnknownModel
	}
	p.models[name] = m
	return m, nil
}

// split cuts items into batches that each fit in a call.
func split(items []wire.Item, size int) (batches [][]wire.Item) {
	start, bytes := 0, 0
	for i, item := range items {
		if bytes += item.Size(); i-start == size || bytes > maxBatchBytes {
			batches, start, bytes = append(batches, items[start:i]), i, item.Size()
		}
	}
	return append(batches, items[start:])
}
