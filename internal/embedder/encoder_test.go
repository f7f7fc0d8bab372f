package embedder

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

func encoderConfig(t testing.TB, dir string) Config {
	return Config{Dir: dir, Store: model.Store{Dir: t.TempDir()}, Probes: [][]int32{{2, 100, 3}}, Agree: accept}
}

func TestEncodersMatchTheirReferences(t *testing.T) {
	for _, dir := range []string{modeltest.MiniLM(t), modeltest.E5(t), modeltest.Multilingual(t)} {
		config, references := encoderConfig(t, dir), modeltest.EncoderVectors(t, dir)
		check := func(t *testing.T, references []modeltest.Reference, leastMean, leastWorst float64) {
			var inputs [][]int32
			for _, reference := range references {
				inputs = append(inputs, reference.Tokens)
			}
			mean, worst := 0.0, 1.0
			for i, got := range embed(t, open(t, config), inputs...) {
				cosine := modeltest.Cosine(got, references[i].Mean)
				mean, worst = mean+cosine/float64(len(inputs)), min(worst, cosine)
			}
			t.Logf("%d inputs: mean cosine %.6f, worst %.6f", len(inputs), mean, worst)
			if mean < leastMean || worst < leastWorst {
				t.Fail()
			}
		}
		for _, set := range kernel.Available() {
			config.kernel = set.Name
			tokens := math.MaxInt
			if set.Name == "go" {
				tokens = 12
			}
			t.Run(set.Name+"/"+model.ID(dir), func(t *testing.T) { check(t, within(references, tokens), 0.999, 0.995) })
		}
		config.kernel, config.Agree = "", reject
		t.Run("float/"+model.ID(dir), func(t *testing.T) { check(t, references, 0.999999, 0.99999) })
	}
}

func TestTheRerankerGivesItsPublishedLogits(t *testing.T) {
	config := encoderConfig(t, modeltest.Reranker(t))
	words := loadTokenizer(t, config.Dir)
	var pairs []tokenizer.Pair
	for _, document := range []string{ // The example on the model's own page.
		"Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
		"Berlin is well known for its museums.",
	} {
		pairs = append(pairs, words.Pair(words.Encode("How many people live in Berlin?"), words.Encode(document), 512))
	}
	for _, set := range kernel.Available() {
		config.kernel = set.Name
		t.Run(set.Name, func(t *testing.T) {
			got := must(open(t, config).Score(t.Context(), pairs))
			if err := logitsAgree([][]float32{{8.607}, {-4.320}}, [][]float32{got[:1], got[1:]}); err != nil {
				t.Errorf("%v: %v", got, err)
			}
		})
	}
}

func TestEncoderVectorsDoNotDependOnTheBatchTheThreadsOrTheKernel(t *testing.T) {
	inputs := slices.Concat(randomInputs(60, 12), randomInputs(4, 2*chunkRows), distinct(1, 512))
	config := encoderConfig(t, modeltest.TinyBERT(t))
	float := config
	float.kernel, float.Agree = "go", reject
	want := embed(t, open(t, float), inputs...)
	for _, set := range kernel.Available() {
		t.Run(set.Name+"/int8", func(t *testing.T) {
			config.kernel, config.threads = set.Name, 1
			e := open(t, config)
			var alone [][]float32
			for i, input := range inputs {
				alone = append(alone, embed(t, e, input)...)
				if cosine := modeltest.Cosine(alone[i], want[i]); cosine < 0.99999 {
					t.Errorf("input %d has cosine %f with plain Go's float", i, cosine)
				}
			}
			for _, config.threads = range []int{1, 3, maxLanes + 1} {
				if !sameVectors(embed(t, open(t, config), inputs...), alone) {
					t.Errorf("a batch on %d threads differs from its inputs one by one", config.threads)
				}
			}
		})
	}
}

func TestPoolingComesFromTheModelsFiles(t *testing.T) {
	config := encoderConfig(t, modeltest.TinyBERT(t))
	pooled := map[string][]float32{}
	for _, mode := range []string{"mean", "cls", "lasttoken"} {
		modeltest.WriteFile(t, config.Dir, "1_Pooling/config.json", `{"pooling_mode": "`+mode+`"}`)
		vectors := embed(t, open(t, config), []int32{2, 3}, []int32{2}, []int32{3})
		pooled[mode] = vectors[0]
		if nearerFirst := modeltest.Cosine(vectors[0], vectors[1]) > modeltest.Cosine(vectors[0], vectors[2]); mode != "mean" && nearerFirst != (mode == "cls") {
			t.Errorf("%s pooling took the wrong token", mode)
		}
	}
	for i, mean := range pooled["mean"] {
		if mean != (pooled["cls"][i]+pooled["lasttoken"][i])/2 {
			t.Fatal("the mean of two tokens is not halfway between the first and the last")
		}
	}
}

// With the same weights, RoBERTa's first token has the position of BERT's third.
func TestXLMRoBERTaNumbersPositionsFromTwo(t *testing.T) {
	config := encoderConfig(t, modeltest.TinyBERT(t))
	bert := open(t, config)
	text := string(must(os.ReadFile(filepath.Join(config.Dir, "config.json"))))
	modeltest.WriteFile(t, config.Dir, "config.json", strings.Replace(text, `"bert"`, `"xlm-roberta"`, 1))
	roberta := open(t, config)
	if roberta.Info().MaxTokens != 510 || !slices.Equal(roberta.weights.positions.Data, bert.weights.positions.At(2, 0).Data) {
		t.Errorf("the positions do not start at the third row: %+v", roberta.Info())
	}
	embed(t, roberta, make([]int32, 510))
}

func TestEachKindOfModelRefusesTheOthersWork(t *testing.T) {
	config := encoderConfig(t, modeltest.TinyBERT(t))
	encoder, reranker := open(t, config), open(t, encoderConfig(t, modeltest.TinyReranker(t)))
	_, err := encoder.Score(t.Context(), nil)
	expectError(t, err, "only a cross-encoder")
	_, err = reranker.Embed(t.Context(), nil)
	expectError(t, err, "gives no vectors")
	_, err = reranker.Score(t.Context(), []tokenizer.Pair{{Tokens: []int32{2}}, {Tokens: make([]int32, 513)}})
	expectError(t, err, "pair 1: the input has 513 tokens")
	for want, change := range map[string]func(*Config){
		"no lead":    func(c *Config) { c.Lead = []int32{5} },
		"no pooling": func(c *Config) { c.PoolLast = true },
		"last layer": func(c *Config) { c.Layer = 1 },
	} {
		changed := config
		change(&changed)
		_, err := Open(t.Context(), changed)
		expectError(t, err, want)
	}
}
