package embedsat

import (
	"errors"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/proto"
)

func TestEqualWindowsDropNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens, room := rapid.SliceOf(rapid.Int32()).Draw(t, "tokens"), rapid.IntRange(1, 9).Draw(t, "room")
		windows := equalWindows(tokens, room)
		if !slices.Equal(slices.Concat(windows...), tokens) || (len(windows)-1)*room >= max(len(tokens), 1) {
			t.Fatalf("windows %v", windows)
		}
		for _, window := range windows {
			if extra := len(window) - len(windows[0]); len(window) > room || extra < 0 || extra > 1 {
				t.Fatalf("windows %v", windows)
			}
		}
	})
}

func wantReferences(t *testing.T, s running, references []modeltest.Reference) {
	t.Helper()
	for _, ref := range references {
		if ref.Text == "" {
			continue
		}
		r := s.embed(t, []wire.Item{{Text: ref.Text, Truncate: true}, {Tokens: ref.Tokens}})
		if cosine := space.Cosine(r[0].Vector, ref.Mean); cosine < 0.995 || r[0].Tokens != len(ref.Tokens) || space.Cosine(r[0].Vector, r[1].Vector) < 0.9995 {
			t.Errorf("%.40q: cosine %.4f, %d tokens for %d, errors %v and %v", ref.Text, cosine, r[0].Tokens, len(ref.Tokens), r[0].Err, r[1].Err)
		}
	}
}

func TestAnEncoderRunsByItsOwnRecipe(t *testing.T) {
	dir := modeltest.MiniLM(t)
	s := start(t, Config{Model: dir})
	if got, want := s.ready(t).Settings, (space.Settings{Model: "all-minilm-l6-v2", Dim: 384, Pooling: space.Mean, Native: true}); got != want {
		t.Errorf("space %+v, want %+v", got, want)
	}
	wantReferences(t, s, modeltest.EncoderVectors(t, dir))

	// The window is 256 tokens, and each of these words is one.
	cats, taxes := strings.Repeat("cat ", 200), strings.Repeat("tax ", 200)
	r := s.embed(t, []wire.Item{{Text: cats + taxes}, {Text: cats}, {Text: taxes}, {Text: cats + taxes, Truncate: true}, {Text: cats + taxes[:4*54]}})
	if a, b := space.Cosine(r[0].Vector, r[1].Vector), space.Cosine(r[0].Vector, r[2].Vector); a < 0.6 || b < 0.6 || r[0].Tokens != 404 {
		t.Errorf("two windows have cosines %.2f and %.2f with their halves, and %d tokens", a, b, r[0].Tokens)
	}
	if !slices.Equal(r[3].Vector, r[4].Vector) || r[3].Tokens != 256 {
		t.Errorf("a cut input has %d tokens, and cosine %v with its start", r[3].Tokens, space.Cosine(r[3].Vector, r[4].Vector))
	}
}

func TestAnEncoderOnLlamaCppIsInTheBuiltinEnginesSpace(t *testing.T) {
	dir := modeltest.MiniLM(t)
	gguf, builtin := modeltest.GGUF(t, dir), start(t, Config{Model: dir})
	long := texts(strings.Repeat("The ferry left at dawn. ", 170)) // This is two full windows of llama.cpp's.
	for name, config := range map[string]func(*testing.T) Config{
		"folder": func(*testing.T) Config { return Config{Model: dir, Engine: LlamaCpp} },
		"GGUF":   func(*testing.T) Config { return Config{Model: gguf} },
		"URL": func(t *testing.T) Config {
			return Config{EngineURL: startLlamaServer(t, "-m", gguf, "--embeddings", "-t", "1")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, config(t))
			if err := builtin.ready(t).Match(s.ready(t)); err != nil || !s.ready(t).Native {
				t.Errorf("space %v: %v", s.ready(t), err)
			}
			if name == "folder" { // llama.cpp's own tokenizer differs on rare characters.
				wantReferences(t, s, modeltest.EncoderVectors(t, dir))
			}
			if r := s.embed(t, long)[0]; r.Err != nil || r.Tokens < 1024 {
				t.Errorf("a long input: %d tokens, error %v", r.Tokens, r.Err)
			}
		})
	}
}

