package fleet_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func TestRequestsWaitTheirTurnUntilTheQueueIsFull(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(&embedtest.Engine{Rate: 100})
		pool := r.start(fleet.Choice{})
		var served, refused atomic.Int64
		var callers sync.WaitGroup
		started := time.Now()
		for _, word := range embedtest.Words(4200) {
			callers.Go(func() {
				result, err := pool.Embed(r.t.Context(), name, []wire.Item{{Text: word}})
				if errors.Is(err, mission.ErrQueueFull) {
					refused.Add(1)
				} else if err == nil && slices.Equal(result.Vectors[0], embedtest.Vector(word, embedtest.Dim)) {
					served.Add(1)
				}
			})
		}
		callers.Wait()
		if took := time.Since(started); served.Load() != 4096 || refused.Load() != 104 || took > 45*time.Second {
			r.t.Errorf("%d were served and %d refused, in %v for 41 s of work", served.Load(), refused.Load(), took)
		}
	})
}

func TestARestartingSatelliteIsWaitedFor(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		s, pool := r.add(&embedtest.Engine{}), r.start(fleet.Choice{})
		r.succeeds(pool, 1)
		restart := func(downtime time.Duration) {
			s.change(func(status *mission.Status) { status.Ready, status.State = false, beacon.Loading })
			time.AfterFunc(downtime, func() { s.change(func(status *mission.Status) { status.Ready = true }) })
			time.Sleep(2 * time.Second)
		}
		restart(25 * time.Second)
		r.succeeds(pool, 1)

		restart(time.Minute)
		started := time.Now()
		if _, err := r.embed(pool, 1); proto.CodeOf(err) != proto.UpstreamUnavailable || time.Since(started).Round(time.Second) != 30*time.Second {
			r.t.Errorf("got %v after %v", err, time.Since(started))
		}
		r.succeeds(pool, 1)
	})
}

func TestAModelThatIsLongGoneIsNotWaitedFor(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		s, pool := r.add(&embedtest.Engine{}), r.start(fleet.Choice{})
		r.succeeds(pool, 1)
		s.Stop()
		time.Sleep(5 * time.Minute)
		started := time.Now()
		if _, err := r.embed(pool, 1); proto.CodeOf(err) != proto.UpstreamUnavailable || time.Since(started) > 2*time.Second {
			r.t.Errorf("got %v after %v", err, time.Since(started))
		}
	})
}

func TestAShortRequestPassesLongOnes(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		r.add(&embedtest.Engine{Latency: 50 * time.Millisecond, Before: func(_ context.Context, items []wire.Item) error {
			if slices.ContainsFunc(items, func(item wire.Item) bool { return len(item.Text) > 1000 }) {
				time.Sleep(8 * time.Second)
			}
			return nil
		}})
		pool := r.start(fleet.Choice{})
		r.succeeds(pool, 1)
		var long sync.WaitGroup
		long.Go(func() {
			if _, err := pool.Embed(r.t.Context(), name, slices.Repeat([]wire.Item{{Text: strings.Repeat("long", 4000)}}, 6)); err != nil {
				r.t.Error(err)
			}
		})
		for range 20 {
			time.Sleep(time.Second)
			started := time.Now()
			if r.succeeds(pool, 1); time.Since(started) > 500*time.Millisecond {
				r.t.Errorf("a short request took %v", time.Since(started))
			}
		}
		long.Wait()
	})
}

func TestARequestThatEndsCostsNoMoreWork(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		engine := takingUpTo(1000)
		engine.Rate = 100
		r.add(engine)
		pool := r.start(fleet.Choice{})
		r.succeeds(pool, 1)
		items := append(slices.Repeat([]wire.Item{{Text: "word"}}, 2000), wire.Item{Text: strings.Repeat("long", 4000)})
		_, err := pool.Embed(r.t.Context(), name, items)
		if refused, ok := errors.AsType[*fleet.ItemError](err); !ok || refused.Index != 2000 {
			r.t.Errorf("a last item that is too long: %v", err)
		}
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		_, err = pool.Embed(ctx, name, items[:2000])
		time.Sleep(time.Minute)
		if !errors.Is(err, context.DeadlineExceeded) || engine.Embedded.Load() > 300 {
			r.t.Errorf("got %v, and %d of 4000 items were computed", err, engine.Embedded.Load())
		}
	})
}

func TestAModestRequestAfterShortOnesTakesOneCall(t *testing.T) {
	simulateSwarm(t, func(r *rig) {
		var calls atomic.Int64
		r.add(&embedtest.Engine{Latency: 5 * time.Millisecond, Before: func(context.Context, []wire.Item) error {
			calls.Add(1)
			return nil
		}})
		pool := r.start(fleet.Choice{})
		for range 30 {
			r.succeeds(pool, 1)
		}
		calls.Store(0)
		for _, count := range []int{0, 16} {
			result, err := pool.Embed(r.t.Context(), name, slices.Repeat([]wire.Item{{Text: strings.Repeat("a word ", 10)}}, count))
			if err != nil || len(result.Vectors) != count {
				r.t.Errorf("%d items gave %d vectors: %v", count, len(result.Vectors), err)
			}
		}
		if calls.Load() != 1 {
			r.t.Errorf("it took %d calls", calls.Load())
		}
	})
}
