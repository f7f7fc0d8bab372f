package search

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

// BenchmarkRank times a question's search, without its embedding, on synthetic chunks of 120 words
// with random vectors. The words follow Zipf's law, so the question has common and rare ones.
func BenchmarkRank(b *testing.B) {
	for _, size := range []struct{ files, chunks int }{{100, 100}, {10_000, 1}, {1000, 100}} {
		b.Run(fmt.Sprintf("%d-files-of-%d", size.files, size.chunks), func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 2))
			zipf := rand.NewZipf(random, 1.1, 2, 50_000)
			text := func(words int) string {
				var text strings.Builder
				for range words {
					fmt.Fprintf(&text, "word%x ", zipf.Uint64())
				}
				return text.String()
			}
			packed := make([]byte, 64*packedSize(testDim))
			for i := range 64 {
				pack(packed[i*packedSize(testDim):][:packedSize(testDim)], randomVector(random, testDim))
			}
			before := liveHeap()
			documents := make([]*document, size.files)
			for i := range documents {
				chunks := make([]chunk, size.chunks)
				for j := range chunks {
					chunks[j].text = text(120)
				}
				d, parts := newDocument("file", chunks)
				d.vectors = make([]byte, len(parts)*packedSize(testDim))
				for filled := 0; filled < len(d.vectors); {
					filled += copy(d.vectors[filled:], packed[random.IntN(64)*packedSize(testDim):])
				}
				documents[i] = d
			}
			held := liveHeap() - before
			q := question{text(10), newQuestionVector(randomVector(random, testDim))}
			for b.Loop() {
				rank(documents, q, defaultPassages)
			}
			b.ReportMetric(held/1e6, "MB-held")
		})
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
