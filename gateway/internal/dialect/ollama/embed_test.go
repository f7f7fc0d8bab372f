package ollama

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// shortEmbedder refuses a text of more than three bytes, unless it may cut it.
type shortEmbedder struct{}

func (shortEmbedder) Embed(_ context.Context, _ string, _ int, texts []string, truncate bool) ([][]float32, int, error) {
	if len(texts[0]) > 3 && !truncate {
		return nil, 0, reply.Invalid("input[0]", "is too long")
	}
	return [][]float32{{1}}, 1, nil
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
