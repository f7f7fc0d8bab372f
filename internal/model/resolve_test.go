package model_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func resolve(t *testing.T, ref string) model.Source {
	t.Helper()
	source, err := model.Store{}.Resolve(t.Context(), ref)
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %v, want one with %q", err, part)
		}
	}
}

func TestIDs(t *testing.T) {
	for ref, want := range map[string]string{
		model.Default:                          "qwen2.5-0.5b",
		"qwen2.5-0.5b":                         "qwen2.5-0.5b",
		"Qwen/Qwen2.5-0.5B@refs/pr/1":          "qwen2.5-0.5b",
		"Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q8_0": "qwen2.5-0.5b-instruct",
		"/models/Qwen2.5-0.5B.Q4_K_M.gguf":     "qwen2.5-0.5b",
		"big-bf16-00001-of-00003.gguf":         "big",
		"tiny-qwen2.gguf":                      "tiny-qwen2",
		"models/Mine/model.safetensors":        "mine",
	} {
		if got := model.ID(ref); got != want {
			t.Errorf("ID(%q) = %q, want %q", ref, got, want)
		}
	}
}

func TestLocalReferences(t *testing.T) {
	hub := modeltest.NewHub(t, "owner/name", t.TempDir())
	hub.Use(t)
	tiny := modeltest.TinyQwen2(t)
	for _, ref := range []string{tiny, tiny + "/", filepath.Join(tiny, "model.safetensors"), filepath.Join(tiny, "config.json")} {
		if got, want := resolve(t, ref), (model.Source{ID: "tiny-qwen2", Dir: tiny}); got != want {
			t.Errorf("%s gives %+v, want %+v", ref, got, want)
		}
	}
	dir := t.TempDir()
	gguf := write(t, dir, "a-q8_0.gguf", "GGUF")
	if got := resolve(t, dir).GGUF; got != gguf {
		t.Errorf("a folder with one GGUF gives %q", got)
	}
	spare := write(t, modeltest.Copy(t, tiny), "other.safetensors", "")
	unlisted := write(t, t.TempDir(), "part.safetensors", "")
	write(t, filepath.Dir(unlisted), "model.safetensors.index.json", "{}")
	for ref, want := range map[string]string{
		unlisted:                          "lists no weights",
		write(t, dir, "b.gguf", "<html>"): "not a GGUF file",
		dir:                               "several GGUF models",
		t.TempDir():                       "model.safetensors",
		spare:                             "a folder of its own",
		"models/typo.gguf":                "give a GGUF file",
		"./typo":                          "give a GGUF file",
	} {
		_, err := model.Store{}.Resolve(t.Context(), ref)
		wantError(t, err, "Config.Model", want)
	}
	if n := hub.Requests.Load(); n != 0 {
		t.Errorf("local paths made %d requests to the hub", n)
	}
}

func TestARepoIsDownloadedOnce(t *testing.T) {
	for _, c := range []struct{ repo, dir, revision string }{
		{model.Default, modeltest.TinyQwen2(t), "060db6499f32faf8b98477b0a26969ef7d8b9987"},
		{"owner/sharded", shardedModel(t), "0123456789abcdef0123456789abcdef01234567"},
	} {
		hub := modeltest.NewHub(t, c.repo, c.dir)
		hub.Use(t)
		hub.CutAfter.Store(100 << 10)
		source := resolve(t, c.repo)
		open(t, source.Dir)
		requests := hub.Requests.Load()
		if again := resolve(t, c.repo); again != source || hub.Requests.Load() != requests {
			t.Errorf("the second time gave %+v and %d requests", again, hub.Requests.Load()-requests)
		}
		if filepath.Base(source.Dir) != c.revision {
			t.Errorf("%s is in %s, want revision %s", c.repo, source.Dir, c.revision)
		}
	}
}

