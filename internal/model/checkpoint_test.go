package model_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func TestRealModelOpensWithItsPublishedShape(t *testing.T) {
	dir := modeltest.SmolLM2(t)
	checkpoint, err := model.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer checkpoint.Close()
	want := model.Config{
		Family: model.Llama, Hidden: 576, Intermediate: 1536, Layers: 30, Heads: 9, KVHeads: 3, HeadDim: 64,
		Vocab: 49152, Context: 8192, NormEps: 1e-5, RopeTheta: 1e5, Tied: true,
	}
	if checkpoint.Config != want {
		t.Errorf("config = %+v, want %+v", checkpoint.Config, want)
	}
	if id := model.ID(dir); id != "smollm2-135m-instruct" {
		t.Errorf("the cached folder has id %q", id)
	}
}

func open(t *testing.T, dir string) *model.Checkpoint {
	t.Helper()
	checkpoint, err := model.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { checkpoint.Close() })
	return checkpoint
}

// withConfig returns a copy of the tiny model with settings added or replaced, saved as Notepad would.
func withConfig(t *testing.T, settings string) string {
	dir := modeltest.Copy(t, modeltest.TinyQwen2(t))
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	write(t, dir, "config.json", "\ufeff"+strings.NewReplacer("}", ","+settings+"}", "\n", "\r\n").Replace(string(config)))
	return dir
}

// shardedModel has the tiny model's shape, in two files, with the names of a model saved without its head.
func shardedModel(t *testing.T) string {
	dir := modeltest.Copy(t, modeltest.TinyQwen2(t))
	weights := open(t, modeltest.TinyQwen2(t)).Config.Weights()
	for i := range weights {
		weights[i].Name = strings.TrimPrefix(weights[i].Name, "model.")
	}
	write(t, dir, "model.safetensors.index.json", `{"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}`)
	if err := errors.Join(os.Remove(filepath.Join(dir, "model.safetensors")),
		modeltest.WriteWeights(filepath.Join(dir, "1.safetensors"), weights[:10]),
		modeltest.WriteWeights(filepath.Join(dir, "2.safetensors"), weights[10:])); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestSettingsThatWouldGiveWrongVectorsAreNamed(t *testing.T) {
	for settings, want := range map[string]string{
		`"model_type": "gemma"`:                         "gemma",
		`"hidden_act": "gelu"`:                          "gelu",
		`"rope_scaling": {"type": "yarn", "factor": 4}`: "rope_scaling",
		`"rope_parameters": {"rope_type": "llama3"}`:    "rope_parameters",
		`"partial_rotary_factor": 0.5`:                  "partial_rotary_factor",
		`"use_sliding_window": true`:                    "use_sliding_window",
		`"layer_types": ["sliding_attention"]`:          "layer_types",
		`"quantization_config": {"bits": 4}`:            "quantization_config",
		`"is_causal": false`:                            "is_causal",
		`"num_attention_heads": 0`:                      "num_attention_heads",
		`"num_key_value_heads": 3`:                      "num_key_value_heads",
		`"hidden_size": "128"`:                          "hidden_size",
		`"vocab_size": 705`:                             "embed_tokens",
		`"num_hidden_layers": 4`:                        "layers.3",
		`"num_hidden_layers": 2`:                        "layers.2",
		`"model_type": "llama"`:                         "k_proj.bias",
	} {
		_, err := model.Open(withConfig(t, settings))
		wantError(t, err, want, "config.json")
	}
}

func TestRopeThetaIsFoundWhereNewerFilesKeepIt(t *testing.T) {
	dir := withConfig(t, `"rope_scaling": null, "rope_parameters": {"rope_type": "default", "rope_theta": 5000}`)
	if got := open(t, dir).Config.RopeTheta; got != 5000 {
		t.Errorf("rope theta = %v", got)
	}
}

func TestDamagedFoldersAreNamed(t *testing.T) {
	dir := shardedModel(t)
	if err := os.Truncate(filepath.Join(dir, "2.safetensors"), 50000); err != nil {
		t.Fatal(err)
	}
	_, err := model.Open(dir)
	wantError(t, err, "2.safetensors", "cut short")
	write(t, dir, "model.safetensors.index.json", `{"weight_map": {"a": "../1.safetensors"}}`)
	_, err = model.Open(dir)
	wantError(t, err, "outside its folder")
}
