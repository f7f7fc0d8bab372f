package model_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func TestARecipeComesFromTheHubWithItsModel(t *testing.T) {
	dir := modeltest.TinyBERT(t)
	modeltest.WriteFile(t, dir, "1_Pooling/config.json", "\ufeff{\r\n\"pooling_mode_cls_token\": true}\r\n")
	modeltest.WriteFile(t, dir, "config_sentence_transformers.json", `{"prompts": {"query": "q: ", "passage": "p: "}, "default_prompt_name": null}`)
	hub := modeltest.NewHub(t, "owner/encoder", dir)
	hub.Use(t)
	for restart := range 2 {
		before := hub.Requests.Load()
		source, err := model.Store{}.Resolve(t.Context(), "owner/encoder")
		if err != nil {
			t.Fatal(err)
		}
		want := model.Recipe{Kind: model.Encoder, Pooling: model.PoolCLS, Window: 64, QueryPrompt: "q: ", DocumentPrompt: "p: "}
		if got, err := model.ReadRecipe(source.Dir); got != want || err != nil {
			t.Errorf("the recipe is %+v (%v)", got, err)
		}
		if restart == 1 && hub.Requests.Load() != before {
			t.Error("a restart asked the hub")
		}
	}
	if got, err := model.ReadRecipe(modeltest.TinyReranker(t)); got != (model.Recipe{Kind: model.CrossEncoder, Window: 512}) || err != nil {
		t.Errorf("the reranker's recipe is %+v (%v)", got, err)
	}
}

func TestAnEncoderThatWeWouldNotFollowIsRefusedByName(t *testing.T) {
	const pooling = "1_Pooling/config.json"
	for _, c := range []struct{ file, old, new, want string }{
		{"config.json", `"gelu"`, `"relu"`, `hidden_act "relu"`},
		{"config.json", `"bert"`, `"mpnet"`, `model_type "mpnet"`},
		{"config.json", `{"model`, `{"position_embedding_type": "relative_key", "model`, "relative_key"},
		{"config.json", `{"model`, `{"is_decoder": true, "model`, "is_decoder"},
		{"config.json", `"BertModel"], "id2label": {`, `"BertForSequenceClassification"], "id2label": {"1": "b", `, "several labels"},
		{"config.json", `"num_attention_heads": 2`, `"num_attention_heads": 3`, "share hidden_size"},
		{"modules.json", "models.Pooling", "models.Dense", "Dense"},
		{"modules.json", "1_Pooling", "absent", "pooling settings"},
		{"modules.json", "1_Pooling", "../..", `at "../.."`},
		{pooling, "mean_tokens", "max_tokens", `pooling "max"`},
		{pooling, "{", `{"pooling_mode_cls_token": true, `, `pooling "cls and mean"`},
		{"sentence_bert_config.json", "64", "-1", "too short"},
		{"sentence_bert_config.json", "}", "", "damaged"},
	} {
		dir := modeltest.TinyBERT(t)
		text, _ := os.ReadFile(filepath.Join(dir, c.file))
		modeltest.WriteFile(t, dir, c.file, strings.Replace(string(text), c.old, c.new, 1))
		_, err := model.ReadRecipe(dir)
		wantError(t, err, c.want)
	}
	_, err := model.Store{Dir: t.TempDir()}.ResolveGGUF(t.Context(), modeltest.TinyReranker(t))
	wantError(t, err, "built-in engine")
}

func TestADamagedConversionIsMadeAgain(t *testing.T) {
	var progress strings.Builder
	store, dir := model.Store{Dir: t.TempDir(), Progress: &progress}, modeltest.TinyBERT(t)
	source, err := store.ResolveGGUF(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	whole, _ := os.ReadFile(source.GGUF)
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-99] ^= 1
	for _, damaged := range [][]byte{flipped, whole[:len(whole)-1], whole[:9]} {
		progress.Reset()
		modeltest.WriteFile(t, "", source.GGUF, string(damaged))
		if _, err := store.ResolveGGUF(t.Context(), source.GGUF); err == nil {
			t.Error("a damaged file was accepted by its path")
		}
		_, err := store.ResolveGGUF(t.Context(), dir)
		if again, _ := os.ReadFile(source.GGUF); err != nil || !bytes.Equal(again, whole) || !strings.Contains(progress.String(), "damaged") {
			t.Errorf("the file was not made again: %v, %q", err, &progress)
		}
	}
}
