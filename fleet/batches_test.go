package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
)

func TestSharesFollowSpeed(t *testing.T) {
	simulate(t, 20_000, fleet.Choice{}, func(t *testing.T, r *run) {
		total := 0.0
		for i := range 16 {
			rate := 3 * math.Pow(1.35, float64(i))
			total += rate
			r.join(honest(fmt.Sprint("s", i), rate))
		}
		// The slowest takes six seconds over its probes, and the space waits for them.
		working := r.mustFinish().Seconds() - 6
		if share := 20_000 / total / working; share < 0.9 {
			t.Errorf("%.0f%% of the summed rate", 100*share)
		}
	})
}

func TestBatchesFillLlamaServersPasses(t *testing.T) {
	simulate(t, 5000, fleet.Choice{}, func(t *testing.T, r *run) {
		var inWholePasses atomic.Int64
		engine := honest("llama", 90)
		engine.Before = func(_ context.Context, items []wire.Item) error {
			if len(items)%64 == 0 {
				inWholePasses.Add(int64(len(items)))
			}
			return nil
		}
		r.join(engine)
		if r.mustFinish(); inWholePasses.Load() < 4800 {
			t.Errorf("%d of 5000 words went in whole passes", inWholePasses.Load())
		}
	})
}

func TestASlowLinkDoesNotStarveAWorker(t *testing.T) {
	simulate(t, 10_000, fleet.Choice{}, func(t *testing.T, r *run) {
		r.join(&embedtest.Engine{Name: "far", Rate: 200, Latency: 400 * time.Millisecond})
		if took := r.mustFinish(); took > 58*time.Second {
			t.Errorf("50 s of work took %v", took)
		}
	})
}

func TestNeighboursStayTogether(t *testing.T) {
	simulate(t, 5000, fleet.Choice{}, func(t *testing.T, r *run) {
		var breaks atomic.Int64
		for _, name := range []string{"a", "b"} {
			engine := honest(name, 1000)
			engine.Before = func(_ context.Context, items []wire.Item) error {
				for i := 1; i < len(items); i++ {
					if at, _ := slices.BinarySearch(r.words, items[i].Key); at == 0 || r.words[at-1] != items[i-1].Key {
						breaks.Add(1)
					}
				}
				return nil
			}
			r.join(engine)
		}
		if r.mustFinish(); breaks.Load() > 150 {
			t.Errorf("%d items did not follow their neighbour", breaks.Load())
		}
	})
}

func TestWorkOfALostWorkerIsReissued(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"dead":    func(context.Context) error { return errors.New("connection reset") },
		"busy":    func(context.Context) error { return fleet.ErrBusy },
		"stalled": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 4000, fleet.Choice{}, func(t *testing.T, r *run) {
				lost := honest("lost", 500)
				lost.Before = func(ctx context.Context, _ []wire.Item) error {
					if lost.Embedded.Load() > 1000 {
						return fault(ctx)
					}
					return nil
				}
				r.join(lost, honest("stays", 500))
				if took := r.mustFinish(); took > 15*time.Second || r.ledger.Work("lost").Made < 900 {
					t.Errorf("took %v, and kept %d of its vectors", took, r.ledger.Work("lost").Made)
				}
			})
		})
	}
}

func TestAJoinerGetsWorkAndOutlastsTheFirst(t *testing.T) {
	simulate(t, 4000, fleet.Choice{}, func(t *testing.T, r *run) {
		r.join(honest("first", 200))
		time.AfterFunc(5*time.Second, func() { r.Leave("first") })
		r.joinAfter(5*time.Minute, honest("joiner", 200))
		if r.mustFinish(); r.ledger.Work("first").Confirmed == 0 || r.ledger.Work("joiner").Made < 3000 {
			t.Errorf("work: %+v", r.ledger.Works())
		}
	})
}

func TestNobodyToDoTheWork(t *testing.T) {
	simulate(t, 10, fleet.Choice{}, func(_ *testing.T, r *run) { r.mustStop("no Satellite was found") })
}

func TestOneBadItemCostsNoOther(t *testing.T) {
	for _, workers := range []int{1, 2} {
		simulate(t, 2000, fleet.Choice{}, func(_ *testing.T, r *run) {
			refused, nan, short, crash := r.words[3], r.words[40], r.words[41], r.words[1500]
			for i := range workers {
				engine := honest(fmt.Sprint("s", i), 1000)
				engine.Before = func(_ context.Context, items []wire.Item) error {
					if slices.ContainsFunc(items, func(item wire.Item) bool { return item.Key == crash }) {
						return errors.New("the engine crashed")
					}
					return nil
				}
				engine.Alter = func(item wire.Item, v space.Vector) wire.Result {
					switch item.Key {
					case refused:
						return wire.Result{Err: errors.New("too long")}
					case nan:
						v[0] = float32(math.NaN())
					case short:
						v = v[1:]
					}
					return wire.Result{Vector: v}
				}
				r.join(engine)
			}
			r.mustFinish(refused, nan, short, crash)
		})
	}
}

func TestAKeyThatOneRefusesGoesToAnother(t *testing.T) {
	simulate(t, 500, fleet.Choice{}, func(_ *testing.T, r *run) {
		small := honest("small", 1000)
		small.Alter = func(item wire.Item, v space.Vector) wire.Result {
			if item.Key >= r.words[100] {
				return wire.Result{Err: errors.New("too long for this engine")}
			}
			return wire.Result{Vector: v}
		}
		r.join(small, honest("large", 100))
		r.mustFinish()
	})
}
