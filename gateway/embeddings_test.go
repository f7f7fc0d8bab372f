package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
)

// searchRig is a gateway in front of real Satellites with tiny models.
type searchRig struct {
	t      *testing.T
	routes *http.ServeMux
	pinDir string
	// satellite is the last one.
	satellite *embedsat.Satellite
}

type searchReply struct {
	Data    []struct{ Embedding []float32 }
	Results []struct {
		Index    int
		Score    float64 `json:"relevance_score"`
		Document struct{ Text string }
	}
	Usage struct {
		Tokens int `json:"total_tokens"`
	}
	Error struct{ Message string }
}

// newSearchRig has one Satellite with an encoder, a decoder and a reranker.
func newSearchRig(t *testing.T) *searchRig {
	return rigOf(t, embedsat.Config{Model: modeltest.TinyBERT(t), MoreModels: []string{modeltest.TinyQwen2(t), modeltest.TinyReranker(t)}})
}

func rigOf(t *testing.T, configs ...embedsat.Config) *searchRig {
	t.Parallel()
	swarm, r := nodetest.Loopback(t), &searchRig{t: t, routes: http.NewServeMux(), pinDir: t.TempDir() + "/spaces"}
	gateway := swarm.Add(node.Config{})
	for _, config := range configs {
		satellite, err := embedsat.New(config)
		if err != nil {
			t.Fatal(err)
		}
		provider := swarm.Add(node.Config{Service: satellite})
		nodetest.Eventually(t, "a Satellite's models", func() bool {
			peer, listed := gateway.Roster().Peer(provider.DID())
			return listed && peer.State.Serving() && len(peer.Models) == 1+len(config.MoreModels)
		})
		r.satellite = satellite
	}
	pool := fleet.NewModels(fleet.ModelsConfig{
		Swarm: fleet.Swarm{Caller: gateway.Caller(), Roster: gateway.Roster()}, Dir: r.pinDir,
	})
	stopped := make(chan error)
	go func() { stopped <- pool.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-stopped; err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	if err := MountAPI(r.routes, APIConfig{Node: gateway.Node, Pool: pool}).Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *searchRig) post(path string, status int, format string, args ...any) (got searchReply) {
	r.t.Helper()
	recorder, body := httptest.NewRecorder(), fmt.Sprintf(format, args...)
	r.routes.ServeHTTP(recorder, httptest.NewRequestWithContext(r.t.Context(), http.MethodPost, path, strings.NewReader(body)))
	if err := json.Unmarshal(recorder.Body.Bytes(), &got); err != nil || recorder.Code != status {
		r.t.Fatalf("%.200s: got %d %.400s, want %d", body, recorder.Code, recorder.Body, status)
	}
	return got
}

func TestEachModelOfASatelliteIsServedUnderItsName(t *testing.T) {
	r := newSearchRig(t)
	embed := func(model, text, more string) searchReply {
		return r.post("/v1/embeddings", http.StatusOK, `{"model":%q,"input":%q%s}`, model, text, more)
	}
	encoded, decoded := embed("tiny-bert", "abc", ""), embed("tiny-qwen2", "abc", "")
	own, err := r.satellite.Embed(t.Context(), []wire.Item{{Text: "abc"}})
	if err != nil || !slices.Equal(encoded.Data[0].Embedding, own.Results[0].Vector) || slices.Equal(decoded.Data[0].Embedding, own.Results[0].Vector) {
		t.Errorf("the encoder's vector is not its own, or the decoder gave it too: %v", err)
	}
	if encoded.Usage.Tokens != len("abc")+2 || decoded.Usage.Tokens == 0 {
		t.Errorf("they read %d and %d tokens", encoded.Usage.Tokens, decoded.Usage.Tokens)
	}
	embed("Someone/Tiny-BERT:latest", "abc", "")
	if pins, _ := os.ReadDir(r.pinDir); len(pins) != 2 {
		t.Errorf("two models have %d pinned spaces", len(pins))
	}

	long := strings.Repeat("a ", 62) + strings.Repeat("z ", 62)
	whole, start := embed("tiny-bert", long, ""), embed("tiny-bert", long[:124], "")
	for _, cut := range []string{`,"truncate":true`, `,"truncate":"END"`, `,"truncate_prompt_tokens":-1`} {
		if got := embed("tiny-bert", long, cut); !slices.Equal(got.Data[0].Embedding, start.Data[0].Embedding) || got.Usage.Tokens != 64 {
			t.Errorf("%s read %d tokens, or gave another vector than the text's start", cut, got.Usage.Tokens)
		}
	}
	if whole.Usage.Tokens != 128 {
		t.Errorf("without the cut it read %d tokens", whole.Usage.Tokens)
	}
	if got := r.post("/v1/embeddings", http.StatusNotFound, `{"model":"tiny-reranker","input":"a"}`); !strings.HasSuffix(got.Error.Message, `["tiny-bert" "tiny-qwen2"]`) {
		t.Errorf("a reranker does not embed: %s", got.Error.Message)
	}
}

func TestEmbeddingsSucceedWhenOnlyOneSatelliteTakesTheLength(t *testing.T) {
	model := modeltest.TinyQwen2(t)
	short := modeltest.Copy(t, model)
	config, err := os.ReadFile(filepath.Join(model, "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	config = regexp.MustCompile(`"max_position_embeddings": *\d+`).ReplaceAll(config, []byte(`"max_position_embeddings": 100`))
	modeltest.WriteFile(t, short, "config.json", string(config))
	r, long := rigOf(t, embedsat.Config{Model: model}, embedsat.Config{Model: short}), strings.Repeat("7", 200)
	if own, _ := r.satellite.Embed(t.Context(), []wire.Item{{Text: long}}); own.Results[0].Err == nil {
		t.Fatal("the second Satellite takes the long input")
	}
	// So many inputs are shared between the two, whichever is asked first.
	inputs, _ := json.Marshal(slices.Repeat([]string{long, "cat"}, 300))
	got := r.post("/v1/embeddings", http.StatusOK, `{"model":"tiny-qwen2","input":%s}`, inputs)
	if len(got.Data) != 600 || space.Cosine(got.Data[0].Embedding, got.Data[598].Embedding) < 0.999 {
		t.Errorf("got %d vectors, or two of one input differ", len(got.Data))
	}
}

func TestAPinOfAnEncodersOldVectorsIsRefusedWithAdvice(t *testing.T) {
	r := newSearchRig(t)
	old, _ := r.satellite.WaitReady(t.Context())
	old.Native, old.Lead = false, space.DefaultLead
	text, _ := json.Marshal(struct {
		Version int `json:"version"`
		space.Space
	}{1, old})
	if err := os.Mkdir(r.pinDir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(string(fleet.PinFileOf(r.pinDir, "tiny-bert")), text, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := r.post("/v1/embeddings", http.StatusUnprocessableEntity, `{"model":"tiny-bert","input":"a"}`); !strings.Contains(got.Error.Message, "special tokens") {
		t.Errorf("got %s", got.Error.Message)
	}
}

func TestRerank(t *testing.T) {
	r := newSearchRig(t)
	documents := make([]string, wire.MaxItems+8)
	for i := range documents {
		documents[i] = fmt.Sprint("text ", i)
	}
	list, _ := json.Marshal(documents)
	all := r.post("/v1/rerank", http.StatusOK, `{"model":"tiny-reranker","query":"q","documents":%s,"return_documents":true}`, list)
	scores := map[string]float64{}
	for i, result := range all.Results {
		scores[result.Document.Text] = result.Score
		if result.Document.Text != documents[result.Index] || result.Score <= 0 || result.Score >= 1 || i > 0 && result.Score > all.Results[i-1].Score {
			t.Fatalf("result %d is %+v", i, result)
		}
	}
	if len(scores) != len(documents) || all.Usage.Tokens == 0 {
		t.Errorf("%d documents were ranked, with %d tokens", len(scores), all.Usage.Tokens)
	}
	for _, path := range []string{"/v2/rerank", "/rerank"} {
		best := r.post(path, http.StatusOK, `{"query":"q","documents":["text 3",{"text":"text 515"}],"top_n":1}`).Results
		if want := max(scores["text 3"], scores["text 515"]); len(best) != 1 || best[0].Score < want-1e-4 || best[0].Score > want+1e-4 {
			t.Errorf("%s: got %+v, want the score %v", path, best, want)
		}
	}
	if none := r.post("/v1/rerank", http.StatusOK, `{"query":"q","documents":[]}`); none.Results == nil {
		t.Error("no documents must give an empty list")
	}
	for _, model := range []string{"absent", "tiny-bert"} {
		r.post("/v1/rerank", http.StatusNotFound, `{"model":%q,"query":"q","documents":["a"]}`, model)
	}
	for _, bad := range []string{`"documents":["a"]`, `"query":"q"`, `"query":"q","documents":[1]`, `"query":"q","documents":["a"],"top_n":-1`} {
		r.post("/v1/rerank", http.StatusBadRequest, "{%s}", bad)
	}
}

func TestWrongDimensionsAreRefusedBeforeAnyInputIsComputed(t *testing.T) {
	r := newSearchRig(t)
	// The Satellite would refuse this input as too long, so an error about dimensions shows that it was not sent.
	long := strings.Repeat("a z ", 20_000)
	for range 2 { // The space is pinned only the second time.
		got := r.post("/v1/embeddings", http.StatusBadRequest, `{"model":"tiny-qwen2","input":%q,"dimensions":3}`, long)
		if !strings.Contains(got.Error.Message, "cannot be shortened") {
			t.Error(got.Error.Message)
		}
	}
	own := len(r.post("/v1/embeddings", http.StatusOK, `{"model":"tiny-qwen2","input":"a"}`).Data[0].Embedding)
	r.post("/v1/embeddings", http.StatusOK, `{"model":"tiny-qwen2","input":"a","dimensions":%d}`, own)
}
