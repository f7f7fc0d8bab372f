package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

// BenchmarkIdleStar measures the binary as `make install` leaves it, and the memory of a Star that has joined a bootstrap.
func BenchmarkIdleStar(b *testing.B) {
	m, forTests := newMachine(b), binary
	mustRun(b, "make", "-C", "../..", "install", "PREFIX="+m.dir)
	binary = filepath.Join(m.dir, "bin", "fhsnode")
	b.Cleanup(func() { binary = forTests })
	file, err := os.Stat(binary)
	if err != nil {
		b.Fatal(err)
	}
	m.env = []string{"NODE_EXTRA_CA_CERTS="} // With it, a node loads the system's certificates too.
	star := m.node("star", "--engine-url", enginetest.Start(b, enginetest.Instant(64)).URL, "--bootstrap", m.node("bootstrap").addr())
	for b.Loop() {
		time.Sleep(5 * time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(residentMegabytes(star), "RSS-MB")
	b.ReportMetric(float64(file.Size())/1e6, "binary-MB")
}
