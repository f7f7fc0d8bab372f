package embedder

import (
	"errors"
	"fmt"

	"github.com/edsrzf/mmap-go"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/safetensors"
)

// weights is the part of a model that runs. Only norms and biases are held in the heap.
type weights struct {
	model.Config
	checkpoint *model.Checkpoint
	embedding  *safetensors.Tensor // read a row at a time, so that it never counts as resident
	layers     []layer
	finalNorm  []float32 // nil when the pass stops early
	mapped     []mmap.MMap
	// releaseFolder lets the quantised files be pruned.
	releaseFolder func()
}

type layer struct {
	attentionNorm, mlpNorm []float32
	query, key, value, out matrix
	gate, up, down         matrix
}

// matrix takes depth inputs to its outputs.
type matrix struct {
	tensor         *safetensors.Tensor
	outputs, depth int
	bias           kernel.Rows // zeros if the model has none
	quantised      []byte      // its panels, once they are mapped
}

func (l *layer) matrices() []*matrix {
	return []*matrix{&l.query, &l.key, &l.value, &l.out, &l.gate, &l.up, &l.down}
}

func (m *matrix) panels() int { return m.outputs / kernel.PanelWidth }

func (m *matrix) panel(i int) []byte {
	size := kernel.PanelBytes(m.depth)
	return m.quantised[i*size:][:size]
}

// readPanel reads the float weights of a panel into the start of dst.
func (m *matrix) readPanel(dst []float32, i int) error {
	size := kernel.PanelWidth * m.depth
	return m.tensor.ReadFloats(dst[:size], i*size)
}

func openWeights(dir string, layers int) (*weights, error) {
	checkpoint, err := model.Open(dir)
	if err != nil {
		return nil, err
	}
	w := &weights{Config: checkpoint.Config, checkpoint: checkpoint, embedding: checkpoint.Tensor("model.embed_tokens.weight"), releaseFolder: func() {}}
	if err := w.load(layers); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), w.close())
	}
	return w, nil
}

func (w *weights) checkShape(layers int) error {
	if layers < 0 || layers > w.Layers {
		return fmt.Errorf("the model has no layer %d: set Config.Layer from 1 to %d", layers, w.Layers)
	}
	for _, size := range []struct {
		name        string
		value, unit int
	}{
		{"hidden_size", w.Hidden, kernel.RotationWidth},
		{"intermediate_size", w.Intermediate, kernel.RotationWidth},
		{"head_dim", w.HeadDim, kernel.PanelWidth},
		{"num_attention_heads times head_dim", w.Heads * w.HeadDim, kernel.RotationWidth},
	} {
		if size.value%size.unit != 0 {
			return fmt.Errorf("%s is %d, and the built-in engine needs a multiple of %d: run it on llama.cpp", size.name, size.value, size.unit)
		}
	}
	if w.widest() > kernel.MaxDepth {
		return fmt.Errorf("the model is %d values wide, and the built-in engine takes %d: run it on llama.cpp", w.widest(), kernel.MaxDepth)
	}
	return nil
}

// widest is the size of the widest matrix, on either side.
func (w *weights) widest() int { return max(w.Hidden, w.Intermediate, w.Heads*w.HeadDim) }

func (w *weights) load(layers int) (err error) {
	if err := w.checkShape(layers); err != nil {
		return err
	}
	zeros := make([]float32, w.widest())
	vector := func(name string) []float32 {
		tensor := w.checkpoint.Tensor(name)
		if tensor == nil || err != nil {
			return zeros
		}
		var values []float32
		values, err = tensor.Floats()
		return values
	}
	if layers == 0 || layers == w.Layers {
		layers, w.finalNorm = w.Layers, vector("model.norm.weight")
	}
	for i := range layers {
		prefix := fmt.Sprintf("model.layers.%d.", i)
		linear := func(name string) matrix {
			tensor := w.checkpoint.Tensor(prefix + name + ".weight")
			return matrix{tensor: tensor, outputs: tensor.Shape[0], depth: tensor.Shape[1], bias: kernel.Rows{Data: vector(prefix + name + ".bias")}}
		}
		w.layers = append(w.layers, layer{
			attentionNorm: vector(prefix + "input_layernorm.weight"), mlpNorm: vector(prefix + "post_attention_layernorm.weight"),
			query: linear("self_attn.q_proj"), key: linear("self_attn.k_proj"), value: linear("self_attn.v_proj"), out: linear("self_attn.o_proj"),
			gate: linear("mlp.gate_proj"), up: linear("mlp.up_proj"), down: linear("mlp.down_proj"),
		})
	}
	return err
}

func (w *weights) unmap() (err error) {
	for _, file := range w.mapped {
		err = errors.Join(err, file.Unmap())
	}
	w.mapped = nil
	return err
}

func (w *weights) close() error {
	defer w.releaseFolder()
	return errors.Join(w.unmap(), w.checkpoint.Close())
}
