package model

import (
	"errors"
	"fmt"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model/gguf"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// describeEncoder adds what llama.cpp needs to know of a BERT beyond its shape.
func (c *Checkpoint) describeEncoder(m *gguf.Metadata) error {
	if c.Config.Classifier {
		return errors.New("a cross-encoder is not converted, since llama.cpp gives both texts of a pair one token type, which changes BERT's scores: run it on the built-in engine")
	}
	recipe, err := ReadRecipe(c.dir)
	if err != nil {
		return err
	}
	definition, err := tokenizer.ReadSubwords(c.dir)
	if err != nil {
		return err
	}
	prefix, suffix := definition.Specials()
	if len(prefix) != 1 || len(suffix) != 1 {
		return fmt.Errorf("%s: llama.cpp needs one special token at each end of an encoder's input: run it on the built-in engine", c.dir)
	}
	vocab := map[string]int32{}
	for id, token := range definition.Tokens() {
		if rest, continues := strings.CutPrefix(token, definition.Prefix); definition.Scores == nil && continues {
			token = rest
		} else if definition.Scores == nil { // llama.cpp marks the start of a word, and not its continuation.
			token = "▁" + token
		}
		vocab[token] = int32(id)
	}
	tokens, kinds, err := c.tokenTable(vocab, definition.Added)
	if err != nil {
		return err
	}
	m.Float("bert.attention.layer_norm_epsilon", c.Config.NormEps)
	m.Bool("bert.attention.causal", false)
	m.Uint("bert.pooling_type", map[string]int{PoolMean: 1, PoolCLS: 2, PoolLast: 3}[recipe.Pooling])
	m.Texts("tokenizer.ggml.tokens", tokens)
	m.Ints("tokenizer.ggml.token_type", kinds)
	m.Uint("tokenizer.ggml.token_type_count", c.Config.TokenTypes)
	m.Uint("tokenizer.ggml.unknown_token_id", int(definition.Unknown))
	m.Uint("tokenizer.ggml.bos_token_id", int(prefix[0]))
	m.Uint("tokenizer.ggml.eos_token_id", int(suffix[0]))
	m.Uint("tokenizer.ggml.seperator_token_id", int(suffix[0])) //nolint:misspell // GGUF spells it so.
	m.Bool("tokenizer.ggml.add_bos_token", true)
	if definition.Scores == nil {
		m.Text("tokenizer.ggml.model", "bert")
		m.Bool("tokenizer.ggml.normalizer.lowercase", definition.Uncased)
		return nil
	}
	scores := make([]float32, len(tokens))
	for id, score := range definition.Scores[:min(len(scores), len(definition.Scores))] {
		scores[id] = float32(score)
	}
	m.Text("tokenizer.ggml.model", "t5")
	m.Floats("tokenizer.ggml.scores", scores)
	m.Bytes("tokenizer.ggml.precompiled_charsmap", definition.Charsmap)
	m.Bool("tokenizer.ggml.add_eos_token", true)
	m.Bool("tokenizer.ggml.add_space_prefix", true)
	m.Bool("tokenizer.ggml.remove_extra_whitespaces", true)
	return nil
}
