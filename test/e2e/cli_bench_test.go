package e2e

import (
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// BenchmarkCommand times whole commands, from the start of the process through joining, the auction
// and the mission to its exit. The engines take next to no time; --version is the floor.
func BenchmarkCommand(b *testing.B) {
	m := newMachine(b)
	m.node("star", "--engine-url", enginetest.Start(b, enginetest.Instant(64)).URL)
	m.node("satellite", "--model", modeltest.TinyQwen2(b))
	for _, c := range []struct {
		name, stdin string
		args        []string
	}{
		{"version", "", []string{"--version"}},
		{"ask", "Hi", []string{"ask", "-"}},
		{"ask-500kB", strings.Repeat("word ", 100_000), []string{"ask", "-"}},
		{"call", `{"key": "a", "text": "cat"}`, []string{"call", "runHiddenEmbed", "-"}},
		{"peers", "", []string{"peers"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				if ended := m.pipe(c.stdin, c.args...); ended.status != 0 {
					b.Fatal(ended.stderr)
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms")
		})
	}
}
