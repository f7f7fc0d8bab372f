package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The supported families, named as config.json and GGUF name them.
const (
	Llama      = "llama"
	Qwen2      = "qwen2"
	BERT       = "bert"
	XLMRoBERTa = "xlm-roberta"
)

// robertaPadding is the id of RoBERTa's padding token, after which it numbers positions.
const robertaPadding = 1

// Config is the shape of a model.
//
// Llama and Qwen2 are decoders: RMS norms, rotary positions over whole heads (half against half),
// grouped-query attention and a SiLU-gated MLP. BERT is an encoder: learnt positions and token
// types, attention in both directions, a GELU MLP, and a layer norm after each of the two.
// XLM-RoBERTa is the same but for the numbering of positions and the names of its classifier.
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
	NormEps      float64
	RopeTheta    float64
	Tied         bool // the embedding table is the output matrix too
	QKVBias      bool
	TokenTypes   int  // for an encoder
	Classifier   bool // an encoder ends in one score, and not in states
	// FirstPosition is the row of an encoder's position table for its first token. Context counts from there.
	FirstPosition int
}

func isEncoder(family string) bool { return family == BERT || family == XLMRoBERTa }

// Kind says what the model does with its input.
func (c Config) Kind() Kind {
	switch {
	case !isEncoder(c.Family):
		return Decoder
	case c.Classifier:
		return CrossEncoder
	}
	return Encoder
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

	LayerNormEps  constant          `json:"layer_norm_eps"`
	TokenTypes    int               `json:"type_vocab_size"`
	Architectures []string          `json:"architectures"`
	Labels        map[string]string `json:"id2label"`
	LabelCount    int               `json:"num_labels"`
	Positions     string            `json:"position_embedding_type"`
	Padding       constant          `json:"pad_token_id"`
	IsDecoder     bool              `json:"is_decoder"`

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

func (f *configFile) classifies() bool {
	return isEncoder(f.Family) && strings.Contains(strings.Join(f.Architectures, " "), "ForSequenceClassification")
}

// unsupported names the first setting that we do not implement.
func (f *configFile) unsupported() string {
	activation := "silu"
	if isEncoder(f.Family) {
		activation = "gelu"
	}
	for _, setting := range []struct {
		name string
		used bool
	}{
		{fmt.Sprintf("model_type %q", f.Family), f.Family != Llama && f.Family != Qwen2 && !isEncoder(f.Family)},
		{fmt.Sprintf("hidden_act %q", f.Activation), cmp.Or(f.Activation, activation) != activation},
		{fmt.Sprintf("position_embedding_type %q", f.Positions), isEncoder(f.Family) && cmp.Or(f.Positions, "absolute") != "absolute"},
		{"a pad_token_id other than 1", f.Family == XLMRoBERTa && f.Padding.or(robertaPadding) != robertaPadding},
		{"is_decoder", isEncoder(f.Family) && f.IsDecoder},
		{"a classifier with several labels", f.classifies() && cmp.Or(len(f.Labels), f.LabelCount) != 1},
		{"rope_scaling", f.RopeScaling.altered()},
		{"rope_parameters of a type other than default", f.RopeParameters.altered()},
		{"partial_rotary_factor", partial(f.PartialRotary)},
		{"rope_interleaved", f.Interleaved},
		{"use_mrope", f.MRope},
		{"use_sliding_window", f.UseWindow},
		{"layer_types other than full_attention", slices.ContainsFunc(f.LayerTypes, func(t string) bool { return t != "full_attention" })},
		{"attention_bias", f.AttentionBias && f.Family == Llama},
		{"mlp_bias", f.MLPBias},
		{"is_causal false", !isEncoder(f.Family) && f.Causal != nil && !*f.Causal},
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
		return Config{}, fmt.Errorf("%s is not supported: choose a plain Qwen2, Llama, BERT or XLM-RoBERTa model, or give a GGUF file to llama.cpp", name)
	}
	// Absent settings take the defaults of the transformers library.
	c := Config{
		Family: f.Family, Hidden: f.Hidden, Intermediate: f.Intermediate, Layers: f.Layers,
		Heads: f.Heads, KVHeads: cmp.Or(f.KVHeads, f.Heads), HeadDim: cmp.Or(f.HeadDim, f.Hidden/max(f.Heads, 1)),
		Vocab: f.Vocab, Context: cmp.Or(f.Context, 2048), NormEps: f.RMSEps.or(1e-6), RopeTheta: f.RopeTheta.or(10000),
		Tied: f.Tied, QKVBias: f.Family == Qwen2,
	}
	epsName := "rms_norm_eps"
	if isEncoder(f.Family) {
		c.Context, c.TokenTypes, c.Classifier = cmp.Or(f.Context, 512), cmp.Or(f.TokenTypes, 2), f.classifies()
		c.NormEps, epsName = f.LayerNormEps.or(1e-12), "layer_norm_eps"
	}
	if f.Family == XLMRoBERTa {
		c.FirstPosition, c.Context = robertaPadding+1, c.Context-robertaPadding-1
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
		{"type_vocab_size", cmp.Or(c.TokenTypes, 1), 1 << 10},
	} {
		if size.value < 1 || size.value > size.limit {
			return Config{}, fmt.Errorf("%s is %d or missing: it must be from 1 to %d", size.name, size.value, size.limit)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return Config{}, fmt.Errorf("num_key_value_heads (%d) must divide num_attention_heads (%d)", c.KVHeads, c.Heads)
	case isEncoder(c.Family) && (c.Heads*c.HeadDim != c.Hidden || c.KVHeads != c.Heads):
		return Config{}, fmt.Errorf("the %d attention heads must share hidden_size (%d) equally", c.Heads, c.Hidden)
	case c.HeadDim%2 != 0:
		return Config{}, fmt.Errorf("head_dim (%d) must be even", c.HeadDim)
	case c.NormEps <= 0 || c.RopeTheta <= 0:
		return Config{}, fmt.Errorf("%s (%g) and rope_theta (%g) must be positive numbers", epsName, c.NormEps, c.RopeTheta)
	}
	return c, nil
}
