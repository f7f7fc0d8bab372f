package embedsat

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/mission"
)

// running is a Satellite that lasts as long as the test.
type running struct {
	*Satellite
	statuses chan mission.Status
}

func launch(t testing.TB, config Config, open func(context.Context, func(string)) (backend, error)) running {
	t.Helper()
	s, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	if open != nil {
		s.models[0].open = open
	}
	r := running{s, make(chan mission.Status, 100)}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = s.Run(t.Context(), func(status mission.Status) { r.statuses <- status }) // WaitReady gives the error.
	}()
	t.Cleanup(func() { <-stopped })
	return r
}

func (r running) ready(t testing.TB) space.Space {
	t.Helper()
	sp, err := r.WaitReady(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return sp
}

// await returns the next status that is ready, or the next that is not.
func (r running) await(ready bool) mission.Status {
	for {
		if status := <-r.statuses; status.Ready == ready {
			return status
		}
	}
}

func start(t testing.TB, config Config) running {
	t.Helper()
	r := launch(t, config, nil)
	r.ready(t)
	return r
}

func texts(all ...string) []wire.Item {
	items := make([]wire.Item, len(all))
	for i, text := range all {
		items[i] = wire.Item{Key: fmt.Sprint(i), Text: text}
	}
	return items
}

func (r running) embed(t testing.TB, items []wire.Item) []wire.Result {
	t.Helper()
	reply, err := r.Embed(t.Context(), items)
	if err != nil {
		t.Fatal(err)
	}
	return reply.Results
}

// tiny returns the tiny model's folder, and keeps what is made from it out of the user's cache.
func tiny(t testing.TB) string {
	if testing.Short() {
		t.Skip("needs llama-server")
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return modeltest.TinyQwen2(t)
}

func TestVectorsFromTextAgreeWithTheReferences(t *testing.T) {
	// With only a GGUF file, the tokens come from llama-server too.
	asGGUF := func(dir func(testing.TB) string) func(testing.TB) string {
		return func(t testing.TB) string { return modeltest.GGUF(t, dir(t)) }
	}
	for _, c := range []struct {
		name       string
		model      func(testing.TB) string
		references func(testing.TB) []modeltest.Reference
		config     Config
	}{
		{"llama.cpp/smollm2", asGGUF(modeltest.SmolLM2), modeltest.SmolLM2Vectors, Config{}},
		{"llama.cpp/qwen2", asGGUF(tiny), modeltest.TinyQwen2Vectors, Config{}},
		{"llama.cpp/qwen2-folder-last", tiny, modeltest.TinyQwen2Vectors, Config{Engine: LlamaCpp, Pooling: space.Last}},
		{"builtin/qwen2", tiny, modeltest.TinyQwen2Vectors, Config{}},
		{"builtin/qwen2-last", tiny, modeltest.TinyQwen2Vectors, Config{Pooling: space.Last}},
		{"builtin/qwen2-layer", tiny, modeltest.TinyQwen2Vectors, Config{Layer: modeltest.TinyQwen2Vectors(t)[0].Layer}},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.config.Model, c.config.Raw = c.model(t), true
			s, references := start(t, c.config), c.references(t)
			limit := int(s.await(true).Models[0].ContextWindow)
			var inputs []string
			for _, ref := range references {
				inputs = append(inputs, ref.Text)
			}
			worst, refused := 1.0, 0
			for i, result := range s.embed(t, texts(inputs...)) {
				ref := references[i]
				want := space.Vector(ref.Mean)
				if c.config.Pooling == space.Last {
					want = ref.Last
				} else if c.config.Layer > 0 {
					want = ref.AtLayer
				}
				if len(ref.Tokens) > limit {
					if refused++; result.Err == nil || !strings.Contains(result.Err.Error(), fmt.Sprintf("at most %d", limit)) {
						t.Errorf("%d tokens: error %v", len(ref.Tokens), result.Err)
					}
					continue
				}
				cosine, length := space.Cosine(result.Vector, want), result.Vector.Length()/want.Length()
				if worst = min(worst, cosine); result.Err != nil || cosine < 0.995 || math.Abs(length-1) > 0.05 {
					t.Errorf("%.40q: cosine %.4f, length %.3f of the reference's, error %v", ref.Text, cosine, length, result.Err)
				}
			}
			t.Logf("worst cosine %.4f; %d of %d refused as longer than %d tokens", worst, refused, len(references), limit)
		})
	}
}

