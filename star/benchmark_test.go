package star

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(time.Millisecond)
}

// BenchmarkCache times, on a real llama-server, a hit against generating the answer, and what a miss adds to a mission.
func BenchmarkCache(b *testing.B) {
	r := startReal(b, Config{Cache: openCache(b)})
	r.current.Load().models[0].callsTools.wait(b.Context(), time.Hour)
	for _, size := range []struct {
		name      string
		sentences int
	}{{"short", 0}, {"1000-tokens", 70}} {
		var notes strings.Builder
		for i := range size.sentences {
			fmt.Fprintf(&notes, "Train %d leaves the station at %d o'clock. ", i, i%12+1)
		}
		asked := notes.String() + capitalQuestion
		began := time.Now()
		r.settled(question(asked, nil))
		generating := medianMillis([]time.Duration{time.Since(began)})

		b.Run("hit/"+size.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				if completion, err := r.try(question(asked, nil)); err != nil || !completion.Report.Cached {
					b.Fatalf("%v, %v", completion, err)
				}
				times = append(times, time.Since(began))
			}
			b.ReportMetric(medianMillis(times), "ms/hit")
			b.ReportMetric(generating/medianMillis(times), "x-generating")
		})
		// All that a miss adds comes before the mission asks for its slot: the write follows the answer.
		b.Run("miss/"+size.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				request := question(fmt.Sprint(asked, time.Now().UnixNano()), nil)
				began := time.Now()
				if _, err := r.Chat(b.Context(), request, refusingTurn{}); proto.CodeOf(err) != proto.Overloaded {
					b.Fatal(err)
				}
				times = append(times, time.Since(began))
			}
			b.ReportMetric(medianMillis(times), "ms-extra/miss")
		})
	}
}

type refusingTurn struct{}

func (refusingTurn) TakeSlot(context.Context) error { return proto.Errorf(proto.Overloaded, "no slot") }
func (refusingTurn) Delta(string)                   {}
