package model

import (
	"encoding/json"
	"slices"
	"testing"
)

func FuzzConfig(f *testing.F) {
	f.Add(`{"model_type":"llama","hidden_size":8,"intermediate_size":8,"num_hidden_layers":1,"num_attention_heads":2,"vocab_size":9}`)
	f.Add(`{"model_type":"qwen2","rope_parameters":{"rope_theta":-1},"num_attention_heads":-1}`)
	f.Fuzz(func(t *testing.T, text string) {
		var file configFile
		if json.Unmarshal([]byte(text), &file) != nil {
			return
		}
		config, err := file.config()
		if err != nil {
			return
		}
		for _, weight := range config.Weights() {
			if slices.Min(weight.Shape) < 1 {
				t.Fatalf("%s has shape %v", weight.Name, weight.Shape)
			}
		}
	})
}

func TestOnlyAnAbsentConstantTakesItsDefault(t *testing.T) {
	const shape = `{"model_type": "llama", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 8`
	for rest, theta := range map[string]float64{
		`}`: 10000, `, "rope_theta": 1e6}`: 1e6, `, "rope_theta": null, "rope_parameters": {"rope_theta": 5}}`: 5,
		`, "rope_theta": null}`: 0, `, "rope_theta": 0}`: 0, `, "rope_theta": "N/A"}`: 0, `, "rms_norm_eps": null}`: 0,
	} {
		var file configFile
		if err := json.Unmarshal([]byte(shape+rest), &file); err != nil {
			t.Fatal(err)
		}
		if config, err := file.config(); config.RopeTheta != theta || (err != nil) != (theta == 0) {
			t.Errorf("%s gave rope_theta %g and %v", rest, config.RopeTheta, err)
		}
	}
}