func TestGGUFRepos(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"mmproj-q8_0.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf", "m-f16-00001-of-00002.gguf", "m-f16-00002-of-00002.gguf"} {
		write(t, dir, name, "GGUF")
	}
	write(t, dir, "config.json", `{"model_type": "llama"}`)
	hub := modeltest.NewHub(t, "owner/M-GGUF", dir)
	hub.Use(t)
	// The 4-bit file comes first, so that it is in the cache when none is named.
	for _, c := range [][2]string{{":q4_k_m", "m-Q4_K_M.gguf"}, {"", "m-Q8_0.gguf"}, {":F16", "m-f16-00001-of-00002.gguf"}, {":m-Q8_0.gguf", "m-Q8_0.gguf"}, {"", "m-Q8_0.gguf"}} {
		source := resolve(t, "owner/M-GGUF"+c[0])
		requests := hub.Requests.Load()
		if resolve(t, "owner/M-GGUF"+c[0]); filepath.Base(source.GGUF) != c[1] || source.ID != "m" || hub.Requests.Load() != requests {
			t.Errorf("%q gives %+v, then %d more requests; want %s", c[0], source, hub.Requests.Load()-requests, c[1])
		}
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(resolve(t, "owner/M-GGUF").GGUF), "m-f16-00002-of-00002.gguf")); err != nil {
		t.Error(err)
	}
	_, err := model.Store{}.Resolve(t.Context(), "owner/M-GGUF:Q2_K")
	wantError(t, err, "m-Q4_K_M.gguf")
	_, err = model.Store{}.Resolve(t.Context(), "owner/absent")
	wantError(t, err, "Config.Model owner/absent", "no repo")
}

func TestAnUnsupportedRepoIsRefusedBeforeItsWeightsCome(t *testing.T) {
	hub := modeltest.NewHub(t, "owner/name", withConfig(t, `"rope_scaling": {"rope_type": "llama3"}`))
	hub.Use(t)
	_, err := model.Store{}.Resolve(t.Context(), "owner/name")
	wantError(t, err, "rope_scaling")
	if sent := hub.Sent.Load(); sent > 4096 {
		t.Errorf("%d bytes were downloaded", sent)
	}
}

func derive(t testing.TB, store model.Store, name string, build func(*os.File) error) (string, error) {
	return store.Derive(t.Context(), name, build, func(string) error { return nil }, nil)
}

func TestDerivedFilesAreBuiltOnceAndNeverHalf(t *testing.T) {
	store := model.Store{Dir: t.TempDir()}
	_, err := derive(t, store, "file", func(f *os.File) error {
		_, _ = f.WriteString("a longer half")
		return errors.New("disk full")
	})
	wantError(t, err, "disk full")
	var builds atomic.Int64
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			path, err := derive(t, store, "file", func(f *os.File) error {
				builds.Add(1)
				_, err := f.WriteString("whole")
				return err
			})
			if got, _ := os.ReadFile(path); err != nil || string(got) != "whole" {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
	if group.Wait(); builds.Load() != 1 {
		t.Errorf("%d builds", builds.Load())
	}
}

func TestConversionFollowsTheFolder(t *testing.T) {
	store, dir := model.Store{Dir: t.TempDir()}, modeltest.Copy(t, modeltest.TinyQwen2(t))
	convert := func() string {
		source, err := store.ResolveGGUF(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		return source.GGUF
	}
	if first, second := convert(), convert(); first != second || model.ID(first) != "tiny-qwen2" {
		t.Errorf("converted to %s, then to %s", first, second)
	}
	for _, c := range [][3]string{
		{"tokenizer_config.json", `{"eos_token": {"content": "<|im_end|>"}, "bos_token": null, "chat_template": [{"name": "default", "template": "FIRST"}]}`, "FIRST"},
		{"chat_template.jinja", "SECOND", "SECOND"},
	} {
		write(t, dir, c[0], c[1])
		data, _ := os.ReadFile(convert())
		if !strings.Contains(string(data), c[2]) || !strings.Contains(string(data), "eos_token_id\x04\x00\x00\x00\x02\x00") {
			t.Errorf("the GGUF lacks the template or end token after %s was added", c[0])
		}
	}
}

func TestATokenizerComesWithoutTheWeights(t *testing.T) {
	hub := modeltest.NewHub(t, "owner/name", modeltest.TinyQwen2(t))
	hub.Use(t)
	for _, ref := range []string{"owner/name", modeltest.TinyQwen2(t)} {
		tok, dim, err := model.Store{}.ResolveTokenizer(t.Context(), ref)
		if err != nil {
			t.Fatal(err)
		}
		if tokens := tok.Encode("cat"); dim != 128 || len(tokens) != 1 || tokens[0] != 364 || hub.Sent.Load() > 20000 {
			t.Errorf("%s: %d dimensions, tokens %v, %d bytes downloaded", ref, dim, tokens, hub.Sent.Load())
		}
	}
	_, _, err := model.Store{}.ResolveTokenizer(t.Context(), "model.gguf")
	wantError(t, err, "Config.Model", "folder or repo")
}
