// Package kernel holds the innermost loops of the embedder, once for each kind of CPU.
//
// Every result is a function of its own row alone, computed in a fixed order, so a row does
// not depend on its neighbours or on how the work was split. Sets differ from each other in
// float rounding. No call into assembly covers more than one tile or one row, because Go
// cannot preempt it.
package kernel

//go:generate go -C gen run . -out ../x86_amd64.s -stubs ../x86_amd64.go -pkg kernel

import (
	"fmt"
	"math"
	"strings"
)

const (
	// PanelWidth is the number of outputs that one panel of weights gives.
	PanelWidth = 32
	// RotationWidth is the size of a Hadamard block. A product's depth is a multiple of it.
	RotationWidth = 64
	// MaxDepth keeps a product's sums within 32 bits.
	MaxDepth = 1 << 16
	// TileRows is a multiple of every set's tile height. A product may read, but never
	// writes, the rows up to the next multiple of it.
	TileRows = 12
	// Lanes is a multiple of every set's vector width, in float32 values.
	Lanes = 16
)

// Set is the kernels for one kind of CPU.
type Set struct {
	Name string

	tileRows  int
	floatCols int            // the most columns that mulFloat takes
	narrow    *narrowKernels // nil unless mulInt8 works on narrow panels

	mulInt8 func(out []float32, outStride int, add []float32, addStride int,
		in []byte, inStride int, scales []float32, panel []byte, depth, rows, ahead, aheadStep int)
	mulFloat  func(out []float32, outStride int, a []float32, aStride int, b []float32, bStride, depth, rows, cols int)
	rotate    func(dst, src, gain []float32) (peak, squares float32)
	round     func(dst []byte, src []float32, factor float32)
	swiGLU    func(out []float32, outStride int, gate, up []float32)
	softmax   func(scores []float32)
	rope      func(dst, src, turn []float32, factor float32)
	gelu      func(out []float32, outStride int, in []float32)
	layerNorm func(x, bias, gain, shift []float32, share, epsilon float32) (variance float32)
}

// Available returns the sets that this CPU can run, the fastest first.
func Available() []*Set { return append(vectorSets(), plainSet()) }

// Choose returns the set with the given name, or the fastest if the name is empty.
func Choose(name string) (*Set, error) {
	var names []string
	for _, set := range Available() {
		if name == "" || name == set.Name {
			return set, nil
		}
		names = append(names, set.Name)
	}
	return nil, fmt.Errorf("this CPU has no kernel %q: choose from %s", name, strings.Join(names, ", "))
}

// Rows is a view of a matrix. With a Stride of zero, every row is the same.
type Rows struct {
	Data   []float32
	Stride int
}

// At returns the view that starts at a row and column.
func (r Rows) At(row, col int) Rows { return Rows{r.Data[row*r.Stride+col:], r.Stride} }

// Row returns the first cols values of a row.
func (r Rows) Row(row, cols int) []float32 { return r.Data[row*r.Stride:][:cols] }

// span returns all that a tile touches, so that Go checks the bounds and assembly need not.
func (r Rows) span(row, col, rows, cols int) []float32 {
	return r.Data[row*r.Stride+col:][:(rows-1)*r.Stride+cols]
}

// RoundUp returns the least multiple of unit that is at least n.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// MulFloat sets out to a (rows by depth) times b (depth by cols). cols is a multiple of Lanes.
func (s *Set) MulFloat(out, a, b Rows, rows, depth, cols int) {
	for col := 0; col < cols; col += s.floatCols {
		width := min(s.floatCols, cols-col)
		for row := 0; row < rows; row += s.tileRows {
			height := min(s.tileRows, rows-row)
			s.mulFloat(out.span(row, col, height, width), out.Stride, a.span(row, 0, s.tileRows, depth), a.Stride,
				b.span(0, col, depth, width), b.Stride, depth, height, width)
		}
	}
}

// SwiGLU sets rows of out to silu(gate)*up. gate and up are rows of PanelWidth values.
func (s *Set) SwiGLU(out Rows, gate, up []float32) {
	s.swiGLU(out.span(0, 0, len(gate)/PanelWidth, PanelWidth), out.Stride, gate, up[:len(gate)])
}

// Softmax replaces each of the first n scores by its share of the sum of 2^score, and the rest
// by zero. len(scores) is a multiple of Lanes.
func (s *Set) Softmax(scores []float32, n int) {
	clear(scores[RoundUp(n, Lanes):])
	s.softmax(scores[:n])
	clear(scores[n:RoundUp(n, Lanes)])
}

// RoPE scales the heads in src by factor and turns each one's first half against its second.
// turn holds half a head of cosines, a multiple of Lanes, and then as many sines.
func (s *Set) RoPE(dst, src, turn []float32, factor float32) {
	s.rope(dst[:len(src)], src, turn, factor)
}

// GELU sets rows of out to the GELU of in, which is rows of PanelWidth values.
func (s *Set) GELU(out Rows, in []float32) {
	s.gelu(out.span(0, 0, len(in)/PanelWidth, PanelWidth), out.Stride, in)
}

// LayerNorm adds bias to x, gives it mean 0 and variance 1, multiplies it by gain and adds shift.
// len(x) is a multiple of RotationWidth.
func (s *Set) LayerNorm(x, bias, gain, shift []float32, epsilon float32) {
	n := len(x)
	if s.layerNorm(x, bias[:n], gain[:n], shift[:n], 1/float32(n), epsilon) > math.MaxFloat32 {
		x[0] = float32(math.NaN()) // Dividing by infinity would hide the overflow.
	}
}
