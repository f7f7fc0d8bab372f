package kernel

import "math"

// AVX2 multiplies bytes only into 16-bit sums, and widening each of those costs as much as the
// multiplication. A narrow panel lets it add up 16 products first, with no overflow on any input.
//
// The depth is cut into pieces of groupDepth. In each piece, the first two values of every four are
// one group, and the last two another. Weights and inputs are scaled so that the lengths of their
// groups multiply to less than 2^15, which bounds the sum of a group's products. Inputs have 128 added,
// so after each piece's weights comes a step of int16 that takes this out of each group's sum again.
const (
	groupDepth        = 32
	weightGroupLength = 168
	inputGroupLength  = math.MaxInt16 / weightGroupLength
	// pairLimit bounds the sum of two neighbouring weights, so that their products with inputs of up to 255 do not saturate.
	pairLimit   = 128
	spreadWidth = 8
)

type narrowKernels struct {
	// spread is a further rotation, across the eighths of a row, which gives the groups much the
	// same length. It multiplies the row's length by the square root of spreadWidth.
	spread func(x []float32) (peak float32)
	// groupSquares returns the largest sum of squares among a row's groups.
	groupSquares func(x []float32) float32
}

// Narrow reports whether the set needs narrow panels, which have about half a bit less precision.
func (s *Set) Narrow() bool { return s.narrow != nil }

// groupBytes is the size of groupDepth of a panel.
func (s *Set) groupBytes() int {
	if s.Narrow() {
		return groupDepth*PanelWidth + panelStep
	}
	return groupDepth * PanelWidth
}

// peakForLength is the least value that may become 127 if no group of x is to be longer than length once it is rounded.
func (s *Set) peakForLength(x []float32, length float32) float32 {
	const rounding = 2.01 // 16 errors of a half, and a little for those of float32
	return 127 * float32(math.Sqrt(float64(s.narrow.groupSquares(x)))) / (length - rounding)
}

// narrowWeightPeak raises a row's peak until its weights fit a narrow panel.
func (s *Set) narrowWeightPeak(row []float32, peak float32) float32 {
	for i := 0; i < len(row); i += 2 {
		sum := row[i] + row[i+1]
		peak = max(peak, max(sum, -sum)*127/(pairLimit-0.01)) // Two roundings add at most one, to less than the limit.
	}
	return max(peak, s.peakForLength(row, weightGroupLength))
}
