package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// hiddenEmbedReply is what `call runHiddenEmbed` prints, in either form.
type hiddenEmbedReply struct {
	Key      string
	Dim      int
	EmbedB64 space.Vector
	Error    string
	Space    space.Label

	Results, Errors []hiddenEmbedReply
}

func (m *machine) hiddenEmbed(arguments string) (reply hiddenEmbedReply) {
	m.tb.Helper()
	m.decode(&reply, "call", "runHiddenEmbed", arguments)
	return reply
}

func TestSatelliteGivesTheReferenceVectorsOnEachEngine(t *testing.T) {
	needsModel(t)
	dir, references := modeltest.SmolLM2(t), modeltest.SmolLM2Vectors(t)[:12]
	for name, flags := range map[string]func(*testing.T) []string{
		"builtin":   func(*testing.T) []string { return []string{"--model", model.Demo} },
		"llama.cpp": func(*testing.T) []string { return []string{"--model", dir, "--engine", "llama.cpp"} },
		"engine-url": func(t *testing.T) []string {
			addr := freeAddr(t)
			host, port, _ := strings.Cut(addr, ":")
			startProcess(t, exec.Command("llama-server", "-m", modeltest.GGUF(t, dir), "--host", host, "--port", port,
				"--embeddings", "--pooling", "mean", "-np", "8", "-kvu", "-c", "1024", "-t", "1"))
			return []string{"--engine-url", "http://" + addr + "/v1"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			satellite := m.node("satellite", flags(t)...)
			items := []string{`{"key": "bad id", "tokens": [49152]}`, fmt.Sprintf(`{"key": "long", "text": %q}`, strings.Repeat("word ", 5000))}
			for i, ref := range references {
				text, _ := json.Marshal(ref.Text)
				items = append(items, fmt.Sprintf(`{"key": "%d", "text": %s}`, i, text))
			}
			reply := m.hiddenEmbed(`{"model": "smollm2-135m-instruct", "dim": 576, "items": [` + strings.Join(items, ",") + `]}`)
			if len(reply.Results) != len(references) || len(reply.Errors) != 2 || reply.Errors[0].Key != "bad id" || reply.Errors[1].Key != "long" {
				t.Fatalf("%d results, and errors %+v", len(reply.Results), reply.Errors)
			}
			for i, result := range reply.Results {
				cosine := space.Cosine(result.EmbedB64, references[i].Mean)
				if result.Key != fmt.Sprint(i) || cosine < 0.995 || math.Abs(result.EmbedB64.Length()-1) > 1e-5 {
					t.Errorf("%q: key %q, cosine %.4f, length %v", references[i].Text, result.Key, cosine, result.EmbedB64.Length())
				}
			}

			tokens, _ := json.Marshal(references[0].Tokens)
			fromTokens := m.hiddenEmbed(fmt.Sprintf(`{"key": "k", "tokens": %s}`, tokens))
			fromText := m.hiddenEmbed(fmt.Sprintf(`{"key": "k", "text": %q}`, references[0].Text))
			if fromText.Dim != 576 || !slices.Equal(fromText.EmbedB64, fromTokens.EmbedB64) {
				t.Errorf("a text and its tokens have cosine %v", space.Cosine(fromText.EmbedB64, fromTokens.EmbedB64))
			}
			m.fails("UNSUPPORTED_CAPABILITY", "call", "runHiddenEmbed", `{"dim": 896, "key": "k", "text": "cat"}`)
			if status := satellite.stop(); status != 0 {
				t.Errorf("exit status %d", status)
			}
		})
	}
}

func TestSatelliteWithNoFlagsDownloadsItsModelOnce(t *testing.T) {
	hub := modeltest.NewHub(t, model.Default, modeltest.TinyQwen2(t))
	hub.Use(t)
	hub.CutAfter.Store(300 << 10)
	m, cat := newMachine(t), modeltest.TinyQwen2Vectors(t)[0]
	var requests [2]int64
	for run := range requests {
		satellite := m.node("satellite")
		reply := m.hiddenEmbed(fmt.Sprintf(`{"model": "qwen2.5-0.5b", "key": "k", "text": %q}`, cat.Text))
		if cosine := space.Cosine(reply.EmbedB64, cat.Mean); cosine < 0.995 {
			t.Errorf("cosine %.4f", cosine)
		}
		satellite.stop()
		requests[run] = hub.Requests.Load()
	}
	if requests[0] != requests[1] || hub.CutAfter.Load() != 0 {
		t.Errorf("requests after each start: %v; the download was cut: %t", requests, hub.CutAfter.Load() == 0)
	}
}

func TestSatelliteFlagsSetItsSpace(t *testing.T) {
	for _, c := range []struct {
		flags []string
		want  space.Settings
	}{
		{[]string{"--pooling", "last", "--layer", "2", "--raw", "--lead", `a\n`}, space.Settings{Pooling: space.Last, Layer: 2, Raw: true, Lead: "a\n"}},
		{[]string{"--lead", "", "--layer", "3"}, space.Settings{Pooling: space.Mean}},
	} {
		m := newMachine(t)
		m.env = []string{"XDG_CACHE_HOME=" + m.dir}
		m.node("satellite", append(c.flags, "--model", modeltest.TinyQwen2(t))...)
		c.want.Model, c.want.Dim = "tiny-qwen2", 128
		if got := m.hiddenEmbed(`{"key": "k", "text": "cat"}`).Space.Settings; got != c.want {
			t.Errorf("%q gives %v, want %v", c.flags, got, c.want)
		}
	}
}

func TestSatelliteThatCannotStartSaysWhy(t *testing.T) {
	modeltest.NewHub(t, "other/repo", t.TempDir()).Use(t)
	m := newMachine(t)
	satellite := []string{"--type", "satellite", "--listen", "/ip4/127.0.0.1/tcp/0/ws"}
	m.fails("--model "+model.Default, satellite...)
	m.fails("mean or last", append(satellite, "--pooling", "max")...)
	m.fails("not a GGUF file", append(satellite, "--model", m.write("model.gguf", "<html>"))...)
	m.env = []string{"PATH=" + filepath.Join(m.dir, "empty")}
	m.fails("install llama.cpp", append(satellite, "--engine", "llama.cpp")...)
}
