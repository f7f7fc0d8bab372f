package kernel

import (
	"encoding/binary"
	"math"
	"slices"
)

// plainSet runs anywhere, and says what the assembly must compute.
func plainSet() *Set {
	return &Set{
		Name: "go", tileRows: TileRows, floatCols: PanelWidth,
		mulInt8: mulInt8Plain, mulFloat: mulFloatPlain, rotate: rotatePlain, round: roundPlain,
		swiGLU: swiGLUPlain, softmax: softmaxPlain, rope: ropePlain, gelu: geluPlain, layerNorm: layerNormPlain,
	}
}

func mulInt8Plain(out []float32, outStride int, add []float32, addStride int,
	in []byte, inStride int, scales []float32, panel []byte, depth, rows, _, _ int,
) {
	for row := range rows {
		var sums [PanelWidth]int32
		for i := 0; i < depth; i += 4 {
			x := (*[4]byte)(in[row*inStride+i:])
			x0, x1, x2, x3 := widen(x[0]), widen(x[1]), widen(x[2]), widen(x[3])
			w := (*[panelStep]byte)(panel[panelHeader+i*PanelWidth:])
			for col := range sums {
				sums[col] += x0*widen(w[4*col]) + x1*widen(w[4*col+1]) + x2*widen(w[4*col+2]) + x3*widen(w[4*col+3])
			}
		}
		for col, sum := range sums {
			scale := math.Float32frombits(binary.LittleEndian.Uint32(panel[4*col:]))
			out[row*outStride+col] = float32(sum)*scale*scales[row] + add[row*addStride+col]
		}
	}
}

func widen(b byte) int32 { return int32(int8(b)) }

func mulFloatPlain(out []float32, outStride int, a []float32, aStride int, b []float32, bStride, depth, rows, cols int) {
	for row := range rows {
		for col := 0; col < cols; col += 4 {
			var s0, s1, s2, s3 float32
			for i, factor := range a[row*aStride:][:depth] {
				four := (*[4]float32)(b[i*bStride+col:])
				s0, s1, s2, s3 = s0+factor*four[0], s1+factor*four[1], s2+factor*four[2], s3+factor*four[3]
			}
			*(*[4]float32)(out[row*outStride+col:]) = [4]float32{s0, s1, s2, s3}
		}
	}
}

func rotatePlain(dst, src, gain []float32) (peak, squares float32) {
	for i, x := range src {
		squares += x * x
		dst[i] = x * gain[i]
	}
	for block := range slices.Chunk(dst[:len(src)], RotationWidth) {
		for distance := 1; distance < RotationWidth; distance *= 2 {
			for pair := range RotationWidth / 2 {
				low := pair + pair&-distance
				x, y := block[low], block[low+distance]
				block[low], block[low+distance] = x+y, x-y
			}
		}
		for _, x := range block {
			peak = max(peak, x, -x)
		}
	}
	return peak, squares
}

func roundPlain(dst []byte, src []float32, factor float32) {
	for i, x := range src {
		dst[i] = byte(nearest(x * factor))
	}
}

func swiGLUPlain(out []float32, outStride int, gate, up []float32) {
	for i, x := range gate {
		out[i/PanelWidth*outStride+i%PanelWidth] = x * up[i] / (1 + float32(math.Exp(float64(-x))))
	}
}

func softmaxPlain(scores []float32) {
	highest := slices.Max(scores)
	var total float32
	for i, x := range scores {
		scores[i] = float32(math.Exp2(float64(x - highest)))
		total += scores[i]
	}
	for i := range scores {
		scores[i] /= total
	}
}

func ropePlain(dst, src, turn []float32, factor float32) {
	half := len(turn) / 2
	for head := 0; head < len(src); head += len(turn) {
		for i := range half {
			x, y, cos, sin := src[head+i]*factor, src[head+half+i]*factor, turn[i], turn[half+i]
			dst[head+i], dst[head+half+i] = x*cos-y*sin, y*cos+x*sin
		}
	}
}

func geluPlain(out []float32, outStride int, in []float32) {
	for i, x := range in {
		out[i/PanelWidth*outStride+i%PanelWidth] = x / 2 * float32(math.Erfc(float64(-x)/math.Sqrt2))
	}
}

func layerNormPlain(x, bias, gain, shift []float32, share, epsilon float32) (variance float32) {
	var mean float32
	for i := range x {
		x[i] += bias[i]
		mean += x[i] * share
	}
	for i := range x {
		x[i] -= mean
		variance += x[i] * x[i] * share
	}
	factor := float32(1 / math.Sqrt(float64(variance+epsilon)))
	for i := range x {
		x[i] = x[i]*factor*gain[i] + shift[i]
	}
	return variance
}
