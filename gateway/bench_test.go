package gateway

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/star"
)

// BenchmarkDialects streams one answer in each dialect in turn, through a gateway and a Star in this process,
// from an engine that takes no time. It reports each one's median time as a share of that of Chat Completions.
// Its second route, /chat/completions, runs the same code, and so shows the noise.
func BenchmarkDialects(b *testing.B) {
	const rounds = 250
	service, err := star.New(star.Config{EngineURL: enginetest.Start(b, enginetest.Config{Slots: 4, ContextTokens: 1 << 20, Chat: enginetest.Instant(16).Chat}).URL})
	if err != nil {
		b.Fatal(err)
	}
	swarm := nodetest.Loopback(b)
	provider := swarm.Add(node.Config{Service: service})
	r := serve(b, swarm.Add(node.Config{}), provider)
	paths := []string{chatPath, responsesPath, messagesPath, ollamaPath, "/api/generate", "/v1/completions", "/chat/completions"}
	for _, c := range []struct{ name, prompt string }{{"short", "Hi"}, {"100kB", strings.Repeat(`A line of 25 bytes here.\n`, 4000)}} {
		b.Run(c.name, func(b *testing.B) {
			times := map[string][]time.Duration{}
			for b.Loop() {
				for range rounds * len(paths) {
					path := paths[rand.IntN(len(paths))]
					body := `{"stream":true,` + strings.Replace(cmp.Or(greetings[path], hello), "Hi", c.prompt, 1) + `}`
					began := time.Now()
					response, err := http.Post(r.url+path, "application/json", strings.NewReader(body))
					if err != nil {
						b.Fatal(err)
					}
					text, _ := io.ReadAll(response.Body)
					times[path] = append(times[path], time.Since(began))
					if response.Body.Close(); !strings.Contains(string(text), "word15") {
						b.Fatalf("%s: %s", path, text)
					}
				}
			}
			median := func(path string) float64 {
				return slices.Sorted(slices.Values(times[path]))[len(times[path])/2].Seconds()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*median(chatPath), "chat-ms")
			for _, path := range paths[1:] {
				b.ReportMetric(median(path)/median(chatPath), "x"+path)
			}
		})
	}
}
