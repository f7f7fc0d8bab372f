package embedsat

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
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
