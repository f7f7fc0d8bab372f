package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
)

// The supported decoder families, named as config.json and GGUF name them.
const (
	Llama = "llama"
	Qwen2 = "qwen2"
)

// Config is the shape of a decoder: RMS norms, rotary positions over whole heads (half against
// half), grouped-query attention and a SiLU-gated MLP.
type Config struct {
	Family       string
	Hidden       int
	Intermediate int
	Layers       int
	Heads        int
	KVHeads      int
	HeadDim      int
	Vocab        int // rows of the embedding table, which may outnumber the tokens
	Context      int
	RMSEps       float64
	RopeTheta    float64
	Tied         bool // the embedding table is the output matrix too
	QKVBias      bool
}

// configFile is config.json, with the settings that would change the forward pass.
type configFile struct {
	Family       string          `json:"model_type"`
	Hidden       int             `json:"hidden_size"`
	Intermediate int             `json:"intermediate_size"`
	Layers       int             `json:"num_hidden_layers"`
	Heads        int             `json:"num_attention_heads"`
	KVHeads      int             `json:"num_key_value_heads"`
	HeadDim      int             `json:"head_dim"`
	Vocab        int             `json:"vocab_size"`
	Context      int             `json:"max_position_embeddings"`
	RMSEps       constant        `json:"rms_norm_eps"`
	RopeTheta    constant        `json:"rope_theta"`
	Tied         bool            `json:"tie_word_embeddings"`
	BOS          json.RawMessage `json:"bos_token_id"`
	EOS          json.RawMessage `json:"eos_token_id"`

	Activation     string    `json:"hidden_act"`
	RopeScaling    *ropeFile `json:"rope_scaling"`
	RopeParameters *ropeFile `json:"rope_parameters"`
	PartialRotary  *float64  `json:"partial_rotary_factor"`
	Interleaved    bool      `json:"rope_interleaved"`
	MRope          bool      `json:"use_mrope"`
	UseWindow      bool      `json:"use_sliding_window"`
	LayerTypes     []string  `json:"layer_types"`
	AttentionBias  bool      `json:"attention_bias"`
	MLPBias        bool      `json:"mlp_bias"`
	Causal         *bool     `json:"is_causal"`
	Quantization   *struct{} `json:"quantization_config"`
	AutoMap        struct {
		Model string `json:"AutoModel"`
	} `json:"auto_map"`
}

// constant takes a default only if it is absent. A null is a number that has been lost, and a guess would give wrong vectors.
type constant struct {
	given bool
	value float64
}

func (c *constant) UnmarshalJSON(data []byte) error {
	c.given = true
	_ = json.Unmarshal(data, &c.value) // What is no number stays 0, and is refused by name.
	return nil
}

func (c constant) or(byDefault float64) float64 {
	if c.given {
		return c.value
	}
	return byDefault
}

type ropeFile struct {
	Type          string   `json:"rope_type"`
	OldType       string   `json:"type"`
	Theta         float64  `json:"rope_theta"`
	PartialRotary *float64 `json:"partial_rotary_factor"`
}

func (r *ropeFile) altered() bool {
	return r != nil && (cmp.Or(r.Type, r.OldType, "default") != "default" || partial(r.PartialRotary))
}

func partial(factor *float64) bool { return factor != nil && *factor != 1 }

// unsupported names the first setting that we do not implement.
func (f *configFile) unsupported() string {
	for _, setting := range []struct {
		name string
		used bool
	}{
		{fmt.Sprintf("model_type %q", f.Family), f.Family != Llama && f.Family != Qwen2},
		{fmt.Sprintf("hidden_act %q", f.Activation), cmp.Or(f.Activation, "silu") != "silu"},
		{"rope_scaling", f.RopeScaling.altered()},
		{"rope_parameters of a type other than default", f.RopeParameters.altered()},
		{"partial_rotary_factor", partial(f.PartialRotary)},
		{"rope_interleaved", f.Interleaved},
		{"use_mrope", f.MRope},
		{"use_sliding_window", f.UseWindow},
		{"layer_types other than full_attention", slices.ContainsFunc(f.LayerTypes, func(t string) bool { return t != "full_attention" })},
		{"attention_bias", f.AttentionBias && f.Family == Llama},
		{"mlp_bias", f.MLPBias},
		{"is_causal false", f.Causal != nil && !*f.Causal},
		{"quantization_config", f.Quantization != nil},
		{"auto_map (a model with code of its own)", f.AutoMap.Model != ""},
	} {
		if setting.used {
			return setting.name
		}
	}
	return ""
}

