package embedder

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestVectorsDoNotDependOnTheBatchOrTheThreads(t *testing.T) {
	inputs := append(randomInputs(60, 12), randomInputs(4, 2*chunkRows)...)
	inputs = append(inputs, inputs[len(inputs)-1][:1], inputs[0], slices.Repeat([]int32{100}, chunkRows+40))
	for _, set := range kernel.Available() {
		for path, rule := range map[string]func(_, _ [][]float32) error{"int8": accept, "float": reject} {
			t.Run(set.Name+"/"+path, func(t *testing.T) {
				config := tinyConfig(t)
				config.kernel, config.Agree, config.threads, config.Layer = set.Name, rule, 1, 2
				var alone [][]float32
				e := open(t, config)
				for _, input := range inputs {
					alone = append(alone, embed(t, e, input)...)
				}
				for _, config.threads = range []int{1, 3, maxLanes + 1} {
					if !sameVectors(embed(t, open(t, config), inputs...), alone) {
						t.Errorf("a batch on %d threads differs from its inputs one by one", config.threads)
					}
				}
			})
		}
	}
}

func TestConcurrentCallsGetTheirOwnVectors(t *testing.T) {
	e := open(t, tinyConfig(t))
	inputs := randomInputs(400, 30)
	want := embed(t, e, inputs...)
	var calls sync.WaitGroup
	for first := 0; first < len(inputs); first += 10 {
		calls.Go(func() {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if first%30 == 0 { // some of the neighbours leave
				calls.Go(cancel)
			}
			results, err := e.Embed(ctx, inputs[first:])
			if err != nil && (first%30 != 0 || !errors.Is(err, context.Canceled)) {
				t.Error(err)
			}
			for i, result := range results {
				if !slices.Equal(result.Vector, want[first+i]) {
					t.Errorf("input %d has another vector among other calls (%v)", first+i, result.Err)
				}
			}
		})
	}
	calls.Wait()
}

func TestBadInputsAreRefusedOneByOne(t *testing.T) {
	config := tinyConfig(t)
	config.Layer = 1
	e := open(t, config)
	longest := slices.Repeat([]int32{7}, 4096)
	results := must(e.Embed(t.Context(), [][]int32{{}, {1, -1}, {704}, append(longest, 7), longest, {703}}))
	for i, want := range []string{"no tokens", "id -1 is out of range", "from 0 to 703", "4097 tokens: split it into parts of at most 4096"} {
		expectError(t, results[i].Err, want)
	}
	for i, result := range results {
		if good := i >= 4; good != (len(result.Vector) == e.Info().Dim) || good != (result.Err == nil) {
			t.Errorf("input %d gave %d values and error %v", i, len(result.Vector), result.Err)
		}
	}
	if results := must(e.Embed(t.Context(), nil)); len(results) != 0 {
		t.Errorf("no inputs gave %v", results)
	}
}

// A lead is only a prefix that is left out of the pooling.
func TestLeadsOfAnyLength(t *testing.T) {
	config := tinyConfig(t)
	config.PoolLast, config.Agree, config.Lead = true, reject, nil
	bare, input := open(t, config), []int32{5, 6, 7}
	for _, length := range []int{1, 5, chunkRows + 1} {
		config.Lead = slices.Concat(randomInputs(length, 1)...)
		if !sameVectors(embed(t, open(t, config), input), embed(t, bare, slices.Concat(config.Lead, input))) {
			t.Errorf("a lead of %d tokens differs from the same prefix", length)
		}
	}
}

func TestTheLastLayerIsTheDefault(t *testing.T) {
	config := tinyConfig(t)
	all := open(t, config)
	config.Layer = 3
	last := open(t, config)
	if last.Info().Layer != 0 || !sameVectors(embed(t, all, []int32{9}), embed(t, last, []int32{9})) {
		t.Errorf("layer 3 of 3 is another space: %+v", last.Info())
	}
}

func TestAModelThatQuantisesBadlyRunsInFloatAndSaysSo(t *testing.T) {
	config := tinyConfig(t)
	var float, quantised [][]float32
	config.Agree = func(f, q [][]float32) error {
		float, quantised = f, q
		return nil
	}
	if e := open(t, config); e.precision != int8Precision || !sameVectors(embed(t, e, config.Probes...), quantised) || sameVectors(float, quantised) {
		t.Error("the rule was not given the int8 path's vectors")
	}
	var log strings.Builder
	config.Agree, config.Log = reject, slog.New(slog.NewTextHandler(&log, nil))
	if e := open(t, config); e.precision != floatPrecision || !sameVectors(embed(t, e, config.Probes...), float) {
		t.Error("a rejected quantisation was used")
	}
	if !strings.Contains(log.String(), "runs unquantised") || !strings.Contains(log.String(), "not one space") {
		t.Errorf("the log says %q", &log)
	}
}

