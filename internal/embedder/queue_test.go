package embedder

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func enqueue(ctx context.Context, q *queue, inputs ...[]int32) *request {
	r := newRequest(ctx, asSequences(inputs), func(sequence) error { return nil })
	q.add(r)
	return r
}

// distinct returns inputs that share no prefix.
func distinct(count, length int) (inputs [][]int32) {
	for id := range int32(count) {
		inputs = append(inputs, slices.Repeat([]int32{id}, length))
	}
	return inputs
}

func TestSharedPrefixesAndDuplicatesAreOneNode(t *testing.T) {
	got := newTree([]int32{9}, asSequences([][]int32{{1, 2, 3}, {4}, {1, 2}, {1, 5}, {1, 2, 3}}))
	want := []node{{9, 0, -1, 0}, {1, 0, 0, 1}, {2, 0, 1, 2}, {3, 0, 2, 3}, {5, 0, 1, 2}, {4, 0, 0, 1}}
	if !slices.Equal(got.nodes, want) || !slices.Equal(got.ends, []int{3, 5, 2, 4, 3}) || got.longest != 4 {
		t.Errorf("got %+v", got)
	}
}

func TestANewcomerJoinsTheNextBatch(t *testing.T) {
	q := newQueue(100, true)
	large := enqueue(t.Context(), q, distinct(500, 2)...)
	q.next(everyRequest)
	small := enqueue(t.Context(), q, distinct(3, 2)...)
	if b := q.next(everyRequest); len(small.waiting) != 0 || len(b.items) != 50 || len(large.waiting) != 500-50-47 {
		t.Errorf("a batch of %d left %d small and %d large items", len(b.items), len(small.waiting), len(large.waiting))
	}
}

func TestEqualRequestsEndOneByOne(t *testing.T) {
	q := newQueue(100, true)
	first, second := enqueue(t.Context(), q, distinct(500, 2)...), enqueue(t.Context(), q, distinct(500, 2)...)
	for len(first.waiting) > 0 {
		q.next(everyRequest)
	}
	if left := len(second.waiting); left < 250 || left > 400 {
		t.Errorf("the second has %d of 500 items left as the first ends", left)
	}
}

func TestLongInputsTakeTurnsAndAreNotStarved(t *testing.T) {
	q := newQueue(100, true)
	enqueue(t.Context(), q, distinct(5000, 2)...)
	first, second := enqueue(t.Context(), q, distinct(9, 1000)...), enqueue(t.Context(), q, distinct(9, 1000)...)
	for range 6 {
		if b := q.next(everyRequest); len(slices.DeleteFunc(b.items, func(it item) bool { return len(it.tokens) < 1000 })) > 1 {
			t.Fatal("two long inputs are in one batch")
		}
	}
	if len(first.waiting) > 7 || len(second.waiting) > 7 {
		t.Errorf("six batches left %d and %d of 9", len(first.waiting), len(second.waiting))
	}
}

func TestInputsWithALongSharedPrefixRunTogether(t *testing.T) {
	q := newQueue(100, true)
	var inputs [][]int32
	for _, ending := range distinct(20, 2) {
		inputs = append(inputs, append(make([]int32, 1000), ending...))
	}
	enqueue(t.Context(), q, slices.Repeat(inputs, 10)...)
	if b := q.next(everyRequest); len(b.items) != 200 {
		t.Errorf("the batch has %d of 200 items", len(b.items))
	}
}

func TestACancelledRequestIsDropped(t *testing.T) {
	q := newQueue(100, true)
	ctx, cancel := context.WithCancel(t.Context())
	enqueue(ctx, q, distinct(500, 2)...)
	q.next(everyRequest)
	cancel()
	if b := q.next(everyRequest); len(b.items) != 0 || len(q.requests) != 0 {
		t.Errorf("%d items still ran", len(b.items))
	}
}

func TestAPassStopsWithinAChunk(t *testing.T) {
	config := tinyConfig(t)
	w := must(openWeights(config.Dir, 0))
	defer w.close()
	p := newPass(w, kernel.Available()[0], 1, model.PoolMean)
	if err := p.use(t.Context(), cache{}, floatPrecision); err != nil {
		t.Fatal(err)
	}
	asked := 0
	_, err := p.embed(asSequences(distinct(1, 3*chunkRows)), func() error {
		asked++
		if asked == 2 {
			return errAbandoned
		}
		return nil
	})
	if computed := slices.Index(p.keys.Data, 0) / p.keys.Stride; !errors.Is(err, errAbandoned) || computed != chunkRows {
		t.Errorf("the pass ended with %v after %d rows", err, computed)
	}
}

func TestATeamRunsEveryTaskOnceAndAMemberOneAtATime(t *testing.T) {
	for size := 1; size <= 5; size++ {
		threads, busy := newTeam(size), make([]atomic.Bool, size)
		stop := threads.startHelpers()
		for round := range 200 {
			lanes, tasks := 1+round%4, round%23
			runs := make([]int, lanes*tasks)
			threads.eachLane(lanes, func(member, lane int) {
				threads.each(member, tasks, func(member, task int) {
					if busy[member].Swap(true) {
						t.Error("two tasks have one member's memory")
					}
					runs[lane*tasks+task]++
					busy[member].Store(false)
				})
			})
			if slices.ContainsFunc(runs, func(n int) bool { return n != 1 }) {
				t.Errorf("%d members ran the tasks %v times", size, runs)
			}
		}
		stop()
	}
}

func TestShortWorkPassesLongWorkAndChangesNothing(t *testing.T) {
	for name, config := range map[string]Config{"decoder": tinyConfig(t), "encoder": encoderConfig(t, modeltest.TinyBERT(t))} {
		config.threads = 1
		e, long, short := open(t, config), []int32{1}, randomInputs(3, 9)
		for len(long) < 500 {
			long = append(long, int32(len(long)%97))
		}
		wantLong, wantShort := embed(t, e, long), embed(t, e, short...)

		w := must(openWeights(config.Dir, 0))
		p, q := newPass(w, kernel.Available()[0], 1, model.PoolMean), newQueue(chunkRows, w.isDecoder())
		config.Log = slog.New(slog.DiscardHandler)
		must(p.calibrate(t.Context(), config, asSequences(config.Probes)))
		slow, early := enqueue(t.Context(), q, long), enqueue(t.Context(), q, short...)
		b := q.next(everyRequest)
		var late *request
		chunks := 0
		b.run(t.Context(), p, func() {
			chunks++
			if chunks == 3 { // within a layer
				late = enqueue(t.Context(), q, short...)
			}
			q.letShortWorkPass(t.Context(), p, &b)()
			if early.results[0].Vector == nil || late != nil && late.results[0].Vector == nil {
				t.Fatalf("%s: short work still waits after %d chunks", name, chunks)
			}
		})
		for r, want := range map[*request][][]float32{slow: wantLong, early: wantShort, late: wantShort} {
			<-r.done
			if !slices.EqualFunc(r.results, want, func(got Result, want []float32) bool { return slices.Equal(got.Vector, want) }) {
				t.Errorf("%s: an interruption changed a vector", name)
			}
		}
		_ = w.close()
	}
}
