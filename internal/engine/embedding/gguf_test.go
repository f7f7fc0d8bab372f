package embedding_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/embedding"
	"github.com/fhsnode/fhsnode/internal/model/gguf"
)

func TestAGGUFTellsHowItsModelPools(t *testing.T) {
	for _, c := range []struct {
		name    string
		causal  bool
		pooling int
		cutTo   int64
		want    string
		fails   bool
	}{
		{name: "language model", causal: true},
		{name: "encoder that names no pooling", want: "mean"},
		{name: "encoder", pooling: 2, want: "cls"},
		{name: "decoder that was trained to embed", causal: true, pooling: 3, want: "last"},
		{name: "reranker", pooling: 4, fails: true},
		{name: "incomplete file", pooling: 1, cutTo: 70, fails: true},
	} {
		var metadata gguf.Metadata
		metadata.Texts("tokenizer.ggml.tokens", []string{"a", "bc"})
		metadata.Ints("tokenizer.ggml.token_type", []int32{1, 1})
		metadata.Bool("x.attention.causal", c.causal)
		metadata.Uint("x.pooling_type", c.pooling)
		path := filepath.Join(t.TempDir(), "model.gguf")
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		err = gguf.Write(t.Context(), file, &metadata, nil)
		if c.cutTo > 0 {
			err = errors.Join(err, file.Truncate(c.cutTo))
		}
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		if got, err := embedding.PoolingOfGGUF(path); got != c.want || (err != nil) != c.fails {
			t.Errorf("%s: %q, %v", c.name, got, err)
		}
	}
}