func TestRelatedWordsAreNearerAndBothEnginesShareASpace(t *testing.T) {
	var spaces []space.Space
	for _, engine := range []string{Builtin, LlamaCpp} {
		s := start(t, Config{Model: modeltest.SmolLM2(t), Engine: engine})
		spaces = append(spaces, s.ready(t))
		for _, words := range [][]string{{"cat", "dog", "tax"}, {"red", "blue", "Config.Engine"}, {"Monday", "Friday", "stone"}} {
			r := s.embed(t, texts(words...))
			if related, unrelated := space.Cosine(r[0].Vector, r[1].Vector), space.Cosine(r[0].Vector, r[2].Vector); related <= unrelated {
				t.Errorf("%s, %q: related %.4f, unrelated %.4f", engine, words, related, unrelated)
			}
		}
	}
	if err := spaces[0].Match(spaces[1]); err != nil || spaces[0].Model != "smollm2-135m-instruct" {
		t.Errorf("model %q: %v", spaces[0].Model, err)
	}
}

func TestEnginesAgreeOnAnyLeadAndUpToTheLimit(t *testing.T) {
	for _, lead := range []string{"", "The word: "} {
		builtin := start(t, Config{Model: tiny(t), Lead: &lead})
		llama := start(t, Config{Model: tiny(t), Lead: &lead, Engine: LlamaCpp})
		if err := builtin.ready(t).Match(llama.ready(t)); err != nil {
			t.Errorf("lead %q: %v", lead, err)
		}
		limit := int(llama.await(true).Models[0].ContextWindow)
		// Together these overfill the context that llama-server's slots share.
		items := slices.Repeat([]wire.Item{{Tokens: slices.Repeat([]int32{300}, limit)}}, 4)
		items = append(items, wire.Item{Tokens: make([]int32, limit+1)}, wire.Item{Tokens: []int32{704}})
		want := builtin.embed(t, items[:1])[0].Vector
		for i, result := range llama.embed(t, items) {
			if good := i < 4; good != (result.Err == nil) || good && space.Cosine(result.Vector, want) < 0.995 {
				t.Errorf("lead %q, item %d: cosine %.4f, error %v", lead, i, space.Cosine(result.Vector, want), result.Err)
			}
		}
	}
}

func TestAKilledLlamaServerStopsTheBidsUntilItIsBack(t *testing.T) {
	pids := make(chan int, 10)
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "pid" {
			pids <- int(a.Value.Int64())
		}
		return a
	}}))
	s := start(t, Config{Model: tiny(t), Engine: LlamaCpp, Log: logger})
	s.await(true)
	before := s.embed(t, texts("cat"))[0].Vector
	if process, err := os.FindProcess(<-pids); err != nil || process.Kill() != nil {
		t.Fatal("could not kill llama-server")
	}
	if status := s.await(false); status.Problem == "" {
		t.Error("not ready, and no reason given")
	}
	s.await(true)
	if cosine := space.Cosine(before, s.embed(t, texts("cat"))[0].Vector); cosine < 0.9999 {
		t.Errorf("cosine %v across the restart", cosine)
	}
}

func TestWrongSettingsNameTheSetting(t *testing.T) {
	const url = "http://127.0.0.1:1"
	gguf := modeltest.GGUF(t, tiny(t))
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{Engine: "onnx"}, "Config.Engine"},
		{Config{Pooling: "max"}, "Config.Pooling"},
		{Config{Layer: -1}, "Config.Layer"},
		{Config{Layer: 2, EngineURL: url}, "Config.Layer"},
		{Config{Layer: 2, Model: gguf}, "Config.Layer"},
		{Config{Layer: 9, Model: tiny(t)}, "ayer"},
		{Config{Engine: Builtin, Model: gguf}, "Config.Engine llama.cpp"},
		{Config{Engine: Builtin, EngineURL: url}, "Config.EngineURL"},
		{Config{EngineURL: "localhost"}, "Config.EngineURL"},
		{Config{FatStationURL: url, Pooling: space.Last}, "Config.Pooling"},
		{Config{Lead: new(strings.Repeat("a", 300))}, "Config.Lead"},
		{Config{Model: "./absent"}, "./absent"},
	} {
		s, err := New(c.config)
		if err == nil {
			err = s.Run(t.Context(), nil)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: error %v, want one with %s", c.config, err, c.want)
		}
	}
}
