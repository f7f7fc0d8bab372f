package embedder

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func cacheFiles(config Config, pattern string) []string {
	paths := must(filepath.Glob(filepath.Join(config.Store.Dir, "*", pattern)))
	return slices.DeleteFunc(paths, func(path string) bool { return filepath.Ext(path) == ".lock" })
}

// runOnce starts an embedder, and returns some vectors and its log once it has let go of its files.
func runOnce(t *testing.T, config Config) ([][]float32, string) {
	t.Helper()
	var log strings.Builder
	config.Log = slog.New(slog.NewTextHandler(&log, nil))
	e := open(t, config)
	defer e.Close()
	return embed(t, e, randomInputs(5, 9)...), log.String()
}

func TestAModelIsQuantisedOnceAndOnlyAsFarAsItRuns(t *testing.T) {
	config := tinyConfig(t)
	config.Layer = 1
	first, log := runOnce(t, config)
	if layers := cacheFiles(config, "layer-*"); len(layers) != 1 || !strings.Contains(log, "quantising") {
		t.Fatalf("the first start made %v and logged %q", layers, log)
	}
	if again, log := runOnce(t, config); log != "" || !sameVectors(again, first) {
		t.Errorf("the second start differs, or logged %q", log)
	}
	before := must(os.Stat(cacheFiles(config, "layer-01*")[0]))
	config.Layer, config.Lead = 0, nil
	runOnce(t, config)
	if layers := cacheFiles(config, "layer-*"); len(layers) != 3 || !os.SameFile(before, must(os.Stat(layers[0]))) {
		t.Errorf("another space did not share the first layer among %v", layers)
	}
}

func TestEmbeddersThatStartTogetherShareTheFiles(t *testing.T) {
	config := tinyConfig(t)
	var starts sync.WaitGroup
	for layer := range 4 {
		own := config
		own.Layer = layer
		starts.Go(func() {
			if e, err := Open(t.Context(), own); err != nil || e.Close() != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	if _, log := runOnce(t, config); log != "" {
		t.Errorf("a later start logged %q", log)
	}
}

func TestDamagedCacheFilesAreMadeAgain(t *testing.T) {
	config := tinyConfig(t)
	want, _ := runOnce(t, config)
	for name, damage := range map[string]func([]byte) []byte{
		"a flipped bit": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
		"cut short":     func(data []byte) []byte { return data[:len(data)-1] },
		"empty":         func([]byte) []byte { return nil },
		"zeros":         func(data []byte) []byte { return make([]byte, len(data)) },
	} {
		for _, path := range slices.Concat(cacheFiles(config, "layer-02*"), cacheFiles(config, "space-*")) {
			writeFile(t, path, damage(must(os.ReadFile(path))))
			if got, log := runOnce(t, config); !sameVectors(got, want) || !strings.Contains(log, filepath.Base(path)) {
				t.Errorf("%s, %s: other vectors, or the log is %q", filepath.Base(path), name, log)
			}
		}
	}
}

func TestAnUnknownCacheVersionIsRefused(t *testing.T) {
	config := tinyConfig(t)
	runOnce(t, config)
	path := cacheFiles(config, "layer-01*")[0]
	data := must(os.ReadFile(path))
	data[len(cacheMagic)] = 9
	writeFile(t, path, data)
	_, err := Open(t.Context(), config)
	expectError(t, err, path+": format version 9 is unknown")
}

func FuzzCacheFile(f *testing.F) {
	payload := []byte("weights")
	good := make([]byte, cacheHeader)
	copy(good, cacheFileHeader(payload))
	f.Add(slices.Concat(good, payload))
	f.Add(good)
	f.Add([]byte(cacheMagic))
	f.Fuzz(func(t *testing.T, data []byte) {
		if checkCacheFile(data, len(payload)) == nil && !bytes.Equal(data[cacheHeader:], payload) {
			t.Errorf("accepted the payload %q", data[cacheHeader:])
		}
	})
}
