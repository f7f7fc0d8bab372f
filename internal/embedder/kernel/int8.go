package kernel

import (
	"encoding/binary"
	"math"
)

// A panel holds PanelWidth rows of a weight matrix, which are the product's columns:
//
//	scales   [PanelWidth]float32
//	offsets  [PanelWidth]int32            128 times each column's sum
//	weights  [depth/4][PanelWidth][4]int8  (narrow.go adds to this for AVX2)
//
// Weights and inputs both go through a Hadamard rotation. It leaves their product as it was,
// and spreads outliers so evenly that one scale serves a whole row.
const (
	panelOffsets = 4 * PanelWidth
	panelHeader  = 8 * PanelWidth
	panelStep    = 4 * PanelWidth

	cacheLine = 64
)

// PanelBytes is the size of a panel whose rows have the given depth.
func (s *Set) PanelBytes(depth int) int { return panelHeader + depth/groupDepth*s.groupBytes() }

// Pack quantises PanelWidth rows of weights, each times gain, into a panel, and overwrites them.
// Sets give the same bytes if they agree on Narrow.
func (s *Set) Pack(panel []byte, weights, gain []float32) {
	depth := len(weights) / PanelWidth
	clear(panel)
	for col := range PanelWidth {
		row := weights[col*depth:][:depth]
		peak, _ := s.rotate(row, row, gain[:depth])
		width := float32(RotationWidth)
		if s.Narrow() {
			peak, width = s.narrowWeightPeak(row, s.narrow.spread(row)), RotationWidth*spreadWidth
		}
		factor := quantum(peak)
		var sum int32
		for i, weight := range row {
			q := nearest(weight * factor)
			sum += q
			group := panel[panelHeader+i/groupDepth*s.groupBytes():]
			group[i%groupDepth/4*panelStep+4*col+i%4] = byte(q)
			if s.Narrow() {
				offset := group[groupDepth*PanelWidth+4*col+i&2:]
				binary.LittleEndian.PutUint16(offset, binary.LittleEndian.Uint16(offset)-uint16(128*q))
			}
		}
		// Two rotations multiply a product by their width.
		binary.LittleEndian.PutUint32(panel[4*col:], math.Float32bits(peak/(127*width)))
		binary.LittleEndian.PutUint32(panel[panelOffsets+4*col:], uint32(128*sum))
	}
}

// quantum is the factor that takes peak to 127, or zero if there is none.
func quantum(peak float32) float32 {
	if peak < 1e-30 {
		return 0
	}
	return 127 / peak
}

// nearest rounds a small number to even, as the vector instructions do.
func nearest(x float32) int32 {
	const shifter = 3 << 22 // float32 has no fractions from here on
	return int32(math.Float32bits(float32(x)+shifter) - math.Float32bits(shifter))
}

// Inputs holds the quantised rows that panels are multiplied by, in its set's own form.
// Different rows may be set at the same time.
type Inputs struct {
	set    *Set
	values []byte
	scales []float32
	// remainders holds what rounding took from each value, for inputs of 16 bits.
	remainders *Inputs
}

// NewInputs makes room for rows of at most the given depth. Precise rows have about 16 bits
// and not 8, and take two products.
func (s *Set) NewInputs(rows, depth int, precise bool) *Inputs {
	rows = RoundUp(rows, TileRows)
	in := &Inputs{set: s, values: make([]byte, rows*inputStride(depth)), scales: make([]float32, rows)}
	if precise {
		in.remainders = s.NewInputs(rows, depth, false)
	}
	return in
}

// inputStride is padded, so that the rows of a tile fall in different cache sets.
func inputStride(depth int) int { return depth | cacheLine }

// Set quantises x*gain as a row and returns the sum of the squares of x.
// It overwrites len(x) values of scratch.
func (in *Inputs) Set(row int, x, gain, scratch []float32) (squares float32) {
	scratch = scratch[:len(x)]
	peak, squares := in.set.rotate(scratch, x, gain[:len(x)])
	if in.set.Narrow() {
		peak = in.set.narrow.spread(scratch)
	}
	in.store(row, scratch, peak)
	if !(squares <= math.MaxFloat32) { // rounding would hide an overflow
		in.scales[row] = float32(math.NaN())
	}
	return squares
}

// store rounds a rotated row whose largest magnitude is peak. It may overwrite x.
func (in *Inputs) store(row int, x []float32, peak float32) {
	if in.set.Narrow() {
		peak = max(peak, in.set.peakForLength(x, inputGroupLength))
	}
	stride, factor := inputStride(len(x)), quantum(peak)
	in.set.round(in.values[row*stride:][:stride], x, factor)
	in.scales[row] = peak / 127
	if in.remainders != nil {
		for i, value := range x {
			scaled := float32(value * factor)
			x[i] = scaled - float32(nearest(scaled))
		}
		in.remainders.store(row, x, 0.5)
		in.remainders.scales[row] *= in.scales[row]
	}
}

// Scale multiplies a row by factor.
func (in *Inputs) Scale(row int, factor float32) {
	in.scales[row] *= factor
	if in.remainders != nil {
		in.remainders.Scale(row, factor)
	}
}

// Mul sets PanelWidth columns of out to add plus the first rows times the panel. add may be out.
func (in *Inputs) Mul(out, add Rows, panel []byte, rows int) {
	s, depth := in.set, (len(panel)-panelHeader)/in.set.groupBytes()*groupDepth
	stride := inputStride(depth)
	// Each tile prefetches its share of the next panel, in two moves for every step of its own.
	tiles := (rows + s.tileRows - 1) / s.tileRows
	aheadStep := (2*len(panel) + depth*tiles - 1) / (depth * tiles)
	for row := 0; row < rows; row += s.tileRows {
		height, ahead := min(s.tileRows, rows-row), len(panel)+row/s.tileRows*len(panel)/tiles
		s.mulInt8(out.span(row, 0, height, PanelWidth), out.Stride, add.span(row, 0, height, PanelWidth), add.Stride,
			in.values[row*stride:][:s.tileRows*stride], stride, in.scales[row:][:height], panel, depth, height, ahead, aheadStep)
	}
	if in.remainders != nil {
		in.remainders.Mul(out, out, panel, rows)
	}
}
