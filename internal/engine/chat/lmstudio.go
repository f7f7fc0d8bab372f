package chat

import (
	"context"
	"fmt"
	"strconv"
	"unicode"
)

// describeLMStudio needs LM Studio 0.4 or later. An older one is served as a generic engine.
func (d *discovery) describeLMStudio(ctx context.Context) ([]*Model, error) {
	var reply struct {
		Models []struct {
			Type, Key    string
			Size         string `json:"params_string"`
			Bytes        int64  `json:"size_bytes"`
			Capabilities struct {
				Vision bool
				Tools  bool `json:"trained_for_tool_use"`
			}
			Instances []struct {
				Config struct {
					ContextTokens int `json:"context_length"`
					Parallel      int
				}
			} `json:"loaded_instances"`
		}
	}
	if err := d.ask(ctx, "/api/v1/models", &reply); err != nil {
		return nil, err
	}
	if len(reply.Models) == 0 || reply.Models[0].Key == "" {
		return nil, errOtherEngine
	}
	offered := map[string]bool{} // Without just-in-time loading, only the loaded models are.
	for _, listed := range d.listed {
		offered[listed.ID] = true
	}
	var models []*Model
	for _, stored := range reply.Models {
		if stored.Type != "llm" || !offered[stored.Key] && len(stored.Instances) == 0 {
			continue
		}
		m, _ := d.model(LMStudio, stored.Key, strconv.FormatInt(stored.Bytes, 10))
		m.Parameters, m.Images, m.Loaded = parseSize(stored.Size), supportIf(stored.Capabilities.Vision), len(stored.Instances) > 0
		if stored.Capabilities.Tools { // It teaches tools to any other model by a prompt, which may or may not work.
			m.Tools = Supported
		}
		if m.Loaded {
			m.ContextTokens, m.Slots = stored.Instances[0].Config.ContextTokens, stored.Instances[0].Config.Parallel
		}
		models = append(models, m)
	}
	return models, nil
}

// parseSize reads a count of parameters such as "135M" or "26B-A4B", and gives 0 for anything else.
func parseSize(text string) int64 {
	var count float64
	var unit rune
	_, _ = fmt.Sscanf(text, "%f%c", &count, &unit) // What is missing stays 0.
	return int64(count * map[rune]float64{'M': 1e6, 'B': 1e9, 'T': 1e12}[unicode.ToUpper(unit)])
}
