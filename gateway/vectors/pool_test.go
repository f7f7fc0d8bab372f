package vectors

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/fleet/schedule"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

const name = space.DefaultModel

// otherWeights says all that an honest engine says, and gives other vectors.
func otherWeights() *embedtest.Engine {
	return &embedtest.Engine{Alter: func(item wire.Item, _ space.Vector) wire.Result {
		return wire.Result{Vector: embedtest.Vector("other "+item.Text, embedtest.Dim)}
	}}
}

type satellite struct {
	*nodetest.Member
	engine atomic.Pointer[embedtest.Engine]
}

type rig struct {
	t       *testing.T
	swarm   *nodetest.Swarm
	gateway *nodetest.Member
	dir     string
}

func simulate(t *testing.T, test func(*rig)) {
	dir := t.TempDir()
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) { test(&rig{t, swarm, swarm.Add(node.Config{}), dir}) })
}

func (r *rig) add(engine *embedtest.Engine) *satellite {
	s := &satellite{}
	s.engine.Store(engine)
	service := missiontest.NewSatellite(func(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
		request, err := wire.ParseRequest(arguments)
		if err != nil {
			return nil, err
		}
		reply, err := s.engine.Load().Embed(ctx, request.Items)
		if err != nil {
			return nil, err
		}
		return reply.Value(request)
	})
	service.Change(func(status *mission.Status) {
		status.Capabilities, status.Tools = []*proto.CapabilityDescriptor{{Id: wire.Tool}}, []*proto.ToolDefinition{wire.Definition()}
		status.Models = []*proto.ModelDescriptor{{Id: name}}
	})
	s.Member = r.swarm.Add(node.Config{Service: service})
	r.gateway.AwaitPeers(r.t, s.Member)
	return s
}

// start is a start, or a restart, of the gateway.
func (r *rig) start(choice schedule.Choice) *Pool {
	pool := New(Config{Caller: r.gateway.Caller(), Roster: r.gateway.Roster(), Dir: r.dir, Choice: choice, Log: slog.New(slog.DiscardHandler)})
	go func() { _ = pool.Run(r.t.Context()) }()
	return pool
}

// embed fails the test if any vector is not the honest one of its own input.
func (r *rig) embed(pool *Pool, count int) ([]proto.DID, error) {
	var items []wire.Item
	for _, word := range embedtest.Words(count) {
		items = append(items, wire.Item{Text: word})
	}
	results, satellites, err := pool.Embed(r.t.Context(), strings.ToUpper(name), 0, items)
	if err == nil && !slices.EqualFunc(results, items, func(result wire.Result, item wire.Item) bool {
		return slices.Equal(result.Vector, embedtest.Vector(item.Text, embedtest.Dim))
	}) {
		r.t.Error("a vector is not its input's, or is of another space")
	}
	return satellites, err
}

func (r *rig) succeeds(pool *Pool, count int) []proto.DID {
	r.t.Helper()
	satellites, err := r.embed(pool, count)
	if err != nil {
		r.t.Fatal(err)
	}
	return satellites
}

func (r *rig) refuses(pool *Pool, saying string) {
	r.t.Helper()
	if _, err := r.embed(pool, 1); !errors.Is(err, ErrNoSpace) || !strings.Contains(err.Error(), saying) {
		r.t.Errorf("got %v, want a refusal that says %q", err, saying)
	}
}

func TestALargeInputIsSpreadAndSurvivesACrash(t *testing.T) {
	simulate(t, func(r *rig) {
		first := r.add(&embedtest.Engine{Rate: 1000})
		pool := r.start(schedule.Choice{})
		r.succeeds(pool, 2*wire.MaxItems+1)
		r.add(&embedtest.Engine{Rate: 1000})
		nodetest.Eventually(t, "the newcomer to get work", func() bool { return len(r.succeeds(pool, 200)) == 2 })
		time.AfterFunc(200*time.Millisecond, first.Link.Cut)
		r.succeeds(pool, 1000)
	})
}

func TestTheFirstToBidDoesNotChooseTheSpace(t *testing.T) {
	simulate(t, func(r *rig) {
		r.add(otherWeights())
		pool := r.start(schedule.Choice{})
		refused := make(chan struct{})
		go func() {
			defer close(refused)
			r.refuses(pool, "--space-of")
		}()
		honest := r.add(&embedtest.Engine{Latency: time.Second})
		<-refused
		chosen := r.start(schedule.Choice{SpaceOf: string(honest.DID())})
		for range 3 {
			r.succeeds(chosen, 100)
		}
	})
}

func TestOnlyTheFlagsChooseAnotherPooling(t *testing.T) {
	simulate(t, func(r *rig) {
		last := space.Want{Pooling: space.Last}
		r.add(&embedtest.Engine{Space: last})
		r.refuses(r.start(schedule.Choice{}), "flags")
		if _, _, err := r.start(schedule.Choice{Want: last}).Embed(r.t.Context(), name, 0, []wire.Item{{Text: "a"}}); err != nil {
			t.Error(err)
		}
		r.refuses(r.start(schedule.Choice{Want: space.Want{Pooling: space.Mean}}), "pinned in")
	})
}

func TestANameKeepsItsSpaceThroughRestartsOfEitherSide(t *testing.T) {
	simulate(t, func(r *rig) {
		s := r.add(&embedtest.Engine{})
		pool := r.start(schedule.Choice{})
		r.succeeds(pool, 3)
		s.engine.Store(otherWeights())
		r.refuses(pool, "has stood for")
		pool = r.start(schedule.Choice{SpaceOf: string(s.DID())})
		r.refuses(pool, "has stood for")
		r.add(&embedtest.Engine{})
		r.succeeds(pool, 100)

		pin, _ := os.ReadFile(pool.pinPath(name))
		flipped := strings.Replace(string(pin), `"layer":0`, `"layer":1`, 1)
		for content, saying := range map[string]string{flipped: "damaged", `{"version":2}`: "version 2", `{"vers`: "unexpected end"} {
			if err := os.WriteFile(pool.pinPath(name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
			r.refuses(r.start(schedule.Choice{}), saying)
		}
	})
}

func TestASuccessorServesAsSoonAsItIsListed(t *testing.T) {
	simulate(t, func(r *rig) {
		first, pool := r.add(&embedtest.Engine{}), r.start(schedule.Choice{})
		r.succeeds(pool, 1)
		first.Link.Cut()
		r.add(&embedtest.Engine{})
		r.succeeds(pool, 1)
		if _, _, err := pool.Embed(r.t.Context(), "another", 0, nil); !errors.Is(err, ErrUnknownModel) {
			t.Error(err)
		}
	})
}

func TestLongTextsAreSplitBySize(t *testing.T) {
	items := slices.Repeat([]wire.Item{{Text: strings.Repeat("a", wire.MaxTextBytes)}}, 7)
	if batches := split(items, wire.MaxItems); len(batches) != 4 || len(slices.Concat(batches...)) != len(items) {
		t.Errorf("%d batches", len(batches))
	}
}
