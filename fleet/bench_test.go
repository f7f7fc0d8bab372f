package fleet_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
)

// BenchmarkUnequalFleet runs 16 simulated Satellites, the fastest 50 times the slowest and each
// 5 ms away, in real time. Probes, spot checks and the uneven end all count against the result.
func BenchmarkUnequalFleet(b *testing.B) {
	const keys = 200_000
	for b.Loop() {
		pool := fleet.NewPool(fleet.Config{Ledger: fill(b, embedtest.Words(keys))})
		summed := 0.0
		for i := range 16 {
			engine := honest(fmt.Sprint("s", i), 50*math.Pow(50, float64(i)/15))
			summed += engine.Rate
			pool.Join(engine.Worker())
		}
		started := time.Now()
		if err := pool.Finish(b.Context(), fleet.Patience{AtStart: time.Minute, Midway: time.Minute}); err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(100*keys/time.Since(started).Seconds()/summed, "%-of-summed-rate")
	}
}
