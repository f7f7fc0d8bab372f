package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/search"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func writeNotes(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSearchAndAskFindThePassagesOfAFolder(t *testing.T) {
	modeltest.Multilingual(t)
	m, notes := newMachine(t), writeNotes(t, t.TempDir(), map[string]string{
		"house.md":  "# Garden\nWater the roses on Sundays.\n\n# Boiler\nIf the heating stops, press the \x1b[31mred button.\n",
		"photo.jpg": "\xff\xd8",
	})
	m.fails("--kb-open", "--type", "satellite", "--kb", notes, "--listen", "/ip4/127.0.0.1/tcp/0/ws")
	m.inviteOnLoopback(t)
	satellite := m.node("satellite", "--kb", notes)
	satellite.await(`skipping.*photo\.jpg`)
	if found := m.output("search", "--top", "1", "¿Cómo reinicio la calefacción?"); !strings.HasPrefix(found, "house.md:4 ") || strings.ContainsAny(found, "\x1b") || strings.Contains(found, "roses") {
		t.Errorf("search prints %q", found)
	}
	if listed := m.output("peers", "--json"); strings.Contains(listed, "runHiddenEmbed") || !strings.Contains(listed, search.KnowledgeBaseTool) {
		t.Errorf("a Satellite that only searches is listed as %s", listed)
	}
	if guest := newMachine(t).run("search", "--bootstrap", satellite.addr(), "heating"); guest.status == 0 || strings.Contains(guest.stdout+guest.stderr, "button") {
		t.Errorf("a stranger gets %+v", guest)
	}

	writeNotes(t, notes, map[string]string{"cafe.txt": "The café opens at nine."})
	eventually(t, "the new file is found", func() bool { return strings.HasPrefix(m.output("search", "opening hours of the café"), "cafe.txt:1 ") })
	engine := enginetest.Start(t, enginetest.Config{})
	m.node("star", "--engine-url", engine.URL)
	var answer struct{ Passages []search.Passage }
	m.decode(&answer, "ask", "--kb", "--json", "When does the café open?")
	if prompt := engine.LastChat().Question(); !strings.Contains(prompt, "opens at nine") || !strings.HasSuffix(prompt, "When does the café open?") || answer.Passages[0].Source != "cafe.txt" {
		t.Errorf("the prompt was %q, and the passages %+v", prompt, answer.Passages)
	}

	satellite.stop()
	m.fails("no knowledge base", "search", "heating")
	m.node("satellite", "--kb", notes).await(`chunks=3 parts_embedded=0`)
}

func TestSatelliteTakesSeveralModelsFromFlagsOrItsConfigFile(t *testing.T) {
	models := []string{modeltest.TinyBERT(t), modeltest.TinyQwen2(t), modeltest.TinyReranker(t)}
	for _, fromFile := range []bool{false, true} {
		m := newMachine(t)
		m.env = []string{"XDG_CACHE_HOME=" + m.dir}
		flags := []string{"--model", models[0], "--model", models[1], "--model", models[2]}
		if fromFile {
			flags = []string{"--config", m.write("node.toml", fmt.Sprintf("model = [%q, %q, %q]", models[0], models[1], models[2]))}
		}
		m.node("satellite", append(flags, "--documents", "--search-model", models[0])...)
		eventually(t, "the models are up", func() bool { return m.run("call", "rerank", `{"query": "a", "documents": ["b"]}`).status == 0 })
		for asked, want := range map[string]string{"": "tiny-bert", "tiny-qwen2": "tiny-qwen2"} {
			if got := m.hiddenEmbed(fmt.Sprintf(`{"model": %q, "key": "k", "text": "cat"}`, asked)).Space.Model; got != want {
				t.Errorf("asked for %q, got %q", asked, got)
			}
		}
		m.output("call", search.IndexTool, `{"conversationId": "c", "text": "a cat"}`)
		var result search.Result
		m.decode(&result, "call", search.QueryTool, `{"conversationId": "c", "query": "cat"}`)
		if len(result.Chunks) != 1 || result.Chunks[0].Text != "a cat" {
			t.Errorf("result %+v", result)
		}
		m.fails("a Star runs one --model", "--type", "star", "--model", "a.gguf", "--model", "b.gguf")
	}
}
