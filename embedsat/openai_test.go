package embedsat

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// textEngine imitates a /v1/embeddings whose tokens are words, and whose window holds 300.
type textEngine struct {
	refuses, hidesUsage bool
	wordsRead           atomic.Int64
}

func (e *textEngine) start(t *testing.T) string {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"id": "small:latest"}, {"id": "large:8b"}]}`)
	})
	routes.HandleFunc("POST /v1/embeddings", e.embed)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return server.URL
}

func (e *textEngine) embed(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model string
		Input []string
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || request.Model != "small" && request.Model != "large:8b" {
		http.NotFound(w, r)
		return
	}
	var data []string
	total := 0
	for i, text := range request.Input {
		words := strings.Fields(text)
		if len(words) > 300 && e.refuses {
			http.Error(w, "This model's maximum context length is 300 tokens", http.StatusBadRequest)
			return
		}
		words = words[:min(len(words), 300)]
		read := " " + strings.Join(words, " ")
		data = append(data, fmt.Sprintf(`{"index": %d, "embedding": [%d, %d, %d]}`, i, len(request.Model), strings.Count(read, " cat"), strings.Count(read, " tax")))
		total += len(words)
	}
	e.wordsRead.Add(int64(total))
	if e.hidesUsage {
		total = 0
	}
	fmt.Fprintf(w, `{"data": [%s], "usage": {"prompt_tokens": %d}}`, strings.Join(data, ","), total)
}

func TestAnyEmbeddingsRouteGivesItsOwnVectors(t *testing.T) {
	s := start(t, Config{EngineURL: new(textEngine).start(t), Model: "small", MoreModels: []string{"large:8b"}, Raw: true})
	if got, want := s.ready(t).Settings, (space.Settings{Model: "small", Dim: 3, Pooling: space.Unknown, Native: true, Raw: true}); got != want {
		t.Errorf("space %+v, want %+v", got, want)
	}
	reply, err := s.Model("large:8b").Embed(t.Context(), append(texts("cat cat tax", "tax"), wire.Item{Tokens: []int32{1}}))
	if r := reply.Results; err != nil || !slices.Equal(r[0].Vector, space.Vector{8, 2, 1}) || r[0].Tokens+r[1].Tokens != 4 || r[2].Err == nil {
		t.Errorf("results %v, %v", r, err)
	}
	for _, model := range []string{"", "absent"} {
		if _, err := launch(t, Config{EngineURL: new(textEngine).start(t), Model: model}, nil).WaitReady(t.Context()); err == nil || !strings.Contains(err.Error(), "large:8b") {
			t.Errorf("model %q: error %v, want the engine's list", model, err)
		}
	}
}

func TestALongTextIsNeverCutInSilence(t *testing.T) {
	for _, e := range []*textEngine{{}, {hidesUsage: true}, {refuses: true}} {
		s := start(t, Config{EngineURL: e.start(t), Model: "small", Raw: true})
		for _, words := range []int{60, 301, 290, 2000, 299, 70} {
			r := s.embed(t, texts(strings.Repeat("cat ", words), "tax"))
			// With no usage, all that is known is that a text has no more tokens than bytes.
			fits := words < 300 && (!e.hidesUsage || 4*words < 300)
			if fits != (r[0].Err == nil) || fits && r[0].Vector[1] != float32(words) || r[1].Err != nil {
				t.Errorf("engine %+v, %d words: %v", e, words, r)
			}
		}
		if r := s.embed(t, []wire.Item{{Text: strings.Repeat("cat ", 400), Truncate: true}})[0]; e.refuses != (r.Err != nil) {
			t.Errorf("engine %+v, asked to cut: %v", e, r)
		}
	}
}

func TestAnInputThatAnOutsideEngineRefusesStopsTheRestOfItsRequest(t *testing.T) {
	e := &textEngine{refuses: true}
	s := start(t, Config{EngineURL: e.start(t), Model: "small"})
	request := wire.Request{AllOrNothing: true, Items: texts(append(slices.Repeat([]string{strings.Repeat("cat ", 20)}, 400), strings.Repeat("tax ", 3000))...)}
	e.wordsRead.Store(0)
	value, err := s.CallTool(t.Context(), wire.Tool, request.Value())
	reply, parseErr := wire.ParseReply(value, request)
	if err := errors.Join(err, parseErr); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(reply.Results[0].Err, wire.ErrSkipped) || !strings.Contains(reply.Results[400].Err.Error(), "300 tokens") || e.wordsRead.Load() > 10 {
		t.Errorf("errors %v and %v, after %d words", reply.Results[0].Err, reply.Results[400].Err, e.wordsRead.Load())
	}
}
