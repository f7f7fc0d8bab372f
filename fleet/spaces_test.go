package fleet_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
)

// blur turns a vector by about the cosine that 4-bit weights do.
func blur(item wire.Item, v space.Vector) wire.Result {
	for i, x := range embedtest.Vector("blur "+embedtest.Text(item), len(v)) {
		v[i] += 0.14 * (x - v[i])
	}
	v.Normalize()
	return wire.Result{Vector: v}
}

func TestOtherSpacesAreLeftOutThoughTheyComeFirst(t *testing.T) {
	simulate(t, 1000, fleet.Choice{}, func(_ *testing.T, r *run) {
		r.join(&embedtest.Engine{Name: "last", Space: space.Want{Pooling: space.Last}},
			&embedtest.Engine{Name: "bare", Space: space.Want{Lead: new("")}},
			&embedtest.Engine{Name: "station", Space: space.Want{Lead: new(""), Pooling: space.Unknown}, Alter: blur},
			&embedtest.Engine{Name: "raw", Space: space.Want{Raw: new(true)}})
		r.joinAfter(10*time.Second, honest("right", 100))
		r.joinAfter(13*time.Second, &embedtest.Engine{Name: "4-bit", Alter: blur})
		r.mustFinish()
		r.mustBar("last", "last pooling instead of mean")
		r.mustBar("bare", "no lead")
		r.mustBar("station", "its probes differ")
		r.mustBar("raw", "raw length")
		r.mustBar("4-bit", "its probes differ")
	})
}

func TestTwoSpacesStopTheJobUntilOneIsChosen(t *testing.T) {
	twoSpaces := func(r *run) {
		r.join(&embedtest.Engine{Name: "4-bit", Alter: blur})
		r.joinAfter(500*time.Millisecond, honest("right", 0.4))
	}
	simulate(t, 100, fleet.Choice{}, func(t *testing.T, r *run) {
		twoSpaces(r)
		if r.mustStop("several spaces", "space-of", "4-bit", "right"); r.ledger.Tally().Stored != 0 {
			t.Error("vectors were stored")
		}
	})
	simulate(t, 100, fleet.Choice{SpaceOf: "right"}, func(_ *testing.T, r *run) {
		twoSpaces(r)
		r.mustFinish()
		r.mustBar("4-bit", "its probes differ")
	})
}

func TestKnownVectorsDecide(t *testing.T) {
	known := fleet.Choice{Known: &fleet.Samples{Items: []wire.Item{{Key: "old", Text: "old"}}, Vectors: []space.Vector{embedtest.Vector("old", embedtest.Dim)}}}
	simulate(t, 100, known, func(_ *testing.T, r *run) {
		r.join(&embedtest.Engine{Name: "4-bit", Alter: blur}, &embedtest.Engine{Name: "early", Space: space.Want{Layer: new(8)}})
		r.mustFinish()
		r.mustBar("4-bit", "does not reproduce")
	})
	simulate(t, 100, known, func(_ *testing.T, r *run) {
		r.join(&embedtest.Engine{Name: "4-bit", Alter: blur})
		r.mustStop("does not reproduce")
	})
}

func TestARestartWithOtherWeightsIsNoticed(t *testing.T) {
	simulate(t, 3000, fleet.Choice{}, func(t *testing.T, r *run) {
		swapped := honest("swapped", 300)
		swapAt(swapped, time.Now().Add(4*time.Second))
		r.join(swapped, honest("right", 300))
		r.mustFinish()
		if _, reason := r.WorkFor("swapped"); reason == "" || r.ledger.Work("swapped").Made == 0 {
			t.Errorf("reason %q, work %+v", reason, r.ledger.Works())
		}
	})
}

// swapAt gives an engine other weights from a time on.
func swapAt(engine *embedtest.Engine, at time.Time) {
	engine.Alter = func(item wire.Item, v space.Vector) wire.Result {
		if time.Now().After(at) {
			return blur(item, v)
		}
		return wire.Result{Vector: v}
	}
}

func TestAnOldCallAnsweredInANewSpaceCountsForNothing(t *testing.T) {
	simulate(t, 9000, fleet.Choice{}, func(t *testing.T, r *run) {
		swapped, started := honest("swapped", 300), time.Now()
		swapAt(swapped, started.Add(12*time.Second))
		var stalled atomic.Bool
		swapped.Before = func(_ context.Context, items []wire.Item) error {
			if items[0].Key == r.words[0] && !stalled.Swap(true) {
				time.Sleep(20 * time.Second)
			}
			return nil
		}
		r.join(swapped)
		r.joinAfter(10*time.Second, swapped) // It asks for more, so its overdue call is set aside.
		time.AfterFunc(25*time.Second, func() {
			if r.ledger.Vector(0) != nil {
				t.Error("a vector of another space was stored")
			}
			r.join(honest("right", 3000))
		})
		r.mustFinish()
	})
}

