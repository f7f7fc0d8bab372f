package model_test

import (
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
		Vocab: 49152, Context: 8192, RMSEps: 1e-5, RopeTheta: 1e5, Tied: true,
	}
	if checkpoint.Config != want {
		t.Errorf("config = %+v, want %+v", checkpoint.Config, want)
	}
	if id := model.ID(dir); id != "smollm2-135m-instruct" {
		t.Errorf("the cached folder has id %q", id)
	}
}
