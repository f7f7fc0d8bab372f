package modeltest

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model"
)

// QwenShape is the shape of Qwen2.5-0.5B: 988 MB in bfloat16.
func QwenShape() model.Config {
	return model.Config{
		Family: model.Qwen2, Hidden: 896, Intermediate: 4864, Layers: 24, Heads: 14, KVHeads: 2, HeadDim: 64,
		Vocab: 151936, Context: 32768, NormEps: 1e-6, RopeTheta: 1e6, Tied: true, QKVBias: true,
	}
}

// WriteRandom fills dir with a model of the given shape, the same on every run. It has TinyQwen2's
// tokenizer, which the caller may replace, and needs little memory at any size.
func WriteRandom(dir string, c model.Config) error {
	tokenizer, err := os.ReadFile(testdata("tiny-qwen2/tokenizer.json"))
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"model_type": %q, "hidden_act": "silu", "hidden_size": %d, "intermediate_size": %d,
"num_hidden_layers": %d, "num_attention_heads": %d, "num_key_value_heads": %d, "head_dim": %d, "vocab_size": %d,
"max_position_embeddings": %d, "rms_norm_eps": %g, "rope_theta": %.1f, "tie_word_embeddings": %t,
"torch_dtype": "bfloat16", "bos_token_id": 0, "eos_token_id": 0}`,
		c.Family, c.Hidden, c.Intermediate, c.Layers, c.Heads, c.KVHeads, c.HeadDim, c.Vocab, c.Context, c.NormEps, c.RopeTheta, c.Tied)
	return errors.Join(
		os.MkdirAll(dir, 0o750),
		os.WriteFile(filepath.Join(dir, "tokenizer.json"), tokenizer, 0o600),
		os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600),
		WriteWeights(filepath.Join(dir, "model.safetensors"), c.Weights()),
	)
}

// WriteWeights writes a safetensors file of random bfloat16 tensors.
func WriteWeights(path string, weights []model.Weight) error {
	type entry struct {
		DType   string   `json:"dtype"`
		Shape   []int    `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	entries := map[string]entry{}
	var end int64
	for _, w := range weights {
		size := int64(2)
		for _, n := range w.Shape {
			size *= int64(n)
		}
		entries[w.Name] = entry{"BF16", w.Shape, [2]int64{end, end + size}}
		end += size
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, strings.Repeat(" ", -len(header)&7)...)
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(f, 1<<20) // keeps the first error for Flush
	_, _ = out.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	random := rand.NewPCG(1, 2)
	for _, w := range weights {
		var mean float32
		if strings.HasSuffix(strings.ToLower(w.Name), "norm.weight") {
			mean = 1
		}
		row := make([]byte, 2*w.Shape[len(w.Shape)-1])
		for at := entries[w.Name].Offsets; at[0] < at[1]; at[0] += int64(len(row)) {
			for i := 0; i < len(row); i += 2 {
				// A sum of four uniform numbers is near enough to normal, here with deviation 0.02.
				r := random.Uint64()
				sum := int32(int16(r)) + int32(int16(r>>16)) + int32(int16(r>>32)) + int32(int16(r>>48))
				binary.LittleEndian.PutUint16(row[i:], uint16(math.Float32bits(mean+float32(sum)*(0.02/37837))>>16))
			}
			_, _ = out.Write(row)
		}
	}
	return errors.Join(out.Flush(), f.Close())
}
