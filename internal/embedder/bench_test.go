package embedder

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// The benchmarks report input tokens a second, the lead not counted, and the ratio to the fastest
// accurate one of the peers that the environment names (docs/embedder.md). Our time includes
// tokenizing, and the peers get their tokens for nothing.

const (
	callItems = 512 // the most that one runHiddenEmbed call holds
	// accurateCosine is the mean cosine with float32 from which a peer counts as accurate. It is a
	// little below what the tests ask of us, so that no peer is left out by chance.
	accurateCosine = 0.9985
)

// A workload draws the calls of one round, which differ on every run.
type workload func() [][]string

func readWords(b *testing.B, paths ...string) (words []string) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			b.Fatalf("%v: the benchmarks need Debian's wamerican and base-files", err)
		}
		words = append(words, strings.Fields(string(text))...)
	}
	return words
}

const wordList = "/usr/share/dict/words"

func randomWords(b *testing.B, calls, items int) workload {
	all := readWords(b, wordList)
	return func() [][]string {
		var words []string
		for _, i := range rand.Perm(len(all))[:calls*items] {
			words = append(words, all[i])
		}
		return slices.Collect(slices.Chunk(words, items))
	}
}

// prose draws runs of real text, each of from least to most words.
func prose(b *testing.B, calls, items, least, most int) workload {
	const licences = "/usr/share/common-licenses/"
	all := readWords(b, licences+"GPL-3", licences+"GFDL-1.3", licences+"Apache-2.0")
	return func() [][]string {
		var texts []string
		for range calls * items {
			texts = append(texts, strings.Join(all[rand.IntN(len(all)-most):][:least+rand.IntN(most-least+1)], " "))
		}
		return slices.Collect(slices.Chunk(texts, items))
	}
}

// comparison is our engine and its peers on one model.
type comparison struct {
	words   *tokenizer.Tokenizer
	engines []engine
}

// compareWith puts our engine first, warms every engine up, and finds out which are accurate.
func compareWith(b *testing.B, config Config, words *tokenizer.Tokenizer, starters ...func(*testing.B, Config) []engine) comparison {
	config.kernel = os.Getenv("FHSNODE_BENCH_KERNEL")
	c := comparison{words, []engine{builtIn(open(b, config), words)}}
	for _, start := range starters {
		c.engines = append(c.engines, start(b, config)...)
	}
	config.Agree = reject
	float, texts := open(b, config), slices.Concat(randomWords(b, 1, 16)()[0], prose(b, 1, 8, 6, 18)()[0])
	want := embed(b, float, tokenize(words, texts)...)
	for i := range c.engines {
		e := &c.engines[i]
		c.speed(b, *e, [][]string{texts})
		for j := range texts {
			if _, first := e.run(b, texts[j:j+1], tokenize(words, texts[j:j+1])); first != nil {
				e.cosine += modeltest.Cosine(first, want[j]) / float64(len(texts))
			}
		}
		if e.cosine != 0 && e.cosine < 0.9 {
			b.Fatalf("%s makes other vectors than we do: cosine %.4f", e.name, e.cosine)
		}
	}
	return c
}

func tokenize(words *tokenizer.Tokenizer, texts []string) (inputs [][]int32) {
	for _, text := range texts {
		inputs = append(inputs, words.Wrap(words.Encode(text)))
	}
	return inputs
}

// speed runs calls one after the other and returns tokens a second.
func (c comparison) speed(b *testing.B, e engine, calls [][]string) float64 {
	time.Sleep(250 * time.Millisecond) // The last engine's threads spin for up to 200 ms.
	var tokens int
	var total time.Duration
	for _, texts := range calls {
		inputs := tokenize(c.words, texts)
		took, _ := e.run(b, texts, inputs)
		tokens, total = tokens+len(slices.Concat(inputs...)), total+took
	}
	return float64(tokens) / total.Seconds()
}

// run has the engines take turns on the same inputs, and reports each one's median.
func (c comparison) run(b *testing.B, name string, rounds int, draw workload) {
	b.Run(name, func(b *testing.B) {
		speeds := make([][]float64, len(c.engines))
		for range rounds * b.N {
			calls := draw()
			for i, e := range c.engines {
				speeds[i] = append(speeds[i], c.speed(b, e, calls))
			}
		}
		var medians []float64
		for _, all := range speeds {
			medians = append(medians, slices.Sorted(slices.Values(all))[len(all)/2])
		}
		c.report(b, medians)
	})
}

