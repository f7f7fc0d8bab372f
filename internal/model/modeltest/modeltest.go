// Package modeltest gives tests their models, the reference vectors, and a stand-in for the hub.
package modeltest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
)

// moduleRoot is found at start, while a test still runs in its package's folder.
var moduleRoot = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

func testdata(name string) string {
	return filepath.Join(moduleRoot, "test", "testdata", name)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// SmolLM2 returns the folder of the real SmolLM2-135M-Instruct, downloaded on first use.
// It skips the test under -short.
func SmolLM2(t testing.TB) string { return download(t, model.Demo) }

func download(t testing.TB, repo string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the real model")
	}
	source, err := model.Store{Progress: os.Stderr}.Resolve(t.Context(), repo)
	must(t, err)
	return source.Dir
}

// TinyQwen2 returns the folder of a small Qwen2 model with random weights. Do not write to it.
func TinyQwen2(testing.TB) string { return testdata("tiny-qwen2") }

// GGUF returns the GGUF file of a model folder. Only the real model's is kept between runs.
func GGUF(t testing.TB, dir string) string {
	t.Helper()
	var store model.Store
	if model.ID(dir) != model.ID(model.Demo) {
		store.Dir = t.TempDir()
	}
	source, err := store.ResolveGGUF(t.Context(), dir)
	must(t, err)
	return source.GGUF
}

// Copy returns a copy of a model folder that the test may change.
func Copy(t testing.TB, dir string) string {
	t.Helper()
	copied := filepath.Join(t.TempDir(), filepath.Base(dir))
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// Reference is one input and what the transformers library made of it in float32, after a lead of
// one line feed that is left out of the pooling. No vector is scaled.
type Reference struct {
	Text       string
	Tokens     []int32
	Mean, Last []float32 // after the final norm
	Layer      int
	AtLayer    []float32 // the mean of the output of the first Layer layers, with no norm
}

// SmolLM2Vectors returns the references for SmolLM2.
func SmolLM2Vectors(t testing.TB) []Reference { return references(t, "smollm2-135m-instruct.jsonl") }

// TinyQwen2Vectors returns the references for TinyQwen2.
func TinyQwen2Vectors(t testing.TB) []Reference { return references(t, "tiny-qwen2.jsonl") }

func references(t testing.TB, name string) []Reference {
	t.Helper()
	data, err := os.ReadFile(testdata(name))
	must(t, err)
	floats := func(field json.RawMessage) (vector []float32) {
		if field != nil {
			var raw []byte
			must(t, json.Unmarshal(field, &raw))
			vector = make([]float32, len(raw)/4)
			must(t, binary.Read(bytes.NewReader(raw), binary.LittleEndian, vector))
		}
		return vector
	}
	var all []Reference
	for line := range bytes.Lines(data) {
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal(line, &fields))
		ref := Reference{Mean: floats(fields["mean"]), Last: floats(fields["last"])}
		if fields["vector"] != nil {
			ref.Mean = floats(fields["vector"])
		}
		must(t, json.Unmarshal(fields["text"], &ref.Text))
		must(t, json.Unmarshal(fields["tokens"], &ref.Tokens))
		for key, field := range fields {
			if layer, err := strconv.Atoi(strings.TrimPrefix(key, "layer")); err == nil {
				ref.Layer, ref.AtLayer = layer, floats(field)
			}
		}
		all = append(all, ref)
	}
	return all
}

// Cosine compares two vectors. It gives -1 where there is no cosine, so that a lower bound catches it.
func Cosine(a, b []float32) float64 {
	if len(a) != len(b) {
		return -1
	}
	var ab, aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		ab, aa, bb = ab+x*y, aa+x*x, bb+y*y
	}
	if cosine := ab / math.Sqrt(aa*bb); !math.IsNaN(cosine) {
		return cosine
	}
	return -1
}
