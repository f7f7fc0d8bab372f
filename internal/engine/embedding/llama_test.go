package embedding_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/embedding"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func startLlama(t *testing.T, modelDir, flags string) *engine.Client {
	t.Helper()
	if testing.Short() {
		t.Skip("needs llama-server")
	}
	server, err := engine.NewServer(engine.ServerConfig{
		ModelFile: modeltest.GGUF(t, modelDir), Args: strings.Fields(flags + " -t 1 --cache-ram 0"), Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- server.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	if err := server.WaitStarted(ctx); err != nil {
		t.Fatal(err)
	}
	return server.Client()
}

func TestAServerThatWeDidNotStartIsExamined(t *testing.T) {
	const good = " -np 8 -kvu -c 1024"
	for _, c := range []struct {
		model      func(testing.TB) string
		flags      string
		mean, last string // the complaint under each --pooling, if any
	}{
		{modeltest.SmolLM2, "--embeddings --pooling mean" + good, "", "pools by the mean"},
		{modeltest.SmolLM2, "--embeddings --pooling last" + good, "pools by the last token", ""},
		{modeltest.SmolLM2, "--embeddings --pooling mean -np 8 -c 1024", "without -kvu", "pools by the mean"},
		{modeltest.TinyQwen2, "--embeddings --pooling mean -np 1 -c 512", "", "pools by the mean"},
		{modeltest.TinyQwen2, "--embeddings --pooling last" + good, "pools by the last token", ""},
		{modeltest.TinyQwen2, "--embeddings --pooling cls" + good, "first token", "first token"},
		{modeltest.TinyQwen2, "--embeddings --pooling none" + good, "does not pool", "does not pool"},
		{modeltest.TinyQwen2, good, "does not serve embeddings", "does not serve embeddings"},
	} {
		t.Run(c.flags, func(t *testing.T) {
			client := startLlama(t, c.model(t), c.flags)
			for last, want := range map[bool]string{false: c.mean, true: c.last} {
				_, err := embedding.ConnectLlama(t.Context(), client, embedding.LlamaOptions{Lead: "\n", Last: last})
				if want == "" && err != nil || want != "" && (engine.KindOf(err) != engine.Refused || !strings.Contains(err.Error(), want)) {
					t.Errorf("last %t: error %v, want %q", last, err, want)
				}
			}
		})
	}
}

func TestAnotherKindOfEngineIsToldApart(t *testing.T) {
	client := enginetest.New(enginetest.Config{Dialect: enginetest.Ollama}).Client(t)
	_, err := embedding.ConnectLlama(t.Context(), client, embedding.LlamaOptions{})
	if !errors.Is(err, embedding.ErrNotLlama) {
		t.Errorf("error %v", err)
	}
}

func TestAnInputPastTheServersBatchIsRefusedNotCut(t *testing.T) {
	client := startLlama(t, modeltest.TinyQwen2(t), "--embeddings --pooling mean -c 1024 -b 128 -ub 128")
	llama, err := embedding.ConnectLlama(t.Context(), client, embedding.LlamaOptions{Lead: "\n"})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := llama.Embed(t.Context(), [][]int32{make([]int32, 128)}); engine.KindOf(err) != engine.TooLong {
		t.Errorf("error %v", err)
	}
}

func TestEachVectorLandsOnItsOwnInput(t *testing.T) {
	var reply atomic.Value
	answer := func(body func() string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body()) }
	}
	client := enginetest.New(enginetest.Config{Routes: map[string]http.HandlerFunc{
		"/v1/models":     answer(func() string { return `{"data": [{"id": "m", "meta": {"n_embd": 1, "n_vocab": 9}}]}` }),
		"/tokenize":      answer(func() string { return `{"tokens": [1]}` }),
		"/v1/embeddings": answer(func() string { return reply.Load().(string) }),
	}}).Client(t)
	llama, err := embedding.ConnectLlama(t.Context(), client, embedding.LlamaOptions{Own: true})
	if err != nil {
		t.Fatal(err)
	}
	const one, two = `{"index": 0, "embedding": "AACAPw=="}`, `{"index": 1, "embedding": "AAAAQA=="}`
	for data, want := range map[string]string{
		two + "," + one: "[[1] [2]]",
		one + "," + one: "[]",
		one:             "[]",
		one + `,{"index": 2, "embedding": "AAAAQA=="}`: "[]",
		one + `,{"index": 1, "embedding": ""}`:         "[]",
	} {
		reply.Store(`{"data": [` + data + `]}`)
		if got, err := llama.Embed(t.Context(), [][]int32{{1}, {2}}); fmt.Sprint(got) != want || (err == nil) == (got == nil) {
			t.Errorf("%s gives %v, %v; want %s", data, got, err, want)
		}
	}
}
