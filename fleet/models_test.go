package fleet_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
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
	change func(func(*mission.Status))
}

type rig struct {
	t       *testing.T
	swarm   *nodetest.Swarm
	gateway *nodetest.Member
	dir     string
}

func simulateSwarm(t *testing.T, test func(*rig)) {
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
		status.Slots = 16
		status.Models = []*proto.ModelDescriptor{{Id: name, Capabilities: []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_EMBEDDING}}}
	})
	s.change = service.Change
	s.Member = r.swarm.Add(node.Config{Service: service})
	r.gateway.AwaitPeers(r.t, s.Member)
	return s
}

// start is a start, or a restart, of the gateway.
func (r *rig) start(choice fleet.Choice) *fleet.Models {
	pool := fleet.NewModels(fleet.ModelsConfig{Swarm: fleet.Swarm{Caller: r.gateway.Caller(), Roster: r.gateway.Roster()}, Dir: r.dir, Choice: choice})
	go func() { _ = pool.Run(r.t.Context()) }()
	return pool
}

// embed fails the test if any vector is not the honest one of its own input.
func (r *rig) embed(pool *fleet.Models, count int) ([]proto.DID, error) {
	var items []wire.Item
	for _, word := range embedtest.Words(count) {
		items = append(items, wire.Item{Text: word})
	}
	result, err := pool.Embed(r.t.Context(), strings.ToUpper(name), items)
	if err == nil && !slices.EqualFunc(result.Vectors, items, func(v []float32, item wire.Item) bool {
		return slices.Equal(v, embedtest.Vector(item.Text, embedtest.Dim))
	}) {
		r.t.Error("a vector is not its input's, or is of another space")
	}
	return result.Satellites, err
}

func (r *rig) succeeds(pool *fleet.Models, count int) []proto.DID {
	r.t.Helper()
	satellites, err := r.embed(pool, count)
	if err != nil {
		r.t.Fatal(err)
	}
	return satellites
}

func (r *rig) refuses(pool *fleet.Models, saying string) {
	r.t.Helper()
	if _, err := r.embed(pool, 1); !errors.Is(err, fleet.ErrNoSpace) || !strings.Contains(err.Error(), saying) {
		r.t.Errorf("got %v, want a refusal that says %q", err, saying)
	}
}

func TestALargeInputIsSpreadAndSurvivesACrash(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		first := r.add(&embedtest.Engine{Rate: 1000})
		pool := r.start(fleet.Choice{})
		r.succeeds(pool, 2*wire.MaxItems+1)
		r.add(&embedtest.Engine{Rate: 1000})
		nodetest.Eventually(t, "the newcomer to get work", func() bool { return len(r.succeeds(pool, 200)) == 2 })
		time.AfterFunc(200*time.Millisecond, first.Link.Cut)
		r.succeeds(pool, 1000)
	})
}

func TestTheFirstToBidDoesNotChooseTheSpace(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(otherWeights())
		pool := r.start(fleet.Choice{})
		refused := make(chan struct{})
		go func() {
			defer close(refused)
			r.refuses(pool, "space-of")
		}()
		honest := r.add(&embedtest.Engine{Latency: time.Second})
		<-refused
		chosen := r.start(fleet.Choice{SpaceOf: string(honest.DID())})
		for range 3 {
			r.succeeds(chosen, 100)
		}
	})
}

func TestOnlyTheFlagsChooseAnotherPooling(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		last := space.Want{Pooling: space.Last}
		r.add(&embedtest.Engine{Space: last})
		r.refuses(r.start(fleet.Choice{}), "last pooling instead of mean")
		if _, err := r.start(fleet.Choice{Want: last}).Embed(r.t.Context(), name, []wire.Item{{Text: "a"}}); err != nil {
			t.Error(err)
		}
		r.refuses(r.start(fleet.Choice{Want: space.Want{Pooling: space.Mean}}), "pinned in")
	})
}

