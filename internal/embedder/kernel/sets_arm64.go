package kernel

import (
	"math"

	"golang.org/x/sys/cpu"
)

// Every ARM64 CPU has NEON, and most since 2018 have dot products too.
func vectorSets() []*Set {
	neon := Set{
		Name: "neon", tileRows: 4, floatCols: 16,
		mulInt8: mulInt8NEON, mulFloat: mulFloatNEON, rotate: rotateNEON, round: roundNEON,
		swiGLU: swiGLUNEON, softmax: softmaxPadded, rope: ropeNEON, gelu: geluNEON, layerNorm: layerNormNEON,
	}
	if !cpu.ARM64.HasASIMDDP {
		return []*Set{&neon}
	}
	dot := neon
	dot.Name, dot.mulInt8 = "dotprod", mulInt8DotNEON
	return []*Set{&dot, &neon}
}

func softmaxPadded(scores []float32) {
	padded := scores[:RoundUp(len(scores), Lanes)]
	for i := len(scores); i < len(padded); i++ {
		padded[i] = float32(math.Inf(-1))
	}
	softmaxNEON(padded)
}

//go:noescape
func mulInt8NEON(out []float32, outStride int, add []float32, addStride int,
	in []byte, inStride int, scales []float32, panel []byte, depth, rows, ahead, aheadStep int)

//go:noescape
func mulInt8DotNEON(out []float32, outStride int, add []float32, addStride int,
	in []byte, inStride int, scales []float32, panel []byte, depth, rows, ahead, aheadStep int)

//go:noescape
func mulFloatNEON(out []float32, outStride int, a []float32, aStride int, b []float32, bStride, depth, rows, cols int)

//go:noescape
func rotateNEON(dst, src, gain []float32) (peak, squares float32)

//go:noescape
func roundNEON(dst []byte, src []float32, factor float32)

//go:noescape
func swiGLUNEON(out []float32, outStride int, gate, up []float32)

//go:noescape
func softmaxNEON(scores []float32)

//go:noescape
func ropeNEON(dst, src, turn []float32, factor float32)

//go:noescape
func geluNEON(out []float32, outStride int, in []float32)

//go:noescape
func layerNormNEON(x, bias, gain, shift []float32, share, epsilon float32) (variance float32)
