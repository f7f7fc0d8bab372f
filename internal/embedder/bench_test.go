package embedder

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// The benchmarks report input tokens a second, the lead not counted, and the ratio to the
// fastest of the peers that the environment names (docs/embedder.md).

const callItems = 512 // the most that one runHiddenEmbed call holds

// corpus is real text as SmolLM2's tokens, which serve for a model with random weights too.
type corpus struct {
	words [][]int32
	prose []int32
}

func loadCorpus(b *testing.B) (c corpus) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			b.Fatalf("%v: the benchmarks need Debian's wamerican and base-files", err)
		}
		return string(text)
	}
	words := loadTokenizer(b, modeltest.SmolLM2(b))
	for word := range strings.FieldsSeq(read("/usr/share/dict/words")) {
		c.words = append(c.words, words.Encode(word))
	}
	c.prose = words.Encode(strings.Join(strings.Fields(read("/usr/share/common-licenses/GPL-3")), " "))
	return c
}

// A workload draws the calls of one round, which differ on every run.
type workload func() [][][]int32

func (c corpus) randomWords(calls, items int) workload {
	return func() [][][]int32 {
		var words [][]int32
		for _, i := range rand.Perm(len(c.words))[:calls*items] {
			words = append(words, c.words[i])
		}
		return slices.Collect(slices.Chunk(words, items))
	}
}

func (c corpus) passages(items, tokens int) workload {
	return func() [][][]int32 {
		prose := c.prose[rand.IntN(len(c.prose)-items*tokens):][:items*tokens]
		return [][][]int32{slices.Collect(slices.Chunk(prose, tokens))}
	}
}

// speed runs calls one after the other and returns tokens a second.
func (e engine) speed(b *testing.B, calls [][][]int32) float64 {
	time.Sleep(50 * time.Millisecond) // the last engine's threads are still spinning
	var tokens int
	var took time.Duration
	for _, inputs := range calls {
		tokens += len(slices.Concat(inputs...))
		took += e.run(b, inputs)
	}
	return float64(tokens) / took.Seconds()
}

// compare has the engines, ours first, take turns on the same inputs, and reports each one's median.
func compare(b *testing.B, name string, engines []engine, rounds int, draw workload) {
	b.Run(name, func(b *testing.B) {
		speeds := make([][]float64, len(engines))
		for range rounds * b.N {
			calls := draw()
			for i, e := range engines {
				speeds[i] = append(speeds[i], e.speed(b, calls))
			}
		}
		var medians []float64
		for _, all := range speeds {
			medians = append(medians, slices.Sorted(slices.Values(all))[len(all)/2])
		}
		report(b, engines, medians)
	})
}

func report(b *testing.B, engines []engine, speeds []float64) {
	b.ReportMetric(0, "ns/op")
	for i, e := range engines {
		b.ReportMetric(speeds[i], e.name+"-tokens/s")
	}
	if len(engines) > 1 {
		b.ReportMetric(speeds[0]/slices.Max(speeds[1:]), "x-best-peer")
	}
}

// lineUp puts ours first, and warms every engine up.
func lineUp(b *testing.B, c corpus, ours *Embedder, peers ...[]engine) []engine {
	engines := append([]engine{builtIn(ours)}, slices.Concat(peers...)...)
	for _, e := range engines {
		e.speed(b, c.randomWords(1, 64)())
	}
	return engines
}

func smolLM2Engines(b *testing.B, c corpus) []engine {
	config := testConfig(b, modeltest.SmolLM2(b))
	ours := open(b, config)
	return lineUp(b, c, ours, pyTorch(b, config, ours), llamaServers(b, "FHSNODE_BENCH_LLAMA", config))
}

func BenchmarkSmolLM2(b *testing.B) {
	c := loadCorpus(b)
	engines := smolLM2Engines(b, c)
	compare(b, "words", engines, 3, c.randomWords(1, callItems))
	compare(b, "passages", engines, 3, c.passages(12, 128))
	compare(b, "one-word", engines, 3, c.randomWords(20, 1))
	// llama-server takes 512 tokens in an input, unless it is given gigabytes.
	engines = slices.DeleteFunc(engines, func(e engine) bool { return strings.HasPrefix(e.name, "llama") })
	compare(b, "longest", engines, 1, c.passages(1, maxInputTokens))
}

// BenchmarkWordList runs the whole list in file order. The peers, which gain nothing from the
// order and would take minutes, run a random few of the same calls.
func BenchmarkWordList(b *testing.B) {
	c := loadCorpus(b)
	engines := smolLM2Engines(b, c)
	calls := slices.Collect(slices.Chunk(c.words, callItems))
	for b.Loop() {
		speeds := []float64{engines[0].speed(b, calls)}
		rand.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
		for _, peer := range engines[1:] {
			speeds = append(speeds, peer.speed(b, calls[:3]))
		}
		report(b, engines, speeds)
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkAVX2(b *testing.B) {
	c, config := loadCorpus(b), testConfig(b, modeltest.SmolLM2(b))
	config.Kernel = "avx2"
	if _, err := kernel.Choose(config.Kernel); err != nil {
		b.Skip(err)
	}
	engines := lineUp(b, c, open(b, config), llamaServers(b, "FHSNODE_BENCH_LLAMA_AVX2", config))
	compare(b, "words", engines, 3, c.randomWords(1, callItems))
	compare(b, "one-word", engines, 3, c.randomWords(20, 1))
}

// BenchmarkQwenShape runs random weights of Qwen2.5-0.5B's shape.
func BenchmarkQwenShape(b *testing.B) {
	c, dir := loadCorpus(b), b.TempDir()
	if err := modeltest.WriteRandom(dir, modeltest.QwenShape()); err != nil {
		b.Fatal(err)
	}
	config := testConfig(b, dir)
	ours := open(b, config)
	engines := lineUp(b, c, ours, pyTorch(b, config, ours))
	compare(b, "words", engines, 3, c.randomWords(1, callItems))
	compare(b, "passages", engines, 3, c.passages(6, 128))
}

func BenchmarkEarlyLayer(b *testing.B) {
	c, config := loadCorpus(b), testConfig(b, modeltest.SmolLM2(b))
	config.Layer = 8
	compare(b, "8/words", lineUp(b, c, open(b, config)), 5, c.randomWords(1, callItems))
}
