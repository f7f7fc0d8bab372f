package gateway

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/star"
)

// conversation is a size of chat: its messages, the words of each, and the tokens of its answer.
type conversation struct{ messages, words, answer int }

// cost returns a function that holds the conversation once, through a gateway and a Star in this process.
func (c conversation) cost(b *testing.B) func() (seconds, allocated float64) {
	swarm := nodetest.Loopback(b)
	service, err := star.New(star.Config{EngineURL: enginetest.Start(b, enginetest.Instant(c.answer)).URL, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		b.Fatal(err)
	}
	provider := swarm.Add(node.Config{Service: service})
	r := serve(b, swarm.Add(node.Config{}), provider)
	turn := []map[string]string{{"role": "assistant", "content": strings.Repeat("word ", c.words)}, {"role": "user", "content": strings.Repeat("mot ", c.words)}}
	body, _ := json.Marshal(map[string]any{"stream": true, "messages": slices.Repeat(turn, c.messages/2)})
	return func() (float64, float64) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began := time.Now()
		response := r.post(b.Context(), string(body))
		if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
			b.Fatal(response.Status, err)
		}
		took := time.Since(began)
		runtime.ReadMemStats(&after)
		return took.Seconds(), float64(after.TotalAlloc - before.TotalAlloc)
	}
}

// BenchmarkTenfold compares a large chat with one ten times as large. Work that grows in step gives at most 10.
func BenchmarkTenfold(b *testing.B) {
	for _, c := range []struct {
		name           string
		usual, tenfold conversation
	}{
		{"prompt", conversation{2, 10_000, 8}, conversation{2, 100_000, 8}},
		{"messages", conversation{400, 20, 8}, conversation{4000, 20, 8}},
		{"answer", conversation{2, 20, 2000}, conversation{2, 20, 20_000}},
	} {
		b.Run(c.name, func(b *testing.B) {
			usual, tenfold := c.usual.cost(b), c.tenfold.cost(b)
			var times, memories []float64
			for b.Loop() {
				seconds, allocated := usual()
				moreSeconds, moreAllocated := tenfold()
				times, memories = append(times, moreSeconds/seconds), append(memories, moreAllocated/allocated)
			}
			slices.Sort(times)
			slices.Sort(memories)
			b.ReportMetric(times[len(times)/2], "x-time")
			b.ReportMetric(memories[len(memories)/2], "x-memory")
		})
	}
}
