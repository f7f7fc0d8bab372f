package embedsat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/proto"
)

// startStation imitates a fat-station whose tokens are characters.
func startStation(t *testing.T, answer func(tokens []int32) string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Text   string
			Tokens []int32
		}
		_ = json.NewDecoder(r.Body).Decode(&request)
		switch r.URL.Path {
		case "/tokenize":
			_ = json.NewEncoder(w).Encode(map[string][]int32{"tokens": []rune(request.Text)})
		case "/hidden-embed":
			fmt.Fprint(w, answer(request.Tokens))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAFatStationsVectorsAreTakenAsTheyCome(t *testing.T) {
	s := start(t, Config{FatStationURL: startStation(t, func(tokens []int32) string {
		if tokens[0] == '?' {
			return `{"embedding": [null, 1]}`
		}
		return fmt.Sprintf(`{"dim": 2, "embedding": [%d, %d]}`, tokens[0], len(tokens))
	})})
	if got, want := s.ready(t).Settings, (space.Settings{Model: space.DefaultModel, Dim: 2, Pooling: space.Unknown, Raw: true}); got != want {
		t.Errorf("space %v, want %v", got, want)
	}
	r := s.embed(t, append(texts("abc", "?"), wire.Item{Tokens: []int32{7}}))
	if !slices.Equal(r[0].Vector, space.Vector{'a', 3}) || r[1].Err == nil || !slices.Equal(r[2].Vector, space.Vector{7, 1}) {
		t.Errorf("results %v", r)
	}
}

func TestAFatStationOfAnotherFormIsRefused(t *testing.T) {
	for _, body := range []string{`{"hidden": [1, 2]}`, `{"embedding": [[1, 2]]}`, `[1, 2]`, `{"embedding": "AACAPw=="}`, "\x00\x00\x80\x3f"} {
		s := launch(t, Config{FatStationURL: startStation(t, func([]int32) string { return body })}, nil)
		if _, err := s.WaitReady(t.Context()); err == nil || !strings.Contains(err.Error(), `{"embedding": [numbers]}`) {
			t.Errorf("%q: error %v", body, err)
		}
	}
}

func TestAReplyThatWouldNotFitAFrameIsRefusedUpFront(t *testing.T) {
	s := start(t, Config{FatStationURL: startStation(t, func([]int32) string { return `{"embedding": [` + strings.Repeat("1,", 4095) + `1]}` })})
	_, err := s.CallTool(t.Context(), wire.Tool, wire.Request{Items: texts(slices.Repeat([]string{"a"}, wire.MaxItems)...)}.Value())
	if proto.CodeOf(err) != proto.InvalidArguments || !strings.Contains(err.Error(), "4 MiB") {
		t.Errorf("error %v", err)
	}
}
