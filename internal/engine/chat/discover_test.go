package chat

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestEachEngineIsToldApart(t *testing.T) {
	for _, want := range []Info{
		{Kind: LlamaCPP, Model: "tiny", ContextTokens: 2048, Slots: 3, Parameters: 7},
		{Kind: Ollama, Model: "tiny", ContextTokens: 2048, Parameters: 7},
		{Kind: VLLM, Model: "tiny", ContextTokens: 2048},
		{Kind: Generic, Model: "tiny"},
	} {
		found, _ := discover(t, enginetest.Config{Dialect: allDialects[want.Kind], Model: "/srv/private/tiny.gguf", ContextTokens: 2048, Slots: 3, Parameters: 7, Key: "key"})
		if want.Identity = found.Identity; found.Info != want {
			t.Errorf("got %+v", found.Info)
		}
	}
}

func TestAmongSeveralModelsTheOperatorChooses(t *testing.T) {
	client := enginetest.New(enginetest.Config{Dialect: enginetest.Ollama, Routes: map[string]http.HandlerFunc{
		"/v1/models": answering(200, `{"data":[{"id":"embedder:latest"},{"id":"talker:latest"}]}`),
	}}).Client(t)
	for _, model := range []string{"", "absent"} {
		if _, err := Discover(t.Context(), client, Config{Model: model}); !errors.Is(err, ErrModelChoice) || !strings.Contains(err.Error(), "talker") {
			t.Errorf("%q: %v", model, err)
		}
	}
	if found, err := Discover(t.Context(), client, Config{Model: "talker"}); err != nil || found.modelID != "talker:latest" || found.Model != "talker" {
		t.Errorf("%+v, %v", found, err)
	}
}

func TestAnOllamaThatMightCutPromptsIsNotUsed(t *testing.T) {
	for name, routes := range map[string]map[string]http.HandlerFunc{
		"too old":        {"/api/version": answering(200, `{"version":"0.12.5"}`)},
		"briefly away":   {"/api/version": answering(503, "")},
		"briefly broken": {"/api/show": answering(500, "")},
	} {
		client := enginetest.New(enginetest.Config{Dialect: enginetest.Ollama, Routes: routes}).Client(t)
		if found, err := Discover(t.Context(), client, Config{}); err == nil {
			t.Errorf("%s: taken for %s", name, found.Kind)
		}
	}
}

func TestAGenericEngineMayAnswerOtherRoutesWithAnything(t *testing.T) {
	for _, handler := range []http.HandlerFunc{answering(200, "<html>"), answering(200, `{"version":"1.0.0"}`), answering(302, ""), answering(403, ""), answering(500, "")} {
		found, _ := discover(t, enginetest.Config{Dialect: enginetest.Generic, Routes: map[string]http.HandlerFunc{"/api/version": handler}})
		if found.Kind != Generic {
			t.Errorf("taken for %s", found.Kind)
		}
	}
}
