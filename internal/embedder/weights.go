package embedder

import (
	"errors"
	"fmt"

	"github.com/edsrzf/mmap-go"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/safetensors"
)

// weights is the part of a model that runs. Its large tensors are never held in the heap.
type weights struct {
	model.Config
	checkpoint *model.Checkpoint
	embedding  *safetensors.Tensor // read a row at a time, so that it never counts as resident
	layers     []layer
	finalNorm  []float32 // a decoder's, and nil when the pass stops early
	encoderEnds
	zeros  kernel.Rows
	mapped []mmap.MMap
	// releaseFolder lets the quantised files be pruned.
	releaseFolder func()
}

// encoderEnds is what an encoder has before and after its layers.
type encoderEnds struct {
	positions, tokenTypes kernel.Rows
	embeddingNorm         norm
	// A cross-encoder's score is classifier(tanh(pooler(the first token's state))).
	pooler, classifier dense
}

// dense is a small matrix that stays in float.
type dense struct{ weights, bias []float32 }

// norm is a layer norm.
type norm struct{ gain, shift []float32 }

type layer struct {
	attentionNorm, mlpNorm norm // an encoder's, which come after those parts
	query, key, value, out matrix
	gate, up, down         matrix // an encoder has no gate

	attentionIn, attentionOut, mlpIn, mlpOut operand
}

// operand describes the rows that some of a layer's matrices are multiplied by.
type operand struct {
	matrices []*matrix
	norm     []float32 // the gains of an RMS norm that comes first, or nil
	gains    []float32 // for 8 bits: the norm's, over what each channel's weights were multiplied by
	energy   []float32 // of each channel, while the model is quantised
}

func (l *layer) operands() []*operand {
	return []*operand{&l.attentionIn, &l.attentionOut, &l.mlpIn, &l.mlpOut}
}

// connect tells each operand its matrices.
func (l *layer) connect() {
	l.attentionIn.matrices, l.attentionOut.matrices = []*matrix{&l.query, &l.key, &l.value}, []*matrix{&l.out}
	l.mlpIn.matrices, l.mlpOut.matrices = []*matrix{&l.up}, []*matrix{&l.down}
	if l.gate.tensor != nil {
		l.mlpIn.matrices = append(l.mlpIn.matrices, &l.gate)
	}
}

// matrix takes depth inputs to its outputs.
type matrix struct {
	tensor         *safetensors.Tensor
	outputs, depth int
	bias           kernel.Rows // zeros if the model has none
	quantised      []byte      // its panels, once they are mapped
}

func (m *matrix) panels() int { return m.outputs / kernel.PanelWidth }

func (m *matrix) panel(i int) []byte {
	size := len(m.quantised) / m.panels()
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
	w := &weights{Config: checkpoint.Config, checkpoint: checkpoint, releaseFolder: func() {}}
	if err := w.checkShape(layers); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), w.close())
	}
	w.zeros.Data = make([]float32, w.widest())
	r := tensorReader{weights: w}
	if w.isDecoder() {
		r.readDecoder(layers)
	} else {
		r.readEncoder()
	}
	if r.err != nil {
		return nil, errors.Join(r.err, w.close())
	}
	for i := range w.layers {
		w.layers[i].connect()
	}
	return w, nil
}

func (w *weights) isDecoder() bool { return w.Kind() == model.Decoder }

func (w *weights) checkShape(layers int) error {
	if layers < 0 || layers > w.Layers {
		return fmt.Errorf("the model has no layer %d: set Config.Layer from 1 to %d", layers, w.Layers)
	}
	if !w.isDecoder() && layers != 0 && layers != w.Layers {
		return errors.New("an encoder was trained to be read at its last layer: leave Config.Layer out")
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

// tensorReader fills in weights, and keeps the first error.
type tensorReader struct {
	*weights
	err error
}

// floats returns a whole tensor, or zeros if the model has none of that name.
func (r *tensorReader) floats(name string) (values []float32) {
	tensor := r.checkpoint.Tensor(name)
	if tensor == nil || r.err != nil {
		return r.zeros.Data
	}
	values, r.err = tensor.Floats()
	return values
}

func (r *tensorReader) matrix(name string) matrix {
	tensor := r.checkpoint.Tensor(name + ".weight")
	return matrix{tensor: tensor, outputs: tensor.Shape[0], depth: tensor.Shape[1], bias: kernel.Rows{Data: r.floats(name + ".bias")}}
}

func (r *tensorReader) norm(name string) norm {
	return norm{r.floats(name + ".weight"), r.floats(name + ".bias")}
}

func (r *tensorReader) readDecoder(layers int) {
	r.embedding = r.checkpoint.Tensor("embed_tokens.weight")
	if layers == 0 || layers == r.Layers {
		layers, r.finalNorm = r.Layers, r.floats("norm.weight")
	}
	for i := range layers {
		at := fmt.Sprintf("layers.%d.", i)
		r.layers = append(r.layers, layer{
			attentionIn: operand{norm: r.floats(at + "input_layernorm.weight")}, mlpIn: operand{norm: r.floats(at + "post_attention_layernorm.weight")},
			query: r.matrix(at + "self_attn.q_proj"), key: r.matrix(at + "self_attn.k_proj"),
			value: r.matrix(at + "self_attn.v_proj"), out: r.matrix(at + "self_attn.o_proj"),
			gate: r.matrix(at + "mlp.gate_proj"), up: r.matrix(at + "mlp.up_proj"), down: r.matrix(at + "mlp.down_proj"),
		})
	}
}

func (r *tensorReader) readEncoder() {
	r.embedding, r.embeddingNorm = r.checkpoint.Tensor("embeddings.word_embeddings.weight"), r.norm("embeddings.LayerNorm")
	r.positions = kernel.Rows{Data: r.floats("embeddings.position_embeddings.weight"), Stride: r.Hidden}.At(r.FirstPosition, 0)
	r.tokenTypes = kernel.Rows{Data: r.floats("embeddings.token_type_embeddings.weight"), Stride: r.Hidden}
	for i := range r.Layers {
		at := fmt.Sprintf("encoder.layer.%d.", i)
		r.layers = append(r.layers, layer{
			attentionNorm: r.norm(at + "attention.output.LayerNorm"), mlpNorm: r.norm(at + "output.LayerNorm"),
			query: r.matrix(at + "attention.self.query"), key: r.matrix(at + "attention.self.key"),
			value: r.matrix(at + "attention.self.value"), out: r.matrix(at + "attention.output.dense"),
			up: r.matrix(at + "intermediate.dense"), down: r.matrix(at + "output.dense"),
		})
	}
	if r.Classifier {
		r.pooler = dense{r.floats(r.Pooler() + ".weight"), r.floats(r.Pooler() + ".bias")}
		r.classifier = dense{r.floats("classifier.weight"), r.floats("classifier.bias")}
	}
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