// startLlamaServer runs a server as its user would, and returns its URL.
func startLlamaServer(t *testing.T, flags ...string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	server := exec.CommandContext(t.Context(), "llama-server", append(flags, "--host", "127.0.0.1", "--port", port)...)
	if err := errors.Join(listener.Close(), server.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // The test's context has killed it.
	return "http://127.0.0.1:" + port
}

func TestSettingsOfALanguageModelAreRefusedForAnEncoder(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for _, config := range []Config{{Pooling: space.Last}, {Layer: 1}, {Lead: new("\n")}} {
		config.Model = modeltest.TinyBERT(t)
		if _, err := launch(t, config, nil).WaitReady(t.Context()); err == nil || !strings.Contains(err.Error(), "its own recipe") {
			t.Errorf("%+v: error %v", config, err)
		}
	}
}

func TestARerankerIsAdvertisedAsOneWhileItLoads(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HF_HOME", t.TempDir())
	scorer := filepath.Join(t.TempDir(), "scorer")
	if err := os.CopyFS(scorer, os.DirFS(modeltest.TinyReranker(t))); err != nil {
		t.Fatal(err)
	}
	for ref, want := range map[string]string{
		scorer: wire.RerankTool, "cross-encoder/not-downloaded": wire.RerankTool,
		modeltest.TinyBERT(t): wire.Tool, "someone/not-downloaded": wire.Tool,
	} {
		s, err := New(Config{Model: ref})
		if err != nil {
			t.Fatal(err)
		}
		status := s.status()
		if len(status.Tools) != 1 || status.Tools[0].Name != want || (len(wire.RerankModels(status.Models)) == 1) != (want == wire.RerankTool) {
			t.Errorf("%s: %+v", ref, status)
		}
	}
}

func TestOneSatelliteServesSeveralModels(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	s := start(t, Config{Model: modeltest.TinyReranker(t), MoreModels: []string{modeltest.TinyQwen2(t), modeltest.TinyBERT(t)}, Layer: 1})
	status := s.await(true)
	if embedders, rerankers := wire.EmbeddingModels(status.Models), wire.RerankModels(status.Models); len(embedders) != 2 || len(rerankers) != 1 || len(status.Tools) != 2 {
		t.Errorf("status %+v", status)
	}
	for asked, want := range map[string]string{"": "tiny-qwen2", "Owner/Tiny-BERT": "tiny-bert", "tiny-reranker": "", "other": ""} {
		value, err := s.CallTool(t.Context(), wire.Tool, wire.Request{Model: asked, Items: texts("cat"), Single: true}.Value())
		if got := value.Get("space").Get("model").GetStringValue(); got != want || want == "" && proto.CodeOf(err) != proto.UnsupportedCapability {
			t.Errorf("asked for %q, got %q, %v", asked, got, err)
		}
	}
	request := wire.RerankRequest{Query: "cat", Documents: []string{"a cat", ""}}
	value, err := s.CallTool(t.Context(), wire.RerankTool, request.Value())
	if reply, parseErr := wire.ParseRerankReply(value, request); errors.Join(err, parseErr) != nil || reply.Model != "tiny-reranker" {
		t.Errorf("reply %+v, %v, %v", reply, err, parseErr)
	}
	if _, err := New(Config{Model: "a/m", MoreModels: []string{"b/m"}}); err == nil {
		t.Error("two models of one name were taken")
	}
}

func TestARerankerReadsAllOfALongDocument(t *testing.T) {
	s := start(t, Config{Model: modeltest.Reranker(t)})
	const answer = "The capital of France is Paris. "
	filler := strings.Repeat("Knead the dough, and leave it to rise. ", 60)
	reply, err := s.Rerank(t.Context(), wire.RerankRequest{Query: "What is the capital of France?", Documents: []string{filler, answer, filler + answer}})
	if err != nil || reply.Scores[1] < 5 || reply.Scores[2] < reply.Scores[0]+3 || math.IsInf(reply.Scores[0], 0) || reply.Tokens < 1200 {
		t.Errorf("reply %+v, %v", reply, err)
	}
	if _, err := s.Rerank(t.Context(), wire.RerankRequest{Query: filler, Documents: []string{answer}}); proto.CodeOf(err) != proto.InvalidArguments {
		t.Errorf("a query that fills the window: error %v", err)
	}
}
