package embedsat

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// BenchmarkSmallCalls sends one word a call, from one caller and then from as many as there are slots.
func BenchmarkSmallCalls(b *testing.B) {
	var words []string
	for _, ref := range modeltest.SmolLM2Vectors(b) {
		words = append(words, strings.Fields(ref.Text)...)
	}
	seen := map[string]bool{}
	for _, word := range words {
		if len(seen) < 128 && len(word) < 20 {
			seen[word] = true
		}
	}
	for _, engine := range []string{Builtin, LlamaCpp} {
		b.Run(engine, func(b *testing.B) {
			s := start(b, Config{Model: modeltest.SmolLM2(b), Engine: engine})
			timed := func(callers int) time.Duration {
				queue := make(chan string, len(seen))
				for word := range seen {
					queue <- word
				}
				close(queue)
				began := time.Now()
				var group sync.WaitGroup
				for range callers {
					group.Go(func() {
						for word := range queue {
							if _, err := s.CallTool(b.Context(), wire.Tool, wire.Request{Items: texts(word), Single: true}.Value()); err != nil {
								b.Error(err)
							}
						}
					})
				}
				group.Wait()
				return time.Since(began)
			}
			var alone, together time.Duration
			for b.Loop() {
				alone += timed(1)
				together += timed(defaultSlots)
			}
			b.ReportMetric(float64(b.N*len(seen))/together.Seconds(), "calls/s")
			b.ReportMetric(float64(alone)/float64(together), "x-one-caller")
		})
	}
}

// BenchmarkTenTimesTheBatch compares a call of 500 items with one of 50, for each item, over real libp2p and
// counting both ends. One layer of the model keeps the engine from hiding the rest.
func BenchmarkTenTimesTheBatch(b *testing.B) {
	satellite, err := New(Config{Model: modeltest.SmolLM2(b), Layer: 1})
	if err != nil {
		b.Fatal(err)
	}
	swarm := nodetest.Loopback(b)
	want := mission.Want{Providers: []proto.DID{swarm.Add(node.Config{Service: satellite}).DID()}}
	caller := swarm.Add(node.Config{}).Caller()
	if _, err := satellite.WaitReady(b.Context()); err != nil {
		b.Fatal(err)
	}
	type cost struct{ seconds, bytes float64 }
	call := func(b *testing.B, count int, packed bool, perItem *cost) {
		request := wire.Request{Items: texts(embedtest.Words(count)...), Packed: packed}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began := time.Now()
		result, err := caller.CallTool(b.Context(), want, wire.Tool, request.Value())
		if err != nil {
			b.Fatal(err)
		}
		if reply, err := wire.ParseReply(result.Value, request); err != nil || reply.Results[count-1].Err != nil {
			b.Fatalf("got %.200v, %v", reply, err)
		}
		perItem.seconds += time.Since(began).Seconds() / float64(count)
		runtime.ReadMemStats(&after)
		perItem.bytes += float64(after.TotalAlloc-before.TotalAlloc) / float64(count)
	}
	for _, form := range []string{"base64", "packed"} {
		b.Run(form, func(b *testing.B) {
			call(b, 500, form == "packed", new(cost))
			var usual, tenfold cost
			for b.Loop() {
				call(b, 50, form == "packed", &usual)
				call(b, 500, form == "packed", &tenfold)
			}
			b.ReportMetric(tenfold.seconds/usual.seconds, "x-time-per-item")
			b.ReportMetric(tenfold.bytes/usual.bytes, "x-bytes-per-item")
			b.ReportMetric(1e6*tenfold.seconds/float64(b.N), "µs/item")
			b.ReportMetric(tenfold.bytes/float64(b.N), "B/item")
		})
	}
}