func randomModel(t *testing.T, change func(*model.Config)) string {
	shape, dir := modeltest.QwenShape(), t.TempDir()
	shape.Hidden, shape.Intermediate, shape.Layers, shape.Vocab, shape.Heads = 64, 128, 2, 704, 4
	change(&shape)
	if err := modeltest.WriteRandom(dir, shape); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOtherShapesQuantiseWell(t *testing.T) {
	for name, change := range map[string]func(*model.Config){
		"narrow heads, none shared": func(c *model.Config) { c.HeadDim, c.KVHeads = 32, 4 },
		"wide heads":                func(c *model.Config) { c.HeadDim = 160 },
		"one large group":           func(c *model.Config) { c.Heads, c.KVHeads = 28, 1 },
	} {
		config, inputs := testConfig(t, randomModel(t, change)), randomInputs(5, 80)
		got := embed(t, open(t, config), inputs...)
		config.Agree, config.kernel = reject, "go"
		for i, want := range embed(t, open(t, config), inputs...) {
			if cosine := modeltest.Cosine(got[i], want); cosine < 0.999 {
				t.Errorf("%s: cosine %f", name, cosine)
			}
		}
	}
}

func TestAShortContextLowersTheLimit(t *testing.T) {
	e := open(t, testConfig(t, randomModel(t, func(c *model.Config) { c.Context = 100 })))
	expectError(t, must(e.Embed(t.Context(), [][]int32{make([]int32, 100)}))[0].Err, "at most 99")
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"no layer 4: set Config.Layer from 1 to 3": func(c *Config) { c.Layer = 4 },
		"no layer -1":                  func(c *Config) { c.Layer = -1 },
		"give Config.Lead at most 512": func(c *Config) { c.Lead = make([]int32, 513) },
		"the lead does not fit":        func(c *Config) { c.Lead = []int32{704} },
		"a probe does not fit":         func(c *Config) { c.Probes = [][]int32{{}} },
		"needs probes":                 func(c *Config) { c.Agree = nil },
		`no kernel "mmx"`:              func(c *Config) { c.kernel = "mmx" },
		"config.json":                  func(c *Config) { c.Dir = t.TempDir() },
		"hidden_size is 96":            func(c *Config) { c.Dir = randomModel(t, func(c *model.Config) { c.Hidden = 96 }) },
		"head_dim is 48":               func(c *Config) { c.Dir = randomModel(t, func(c *model.Config) { c.HeadDim = 48 }) },
	} {
		config := tinyConfig(t)
		change(&config)
		_, err := Open(t.Context(), config)
		expectError(t, err, want)
	}
}

// damagedModel is the tiny model with one row of a tensor set to a bfloat16 value.
func damagedModel(t *testing.T, tensor string, row int, value uint16) string {
	dir := modeltest.Copy(t, modeltest.TinyQwen2(t))
	checkpoint := must(model.Open(dir))
	defer checkpoint.Close()
	values := make([]float32, checkpoint.Tensor(tensor).Shape[1])
	if err := checkpoint.Tensor(tensor).ReadFloats(values, row*len(values)); err != nil {
		t.Fatal(err)
	}
	var before, after []byte
	for _, x := range values {
		before = append(before, byte(math.Float32bits(x)>>16), byte(math.Float32bits(x)>>24))
		after = append(after, byte(value), byte(value>>8))
	}
	path := filepath.Join(dir, "model.safetensors")
	writeFile(t, path, []byte(strings.Replace(string(must(os.ReadFile(path))), string(before), string(after), 1)))
	return dir
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

const bfloatNaN, bfloatHuge = 0x7fc0, 0x7f00

func TestDamagedWeightsAreRefusedUnlessTheirLayerIsUnused(t *testing.T) {
	const tensor = "model.layers.2.mlp.down_proj.weight"
	for value, want := range map[uint16]string{bfloatNaN: tensor, bfloatHuge: "weights are damaged"} {
		config := testConfig(t, damagedModel(t, tensor, 3, value))
		_, err := Open(t.Context(), config)
		expectError(t, err, want)
		config.Layer = 2
		embed(t, open(t, config), []int32{1})
	}
}

func TestADamagedTokenFailsOnlyItsOwnInputs(t *testing.T) {
	want := embed(t, open(t, tinyConfig(t)), []int32{1, 2})[0]
	for value, message := range map[uint16]string{bfloatNaN: "embed_tokens", bfloatHuge: "overflowed"} {
		e := open(t, testConfig(t, damagedModel(t, "model.embed_tokens.weight", 700, value)))
		results := must(e.Embed(t.Context(), [][]int32{{1, 2, 700}, {1, 2}}))
		expectError(t, results[0].Err, message)
		if results[0].Vector != nil || !slices.Equal(results[1].Vector, want) {
			t.Errorf("the damage spread: %v", results[1].Err)
		}
	}
}

func TestCancelAndClose(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Open(cancelled, tinyConfig(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Open gave %v", err)
	}
	e := open(t, tinyConfig(t))
	if _, err := e.Embed(cancelled, randomInputs(3, 3)); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Embed gave %v", err)
	}
	var caller sync.WaitGroup
	caller.Go(func() {
		var err error
		for err == nil {
			_, err = e.Embed(t.Context(), randomInputs(50, 500))
		}
		if !errors.Is(err, errClosed) {
			t.Errorf("a call during Close gave %v", err)
		}
	})
	embed(t, e, []int32{1})
	if err := e.Close(); err != nil {
		t.Error(err)
	}
	caller.Wait()
}

func TestSixteenBitActivationsComeBeforeFloatAndNeedNoFloatWeights(t *testing.T) {
	for _, set := range kernel.Available() {
		config := testConfig(t, modeltest.Copy(t, modeltest.TinyQwen2(t)))
		config.kernel, config.Probes = set.Name, randomInputs(20, 8)
		var losses []float64
		rule := rejectOnce()
		config.Agree = func(float, quantised [][]float32) error {
			losses = append(losses, 1-modeltest.Cosine(slices.Concat(float...), slices.Concat(quantised...)))
			return rule(float, quantised)
		}
		e := open(t, config)
		if e.precision != int16Precision || losses[1] > 0.75*losses[0] {
			t.Fatalf("%s: the precision is %s, and the losses of cosine are %v", set.Name, e.precision, losses)
		}
		for i := range e.weights.layers {
			for _, o := range e.weights.layers[i].operands() {
				o.matrices[0].tensor = nil // Reading it would panic.
			}
		}
		embed(t, e, config.Probes...)
	}
}
