package ollama

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

// shortEmbedder refuses a text of more than three bytes, unless it may cut it.
type shortEmbedder struct{}

func (shortEmbedder) Embed(_ context.Context, _ string, _ int, texts []string, truncate bool) (fleet.Result, error) {
	if len(texts[0]) > 3 && !truncate {
		return fleet.Result{}, reply.Invalid("input[0]", "is too long")
	}
	return fleet.Result{Vectors: [][]float32{{1}}, Tokens: 1, Satellites: []proto.DID{"did:key:one"}}, nil
}

func TestAnInputIsCutOnlyIfItMustBeAndMayBe(t *testing.T) {
	for fields, want := range map[string]string{
		`"input":"a"`: "served ", `"input":"long"`: "served input.overflow", `"input":"long","truncate":true`: "served ", `"input":"long","truncate":false`: "refused ",
	} {
		recorder, got := httptest.NewRecorder(), "served "
		if (api{embedder: shortEmbedder{}}).embed(recorder, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"model":"m",`+fields+`}`))) != nil {
			got = "refused "
		}
		if got += recorder.Header().Get(reply.HeaderLeftOut); got != want {
			t.Errorf("%s: %s", fields, got)
		}
	}
}

func TestEmbeddingsNameTheirSatellite(t *testing.T) {
	record := &reply.Record{ResponseWriter: httptest.NewRecorder()}
	err := api{embedder: shortEmbedder{}}.embed(record, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"model":"m","input":"a"}`)))
	if header := record.Header().Get(reply.HeaderProvider); err != nil || header != "did:key:one" || record.Provider != "did:key:one" {
		t.Errorf("the header names %q and the log %q: %v", header, record.Provider, err)
	}
}
