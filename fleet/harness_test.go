package fleet_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// run is a pool over a list of words, in simulated time.
type run struct {
	*fleet.Pool
	t      *testing.T
	ledger *ledger.Ledger
	words  []string
}

func simulate(t *testing.T, words int, choice fleet.Choice, test func(*testing.T, *run)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &run{t: t, words: embedtest.Words(words)}
		r.ledger = fill(t, r.words)
		r.Pool = fleet.NewPool(fleet.Config{Ledger: r.ledger, Choice: choice, Settle: time.Second})
		test(t, r)
	})
}

func fill(tb testing.TB, words []string) *ledger.Ledger {
	l, err := ledger.Open(tb.TempDir(), nil)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = l.Remove() })
	for _, word := range words {
		if _, _, err := l.Add(wire.Item{Key: word, Text: word}); err != nil {
			tb.Fatal(err)
		}
	}
	return l
}

func (r *run) join(engines ...*embedtest.Engine) {
	for _, engine := range engines {
		r.Join(engine.Worker())
	}
}

func (r *run) joinAfter(delay time.Duration, engine *embedtest.Engine) {
	time.AfterFunc(delay, func() { r.join(engine) })
}

func (r *run) finish() error {
	return r.Finish(r.t.Context(), fleet.Patience{AtStart: 30 * time.Second, Midway: 10 * time.Minute})
}

// mustFinish checks that every word but those that failed has its own vector, and returns the time taken.
func (r *run) mustFinish(failed ...string) time.Duration {
	r.t.Helper()
	started := time.Now()
	if err := r.finish(); err != nil {
		r.t.Fatal(err)
	}
	for id, word := range r.words {
		v, err := r.ledger.Vector(ledger.ID(id)), r.ledger.Flush()
		if slices.Contains(failed, word) {
			if v != nil || r.ledger.Failure(ledger.ID(id)) == "" {
				r.t.Fatalf("%s should have failed", word)
			}
		} else if err != nil || !slices.Equal(v, embedtest.Vector(word, embedtest.Dim)) {
			r.t.Fatalf("%s does not have its vector (%v, %q)", word, err, r.ledger.Failure(ledger.ID(id)))
		}
	}
	return time.Since(started)
}

func (r *run) mustStop(phrases ...string) {
	r.t.Helper()
	err := r.finish()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			r.t.Fatalf("got %v, want %q", err, phrase)
		}
	}
}

func (r *run) mustBar(id, phrase string) {
	r.t.Helper()
	if _, reason := r.WorkFor(id); !strings.Contains(reason, phrase) || r.ledger.Work(id).Made != 0 {
		r.t.Errorf("%s has %d vectors and the reason %q, want none and %q", id, r.ledger.Work(id).Made, reason, phrase)
	}
}

func honest(name string, rate float64) *embedtest.Engine {
	return &embedtest.Engine{Name: name, Rate: rate, Latency: 5 * time.Millisecond}
}
