package model

import "fmt"

// Weight describes one tensor that a model must have.
type Weight struct {
	Name     string // in a Hugging Face checkpoint
	ggufName string
	Shape    []int
	rotary   bool // its output gets rotary positions
}

const outputWeight = "lm_head.weight"

// Weights lists the model's tensors in the order of the forward pass.
func (c Config) Weights() []Weight {
	if isEncoder(c.Family) {
		return c.encoderWeights()
	}
	return c.decoderWeights()
}

// Pooler names the matrix that a cross-encoder applies before its classifier.
func (c Config) Pooler() string {
	if c.Family == XLMRoBERTa {
		return "classifier.dense"
	}
	return "pooler.dense"
}

func (c Config) encoderWeights() []Weight {
	all := []Weight{
		{"embeddings.word_embeddings.weight", "token_embd.weight", []int{c.Vocab, c.Hidden}, false},
		{"embeddings.position_embeddings.weight", "position_embd.weight", []int{c.FirstPosition + c.Context, c.Hidden}, false},
		{"embeddings.token_type_embeddings.weight", "token_types.weight", []int{c.TokenTypes, c.Hidden}, false},
	}
	withBias := func(name, ggufName string, shape ...int) {
		all = append(all, Weight{name + ".weight", ggufName + ".weight", shape, false}, Weight{name + ".bias", ggufName + ".bias", shape[:1], false})
	}
	withBias("embeddings.LayerNorm", "token_embd_norm", c.Hidden)
	for layer := range c.Layers {
		add := func(name, ggufName string, shape ...int) {
			withBias(fmt.Sprintf("encoder.layer.%d.%s", layer, name), fmt.Sprintf("blk.%d.%s", layer, ggufName), shape...)
		}
		add("attention.self.query", "attn_q", c.Hidden, c.Hidden)
		add("attention.self.key", "attn_k", c.Hidden, c.Hidden)
		add("attention.self.value", "attn_v", c.Hidden, c.Hidden)
		add("attention.output.dense", "attn_output", c.Hidden, c.Hidden)
		add("attention.output.LayerNorm", "attn_output_norm", c.Hidden)
		add("intermediate.dense", "ffn_up", c.Intermediate, c.Hidden)
		add("output.dense", "ffn_down", c.Hidden, c.Intermediate)
		add("output.LayerNorm", "layer_output_norm", c.Hidden)
	}
	if c.Classifier {
		withBias(c.Pooler(), "cls", c.Hidden, c.Hidden)
		withBias("classifier", "cls.output", 1, c.Hidden)
	}
	return all
}

func (c Config) decoderWeights() []Weight {
	q, kv := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	all := []Weight{{"model.embed_tokens.weight", "token_embd.weight", []int{c.Vocab, c.Hidden}, false}}
	for layer := range c.Layers {
		add := func(name, ggufName string, rotary bool, shape ...int) {
			all = append(all, Weight{fmt.Sprintf("model.layers.%d.%s", layer, name), fmt.Sprintf("blk.%d.%s", layer, ggufName), shape, rotary})
		}
		add("input_layernorm.weight", "attn_norm.weight", false, c.Hidden)
		add("self_attn.q_proj.weight", "attn_q.weight", true, q, c.Hidden)
		add("self_attn.k_proj.weight", "attn_k.weight", true, kv, c.Hidden)
		add("self_attn.v_proj.weight", "attn_v.weight", false, kv, c.Hidden)
		if c.QKVBias {
			add("self_attn.q_proj.bias", "attn_q.bias", false, q)
			add("self_attn.k_proj.bias", "attn_k.bias", false, kv)
			add("self_attn.v_proj.bias", "attn_v.bias", false, kv)
		}
		add("self_attn.o_proj.weight", "attn_output.weight", false, c.Hidden, q)
		add("post_attention_layernorm.weight", "ffn_norm.weight", false, c.Hidden)
		add("mlp.gate_proj.weight", "ffn_gate.weight", false, c.Intermediate, c.Hidden)
		add("mlp.up_proj.weight", "ffn_up.weight", false, c.Intermediate, c.Hidden)
		add("mlp.down_proj.weight", "ffn_down.weight", false, c.Hidden, c.Intermediate)
	}
	all = append(all, Weight{"model.norm.weight", "output_norm.weight", []int{c.Hidden}, false})
	if !c.Tied {
		all = append(all, Weight{outputWeight, "output.weight", []int{c.Vocab, c.Hidden}, false})
	}
	return all
}
