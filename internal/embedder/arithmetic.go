package embedder

import (
	"math"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
)

// arithmetic is how the pass multiplies a chunk of rows by a weight matrix: in int8 or in float.
type arithmetic interface {
	// setInput makes x a row of the next products, after an RMS norm if the operand has one.
	setInput(w *worker, row int, x []float32, o *operand)
	// multiply sets a panel's columns of out to add plus the input rows times that panel.
	multiply(w *worker, m *matrix, panel, rows int, out, add kernel.Rows)
}

// rmsFactor is what an RMS norm scales a row by.
func (w *weights) rmsFactor(squares float32) float32 {
	if squares > math.MaxFloat32 {
		return float32(math.NaN()) // Dividing by infinity would hide the overflow.
	}
	return float32(1 / math.Sqrt(float64(squares)/float64(w.Hidden)+w.NormEps))
}

// normalise applies an RMS norm. dst may be x.
func (w *weights) normalise(dst, x, norm []float32) {
	var squares float32
	for _, value := range x {
		squares += value * value
	}
	factor := w.rmsFactor(squares)
	for i, value := range x {
		dst[i] = value * factor * norm[i]
	}
}

type int8Arithmetic struct {
	weights *weights
	inputs  *kernel.Inputs
}

func (a *int8Arithmetic) setInput(w *worker, row int, x []float32, o *operand) {
	squares := a.inputs.Set(row, x, o.gains, w.row)
	if o.norm != nil {
		a.inputs.Scale(row, a.weights.rmsFactor(squares))
	}
}

func (a *int8Arithmetic) multiply(_ *worker, m *matrix, panel, rows int, out, add kernel.Rows) {
	a.inputs.Mul(out, add, m.panel(panel), rows)
}

// floatArithmetic reads each panel from the model's own file when it needs it, so it takes
// neither disk nor memory. It computes the transposed product, which uses the panel as it is stored.
type floatArithmetic struct {
	weights *weights
	kernels *kernel.Set
	inputs  columns
}

func (p *pass) newFloatArithmetic() *floatArithmetic {
	return &floatArithmetic{p.weights, p.kernels, newColumns(chunkRows, p.widest())}
}

func (a *floatArithmetic) setInput(w *worker, row int, x []float32, o *operand) {
	if o.norm != nil {
		a.weights.normalise(w.row, x, o.norm)
		x = w.row[:len(x)]
	}
	a.inputs.set(row, x)
}

func (a *floatArithmetic) multiply(w *worker, m *matrix, panel, rows int, out, add kernel.Rows) {
	w.panel = grow(w.panel, kernel.RoundUp(kernel.PanelWidth, kernel.TileRows)*m.depth)
	if err := m.readPanel(w.panel, panel); err != nil {
		w.err = err
		return
	}
	product := kernel.Rows{Data: w.transposed, Stride: kernel.RoundUp(rows, kernel.Lanes)}
	a.inputs.multiply(a.kernels, product, kernel.Rows{Data: w.panel, Stride: m.depth}, kernel.PanelWidth, m.depth, rows)
	for row := range rows {
		dst := out.Row(row, kernel.PanelWidth)
		for col, addend := range add.Row(row, kernel.PanelWidth) {
			dst[col] = product.Data[col*product.Stride+row] + addend
		}
	}
}

// columns holds vectors as the columns of a matrix, in blocks that a product reads in sequence.
type columns struct {
	data  []float32
	depth int
}

const columnBlock = 2 * kernel.Lanes

func newColumns(count, depth int) columns {
	return columns{make([]float32, kernel.RoundUp(count, columnBlock)*depth), depth}
}

func (c columns) set(col int, x []float32) {
	dst := c.data[col/columnBlock*columnBlock*c.depth+col%columnBlock:]
	for i, value := range x {
		dst[i*columnBlock] = value
	}
}

// multiply sets out to a times the first count columns, and a few more that mean nothing.
func (c columns) multiply(kernels *kernel.Set, out, a kernel.Rows, rows, depth, count int) {
	for col := 0; col < count; col += columnBlock {
		block := kernel.Rows{Data: c.data[col*c.depth:], Stride: columnBlock}
		kernels.MulFloat(out.At(0, col), a, block, rows, depth, min(columnBlock, kernel.RoundUp(count-col, kernel.Lanes)))
	}
}

// grow returns a buffer of at least size values. What it holds is arbitrary.
func grow(buffer []float32, size int) []float32 {
	if size <= len(buffer) {
		return buffer
	}
	return make([]float32, size+size/8)
}