func (c comparison) report(b *testing.B, speeds []float64) {
	b.ReportMetric(0, "ns/op")
	var best float64
	for i, e := range c.engines {
		b.ReportMetric(speeds[i], e.name+"-tokens/s")
		if e.cosine != 0 {
			b.ReportMetric(e.cosine, e.name+"-cosine")
		}
		if i > 0 && (e.cosine == 0 || e.cosine >= accurateCosine) {
			best = max(best, speeds[i])
		}
		if e.name == "onnx-dynamic" {
			b.ReportMetric(speeds[0]/speeds[i], "x-onnx-dynamic")
		}
	}
	if best > 0 {
		b.ReportMetric(speeds[0]/best, "x-best-peer")
	}
}

func BenchmarkSmolLM2(b *testing.B) {
	config := testConfig(b, modeltest.SmolLM2(b))
	c := compareWith(b, config, loadTokenizer(b, config.Dir), onnxRuntime, pyTorch, llamaServers)
	c.run(b, "words", 3, randomWords(b, 1, callItems))
	c.run(b, "passages", 3, prose(b, 1, 8, 90, 120))
	c.run(b, "one-word", 3, randomWords(b, 20, 1))
	// llama-server takes 512 tokens in an input, unless it is given gigabytes.
	c.engines = slices.DeleteFunc(c.engines, func(e engine) bool { return strings.HasPrefix(e.name, "llama") })
	c.run(b, "longest", 1, prose(b, 1, 1, 2800, 2800))
}

// BenchmarkEncoder leaves out the multilingual MiniLM, whose layers have e5-small-v2's shape.
func BenchmarkEncoder(b *testing.B) {
	for _, dir := range []string{modeltest.E5(b), modeltest.MiniLM(b)} {
		b.Run(model.ID(dir), func(b *testing.B) {
			c := compareWith(b, encoderConfig(b, dir), loadTokenizer(b, dir), onnxRuntime, pyTorch)
			c.run(b, "questions", 3, prose(b, 1, 256, 6, 18))
			c.run(b, "passages", 3, prose(b, 1, 48, 80, 160))
			c.run(b, "one-question", 3, prose(b, 20, 1, 6, 18))
		})
	}
}

// BenchmarkWordList runs every tenth call of the list in file order, where neighbours share prefixes.
func BenchmarkWordList(b *testing.B) {
	config := testConfig(b, modeltest.SmolLM2(b))
	var calls [][]string
	for i, call := range slices.Collect(slices.Chunk(readWords(b, wordList), callItems)) {
		if i%10 == 0 {
			calls = append(calls, call)
		}
	}
	compareWith(b, config, loadTokenizer(b, config.Dir)).run(b, "in-order", 1, func() [][]string { return calls })
}

// BenchmarkQwenShape runs random weights of Qwen2.5-0.5B's shape on SmolLM2's tokens.
func BenchmarkQwenShape(b *testing.B) {
	dir := b.TempDir()
	if err := modeltest.WriteRandom(dir, modeltest.QwenShape()); err != nil {
		b.Fatal(err)
	}
	c := compareWith(b, testConfig(b, dir), loadTokenizer(b, modeltest.SmolLM2(b)))
	c.run(b, "words", 3, randomWords(b, 1, callItems))
	c.run(b, "passages", 3, prose(b, 1, 6, 90, 120))
}

func BenchmarkEarlyLayer(b *testing.B) {
	config := testConfig(b, modeltest.SmolLM2(b))
	config.Layer = 8
	compareWith(b, config, loadTokenizer(b, config.Dir)).run(b, "8/words", 5, randomWords(b, 1, callItems))
}

// BenchmarkFallback shows what a model pays if it fails the check at 8 bits.
func BenchmarkFallback(b *testing.B) {
	config := testConfig(b, modeltest.SmolLM2(b))
	words := loadTokenizer(b, config.Dir)
	c := compareWith(b, config, words, func(b *testing.B, config Config) []engine {
		config.Agree = rejectOnce()
		return []engine{builtIn(open(b, config), words)}
	})
	c.run(b, "words", 3, randomWords(b, 1, callItems))
	c.run(b, "one-word", 3, randomWords(b, 20, 1))
}
