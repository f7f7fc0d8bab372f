package chat

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestEachEngineIsToldApart(t *testing.T) {
	for dialect, want := range map[enginetest.Dialect]Info{
		enginetest.LlamaCPP:    {Kind: LlamaCPP, ContextTokens: 2048, Slots: 3, Parameters: 7e6, Images: Unsupported, Sole: true},
		enginetest.LlamaRouter: {Kind: LlamaCPP, ContextTokens: 2048, Slots: 3, Parameters: 7e6, Images: Unsupported},
		enginetest.LlamaSwap:   {Kind: LlamaSwap, ContextTokens: 2048, Slots: 3, Images: Unsupported},
		enginetest.LMStudio:    {Kind: LMStudio, ContextTokens: 2048, Slots: 3, Parameters: 7e6, Images: Unsupported},
		enginetest.Ollama:      {Kind: Ollama, ContextTokens: 2048, Parameters: 7e6},
		enginetest.VLLM:        {Kind: VLLM, ContextTokens: 2048},
		enginetest.Generic:     {Kind: Generic},
	} {
		found, _ := discover(t, enginetest.Config{Dialect: dialect, Model: "org/tiny", ContextTokens: 2048, Slots: 3, Parameters: 7e6, Key: "key"})
		want.ID, want.Loaded, want.Identity = "org/tiny", true, found.Identity
		if found.Info != want {
			t.Errorf("got %+v", found.Info)
		}
	}
}

func TestOllamasOtherModelsAreLeftOutAndItsWordIsTaken(t *testing.T) {
	asked := 0
	client := enginetest.New(enginetest.Config{Dialect: enginetest.Ollama, Model: "embedder", Unloaded: []string{"broken", "talker"}, Routes: map[string]http.HandlerFunc{
		"/api/show": func(w http.ResponseWriter, r *http.Request) {
			switch body, _ := io.ReadAll(r.Body); {
			case strings.Contains(string(body), "embedder"):
				asked++
				answering(200, `{"capabilities":["embedding"]}`)(w, r)
			case strings.Contains(string(body), "broken"):
				answering(500, "")(w, r)
			default:
				asked++
				answering(200, `{"capabilities":["completion","tools","vision"],"parameters":"stop \"x\"\nnum_ctx   32768"}`)(w, r)
			}
		},
	}}).Client(t)
	ollama := NewEngine(client, Config{})
	_, _ = ollama.Models(t.Context())
	found, err := ollama.Models(t.Context())
	if err != nil || len(found) != 1 || asked != 2 {
		t.Fatalf("%v, %v, asked %d times", found, err, asked)
	}
	if m := found[0]; m.ID != "talker" || m.Loaded || m.ContextTokens != 32768 || m.Tools != Supported || m.Images != Supported || m.Reasoning != Unsupported {
		t.Errorf("%+v", m.Info)
	}
}

func TestAnEmptyTokenListIsAnError(t *testing.T) {
	found, _ := discover(t, enginetest.Config{Routes: map[string]http.HandlerFunc{"/tokenize": answering(200, `{"tokens":[]}`)}})
	if _, err := found.Tokenize(t.Context(), "text"); engine.KindOf(err) != engine.Failed {
		t.Errorf("got %v", err)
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
			t.Errorf("%s: taken for %s", name, found[0].Kind)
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
