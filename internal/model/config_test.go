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