// plausible is a lie that is always the same, and looks like a vector of the space.
func plausible(text string) space.Vector { return embedtest.Vector("not "+text, embedtest.Dim) }

func liar(lie func(string) space.Vector) *embedtest.Engine {
	return &embedtest.Engine{Name: "liar", Rate: 2000, Alter: embedtest.Lying(lie)}
}

func TestALiarsWorkIsDropped(t *testing.T) {
	noise := func(string) space.Vector { return embedtest.Noise(embedtest.Dim) }
	var memory sync.Map
	fixedNoise := func(text string) space.Vector {
		v, _ := memory.LoadOrStore(text, noise(text))
		return slices.Clone(v.(space.Vector))
	}
	for name, c := range map[string]struct {
		lie    func(string) space.Vector
		honest int
		delay  time.Duration
	}{
		"noise":                    {noise, 1, 0},
		"noise, alone at first":    {noise, 1, 20 * time.Second},
		"the same noise each time": {fixedNoise, 1, 0},
		"plausible at random":      {func(text string) space.Vector { return plausible(text + fmt.Sprint(rand.Int())) }, 1, 0},
		"plausible and outvoted":   {plausible, 2, 0},
		"on one key in a hundred": {func(text string) space.Vector {
			if strings.HasSuffix(text, "37") {
				return noise(text)
			}
			return embedtest.Vector(text, embedtest.Dim)
		}, 1, 0},
		"only near the end": {func(text string) space.Vector {
			if text > "w002000" {
				return noise(text)
			}
			return embedtest.Vector(text, embedtest.Dim)
		}, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3000, fleet.Choice{}, func(_ *testing.T, r *run) {
				r.join(liar(c.lie))
				for i := range c.honest {
					r.joinAfter(c.delay, honest(fmt.Sprint("s", i), 300))
				}
				r.mustFinish()
				r.mustBar("liar", "it")
			})
		})
	}
}

func TestOneAgainstOneWaitsForAThird(t *testing.T) {
	simulate(t, 3000, fleet.Choice{}, func(t *testing.T, r *run) {
		r.join(liar(plausible), honest("right", 300))
		r.mustStop("start a third")
		if shown := r.ledger.Work("liar").Checked; shown != 0 {
			t.Errorf("%d of the liar's vectors count", shown)
		}
	})
	simulate(t, 3000, fleet.Choice{}, func(_ *testing.T, r *run) {
		r.join(liar(plausible), honest("right", 300))
		r.joinAfter(20*time.Second, honest("third", 300))
		r.mustFinish()
		r.mustBar("liar", "other workers agree")
	})
}

func TestALiarThatHasGoneLosesItsWork(t *testing.T) {
	simulate(t, 6000, fleet.Choice{}, func(_ *testing.T, r *run) {
		r.join(liar(plausible))
		time.AfterFunc(3*time.Second, func() { r.Leave("liar") })
		r.joinAfter(time.Minute, honest("right", 1000))
		r.mustFinish()
	})
}

func TestAFastWorkerIsCheckedAsCloselyInFewerCalls(t *testing.T) {
	const words, rate = 40_000, 5000
	simulate(t, words, fleet.Choice{}, func(t *testing.T, r *run) {
		var checks, samples atomic.Int64
		// As in the built-in engine, a check does not wait behind the batches.
		batches, shortCalls := honest("a", rate), honest("a", 0)
		r.Join(fleet.NewWorker("a", func(ctx context.Context, items []wire.Item) (wire.Reply, error) {
			isProbe := func(item wire.Item) bool { return strings.HasPrefix(item.Key, fleet.ProbePrefix) }
			if last := len(items) - 1; !isProbe(items[0]) && isProbe(items[last]) {
				checks.Add(1)
				samples.Add(int64(last))
				return shortCalls.Embed(ctx, items)
			}
			return batches.Embed(ctx, items)
		}))
		r.mustFinish()
		if checks.Load() > 3*words/rate || samples.Load() < words/270 {
			t.Errorf("%d checks recomputed %d of %d vectors", checks.Load(), samples.Load(), words)
		}
	})
}