func (f *configFile) config() (Config, error) {
	if name := f.unsupported(); name != "" {
		return Config{}, fmt.Errorf("%s is not supported: choose a plain Qwen2 or Llama model, or give a GGUF file to llama.cpp", name)
	}
	// Absent settings take the defaults of the transformers library.
	c := Config{
		Family: f.Family, Hidden: f.Hidden, Intermediate: f.Intermediate, Layers: f.Layers,
		Heads: f.Heads, KVHeads: cmp.Or(f.KVHeads, f.Heads), HeadDim: cmp.Or(f.HeadDim, f.Hidden/max(f.Heads, 1)),
		Vocab: f.Vocab, Context: cmp.Or(f.Context, 2048), RMSEps: f.RMSEps.or(1e-6), RopeTheta: f.RopeTheta.or(10000),
		Tied: f.Tied, QKVBias: f.Family == Qwen2,
	}
	if rope := cmp.Or(f.RopeScaling, f.RopeParameters); rope != nil {
		c.RopeTheta = cmp.Or(rope.Theta, c.RopeTheta)
	}
	for _, size := range []struct {
		name         string
		value, limit int
	}{
		{"hidden_size", c.Hidden, 1 << 15},
		{"intermediate_size", c.Intermediate, 1 << 18},
		{"num_hidden_layers", c.Layers, 1 << 10},
		{"num_attention_heads", c.Heads, 1 << 10},
		{"num_key_value_heads", c.KVHeads, c.Heads},
		{"head_dim", c.HeadDim, 1 << 10},
		{"vocab_size", c.Vocab, 1 << 21},
		{"max_position_embeddings", c.Context, 1 << 30},
	} {
		if size.value < 1 || size.value > size.limit {
			return Config{}, fmt.Errorf("%s is %d or missing: it must be from 1 to %d", size.name, size.value, size.limit)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return Config{}, fmt.Errorf("num_key_value_heads (%d) must divide num_attention_heads (%d)", c.KVHeads, c.Heads)
	case c.HeadDim%2 != 0:
		return Config{}, fmt.Errorf("head_dim (%d) must be even", c.HeadDim)
	case c.RMSEps <= 0 || c.RopeTheta <= 0:
		return Config{}, fmt.Errorf("rms_norm_eps (%g) and rope_theta (%g) must be positive numbers", c.RMSEps, c.RopeTheta)
	}
	return c, nil
}

// Weight describes one tensor that a model must have.
type Weight struct {
	Name     string // in a Hugging Face checkpoint
	GGUFName string
	Shape    []int
	// RotaryHeads is the number of heads in a matrix whose output gets rotary positions.
	RotaryHeads int
}

const outputWeight = "lm_head.weight"

// Weights lists the model's tensors in the order of the forward pass.
func (c Config) Weights() []Weight {
	q, kv := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	all := []Weight{{"model.embed_tokens.weight", "token_embd.weight", []int{c.Vocab, c.Hidden}, 0}}
	for layer := range c.Layers {
		add := func(name, ggufName string, rotaryHeads int, shape ...int) {
			all = append(all, Weight{fmt.Sprintf("model.layers.%d.%s", layer, name), fmt.Sprintf("blk.%d.%s", layer, ggufName), shape, rotaryHeads})
		}
		add("input_layernorm.weight", "attn_norm.weight", 0, c.Hidden)
		add("self_attn.q_proj.weight", "attn_q.weight", c.Heads, q, c.Hidden)
		add("self_attn.k_proj.weight", "attn_k.weight", c.KVHeads, kv, c.Hidden)
		add("self_attn.v_proj.weight", "attn_v.weight", 0, kv, c.Hidden)
		if c.QKVBias {
			add("self_attn.q_proj.bias", "attn_q.bias", 0, q)
			add("self_attn.k_proj.bias", "attn_k.bias", 0, kv)
			add("self_attn.v_proj.bias", "attn_v.bias", 0, kv)
		}
		add("self_attn.o_proj.weight", "attn_output.weight", 0, c.Hidden, q)
		add("post_attention_layernorm.weight", "ffn_norm.weight", 0, c.Hidden)
		add("mlp.gate_proj.weight", "ffn_gate.weight", 0, c.Intermediate, c.Hidden)
		add("mlp.up_proj.weight", "ffn_up.weight", 0, c.Intermediate, c.Hidden)
		add("mlp.down_proj.weight", "ffn_down.weight", 0, c.Hidden, c.Intermediate)
	}
	all = append(all, Weight{"model.norm.weight", "output_norm.weight", []int{c.Hidden}, 0})
	if !c.Tied {
		all = append(all, Weight{outputWeight, "output.weight", []int{c.Vocab, c.Hidden}, 0})
	}
	return all
}
