package embedder

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func accept(_, _ [][]float32) error { return nil }

func reject(_, _ [][]float32) error { return errors.New("not one space") }

// rejectOnce is a rule that a model fails at 8 bits and passes at the next precision.
func rejectOnce() func(_, _ [][]float32) error {
	rule := reject
	return func(float, quantised [][]float32) error {
		defer func() { rule = accept }()
		return rule(float, quantised)
	}
}

// testConfig is a model with the default lead and a cache of its own.
func testConfig(t testing.TB, dir string) Config {
	t.Helper()
	words := loadTokenizer(t, dir)
	return Config{
		Dir: dir, Store: model.Store{Dir: t.TempDir()}, Lead: words.Encode("\n"),
		Probes: [][]int32{words.Encode("a probe")}, Agree: accept,
	}
}

func loadTokenizer(t testing.TB, dir string) *tokenizer.Tokenizer {
	t.Helper()
	words, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return words
}

func open(t testing.TB, config Config) *Embedder {
	t.Helper()
	e, err := Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func embed(t testing.TB, e *Embedder, inputs ...[]int32) [][]float32 {
	t.Helper()
	results, err := e.Embed(t.Context(), inputs)
	if err != nil {
		t.Fatal(err)
	}
	vectors := make([][]float32, len(results))
	for i, result := range results {
		if result.Err != nil {
			t.Fatalf("input %d: %v", i, result.Err)
		}
		vectors[i] = result.Vector
	}
	return vectors
}

func tinyConfig(t testing.TB) Config { return testConfig(t, modeltest.TinyQwen2(t)) }

// randomInputs draws from few ids, so that prefixes are shared and some inputs repeat.
func randomInputs(count, longest int) [][]int32 {
	random := rand.New(rand.NewPCG(uint64(count), uint64(longest)))
	inputs := make([][]int32, count)
	for i := range inputs {
		for range 1 + random.IntN(1+random.IntN(longest)) {
			inputs[i] = append(inputs[i], 100+random.Int32N(4))
		}
	}
	return inputs
}

func sameVectors(a, b [][]float32) bool { return slices.EqualFunc(a, b, slices.Equal) }