func TestANameKeepsItsSpaceThroughRestartsOfEitherSide(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		s := r.add(&embedtest.Engine{})
		pool := r.start(fleet.Choice{})
		r.succeeds(pool, 3)
		s.engine.Store(otherWeights())
		r.refuses(pool, "has stood for")
		pool = r.start(fleet.Choice{SpaceOf: string(s.DID())})
		r.refuses(pool, "has stood for")
		r.add(&embedtest.Engine{})
		r.succeeds(pool, 100)

		pin, _ := os.ReadFile(string(fleet.PinFileOf(r.dir, name)))
		flipped := strings.Replace(string(pin), `"layer":0`, `"layer":1`, 1)
		for content, saying := range map[string]string{flipped: "damaged", `{"version":2}`: "version 2", `{"vers`: "unexpected end"} {
			if err := os.WriteFile(string(fleet.PinFileOf(r.dir, name)), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
			r.refuses(r.start(fleet.Choice{}), saying)
		}
	})
}

func TestASuccessorServesAsSoonAsItIsListed(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		first, pool := r.add(&embedtest.Engine{}), r.start(fleet.Choice{})
		r.succeeds(pool, 1)
		first.Link.Cut()
		r.add(&embedtest.Engine{})
		r.succeeds(pool, 1)
		if _, err := pool.Embed(r.t.Context(), "another", nil); !errors.Is(err, fleet.ErrUnknownModel) {
			t.Error(err)
		}
	})
}

// takingUpTo refuses longer texts, as an engine with a small context does.
func takingUpTo(length int) *embedtest.Engine {
	return &embedtest.Engine{Alter: func(item wire.Item, v space.Vector) wire.Result {
		if len(item.Text) > length {
			return wire.Result{Err: errors.New("too long")}
		}
		return wire.Result{Vector: v}
	}}
}

func TestAnInputGoesToTheOneSatelliteThatTakesItsLength(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(takingUpTo(100))
		r.add(takingUpTo(100))
		slow := takingUpTo(1000)
		slow.Latency = 50 * time.Millisecond
		large, pool := r.add(slow), r.start(fleet.Choice{})
		long := strings.Repeat("a", 500)
		for range 5 {
			result, err := pool.Embed(r.t.Context(), name, []wire.Item{{Text: "short"}, {Text: long}})
			if err != nil || !slices.Equal(result.Vectors[1], embedtest.Vector(long, embedtest.Dim)) || !slices.Contains(result.Satellites, large.DID()) {
				t.Fatalf("got %v from %v", err, result.Satellites)
			}
		}
		_, err := pool.Embed(r.t.Context(), name, []wire.Item{{Text: "short"}, {Text: long + long + long}})
		if refused, ok := errors.AsType[*fleet.ItemError](err); !ok || refused.Index != 1 {
			t.Errorf("an input that nobody takes: %v", err)
		}
	})
}

func TestAVectorOfTheWrongLengthIsNeverServed(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(&embedtest.Engine{Alter: embedtest.Lying(func(string) space.Vector { return slices.Repeat(space.Vector{1}, embedtest.Dim) })})
		if _, err := r.embed(r.start(fleet.Choice{}), 1); err == nil || !strings.Contains(err.Error(), "length 1") {
			t.Errorf("got %v", err)
		}
	})
}

func TestLongTextsAreSplitBySize(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(&embedtest.Engine{})
		items := slices.Repeat([]wire.Item{{Text: strings.Repeat("a", wire.MaxTextBytes)}}, 5)
		if result, err := r.start(fleet.Choice{}).Embed(r.t.Context(), name, items); err != nil || len(result.Vectors) != 5 {
			t.Error(err)
		}
	})
}

func TestAllQueuesOfAModelTakeOneSpace(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(&embedtest.Engine{})
		r.succeeds(r.start(fleet.Choice{}), 1)
		pool := fleet.NewPool(fleet.Config{Ledger: fill(t, []string{"word"}), PinFile: fleet.PinFileOf(r.dir, name)})
		pool.Join(fleet.NewWorker("other", otherWeights().Embed))
		if err := pool.Finish(r.t.Context(), fleet.Patience{}); !errors.Is(err, fleet.ErrNoSpace) {
			t.Errorf("got %v", err)
		}
	})
}
