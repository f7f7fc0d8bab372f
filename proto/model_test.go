package proto_test

import (
	"testing"

	"github.com/fhsnode/fhsnode/proto"
)

func TestAModelHasOneKeyHoweverItIsRun(t *testing.T) {
	const key = "qwen3-4b"
	for _, name := range []string{
		"Qwen3-4B", "qwen3-4b:latest", "Qwen/Qwen3-4B", "unsloth/Qwen3-4B-GGUF:Q4_K_M", "hf.co/unsloth/Qwen3-4B-GGUF:latest",
		"/srv/models/Qwen3-4B-Q8_0.gguf", `C:\models\Qwen3-4B.BF16.gguf`, "Qwen3-4B-UD-IQ2_XXS-00001-of-00002.gguf", "Qwen3-4B-Q4_K_M",
	} {
		if got := proto.ModelKey(name); got != key || !proto.SameModel(name, key) {
			t.Errorf("%s has the key %s", name, got)
		}
	}
}

func TestNamesOfDifferentModelsDoNotMatch(t *testing.T) {
	for _, pair := range [][2]string{
		{"qwen3:4b", "qwen3:8b"}, {"qwen3", "qwen3:8b"}, {"alice/tuned", "bob/tuned"}, {"x-Q4_0", "x-Q8_0.gguf"},
		{"model-q4_0-uncensored", "model"}, {"qwq", "q"}, {"", "x"}, {"f16", ".gguf"},
	} {
		if proto.SameModel(pair[0], pair[1]) {
			t.Errorf("%q match", pair)
		}
	}
}
