package embedder

import (
	"flag"
	"math"
	"slices"
	"testing"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

var whole = flag.Bool("whole", false, "run every reference input on every kernel, however slow")

// checkReferences holds each pooling to a least mean and worst cosine, and to the right length.
func checkReferences(t *testing.T, config Config, references []modeltest.Reference, leastMean, leastWorst float64) {
	var inputs [][]int32
	words := loadTokenizer(t, config.Dir)
	for _, reference := range references {
		inputs = append(inputs, words.Encode(reference.Text))
		if !slices.Equal(inputs[len(inputs)-1], reference.Tokens) {
			t.Fatalf("%q has other tokens than its reference", reference.Text)
		}
	}
	for _, pooling := range []string{"mean", "last", "layer"} {
		config.PoolLast, config.Layer = pooling == "last", 0
		if pooling == "layer" {
			config.Layer = references[0].Layer
		}
		mean, worst := 0.0, 1.0
		for i, got := range embed(t, open(t, config), inputs...) {
			r := references[i]
			want := map[string][]float32{"mean": r.Mean, "last": r.Last, "layer": r.AtLayer}[pooling]
			cosine := modeltest.Cosine(got, want)
			mean, worst = mean+cosine/float64(len(inputs)), min(worst, cosine)
			if ratio := length(got) / length(want); math.Abs(ratio-1) > 0.03 {
				t.Errorf("%s of %.40q is %.3f times as long as its reference", pooling, r.Text, ratio)
			}
		}
		report, least := t.Logf, leastWorst
		if pooling == "last" && config.kernel == "avx2" {
			// The state of an emoji's last byte magnifies any rounding. On narrow panels its cosine is
			// from 0.990 to 0.998, as the roundings fall, so here the bound is that of one space.
			least = 1 - 2*(1-leastWorst)
		}
		if mean < leastMean || worst < least {
			report = t.Errorf
		}
		report("%s, %d inputs: mean cosine %.6f, worst %.6f", pooling, len(inputs), mean, worst)
	}
}

func length(vector []float32) (sum float64) {
	for _, value := range vector {
		sum = math.Hypot(sum, float64(value))
	}
	return sum
}

// within returns the first references that fit in a number of tokens, or all under -whole.
func within(references []modeltest.Reference, tokens int) []modeltest.Reference {
	return slices.DeleteFunc(slices.Clone(references), func(r modeltest.Reference) bool {
		if *whole || len(r.Tokens) <= tokens {
			tokens -= len(r.Tokens)
			return false
		}
		return true
	})
}

func TestTinyQwen2MatchesItsReferences(t *testing.T) {
	for _, set := range kernel.Available() {
		config, references := tinyConfig(t), modeltest.TinyQwen2Vectors(t)
		config.kernel = set.Name
		t.Run(set.Name+"/int8", func(t *testing.T) { checkReferences(t, config, references, 0.999, 0.995) })
		config.Agree = reject
		t.Run(set.Name+"/float", func(t *testing.T) { checkReferences(t, config, references, 0.999999, 0.99999) })
	}
}

func TestSmolLM2MatchesItsReferences(t *testing.T) {
	config, references := testConfig(t, modeltest.SmolLM2(t)), modeltest.SmolLM2Vectors(t)
	for i, set := range kernel.Available() {
		config.kernel = set.Name
		tokens := map[string]int{"avx512": math.MaxInt, "avxvnni": 400, "avx2": 400, "dotprod": 400, "neon": 400, "go": 12}[set.Name]
		t.Run(set.Name+"/int8", func(t *testing.T) { checkReferences(t, config, within(references, tokens), 0.999, 0.995) })
		if i == 0 {
			float := config
			float.Agree = reject
			t.Run(set.Name+"/float", func(t *testing.T) { checkReferences(t, float, within(references, 20), 0.999999, 0.99999) })
		}
	}
}
