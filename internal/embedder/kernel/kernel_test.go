package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func eachSet(t *testing.T, test func(t *testing.T, s *Set, random source)) {
	for _, s := range Available() {
		t.Run(s.Name, func(t *testing.T) { test(t, s, newSource()) })
	}
}

type source struct{ *rand.Rand }

func newSource() source { return source{rand.New(rand.NewPCG(1, 2))} }

func (r source) floats(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func ones(n int) []float32 { return slices.Repeat([]float32{1}, n) }

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

func expectNear(t *testing.T, what string, got float32, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= tolerance) {
		t.Fatalf("%s is %g, want %g within %g", what, got, want, tolerance)
	}
}

func pack(s *Set, weights []float32) []byte {
	depth := len(weights) / PanelWidth
	panel := make([]byte, s.PanelBytes(depth))
	s.Pack(panel, slices.Clone(weights), ones(depth))
	return panel
}

func quantise(s *Set, x Rows, rows int) *Inputs {
	in := s.NewInputs(rows, x.Stride, false)
	for row := range rows {
		in.Set(row, x.Row(row, x.Stride), ones(x.Stride), make([]float32, x.Stride))
	}
	return in
}

func TestInt8ProductIsNearTheTrueOneAtEveryHeight(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		const most, stride = 2*TileRows + 1, PanelWidth + 8
		for _, depth := range []int{64, 576} {
			weights, x := Rows{random.floats(PanelWidth * depth), depth}, Rows{random.floats(most * depth), depth}
			panel, in, before := pack(s, weights.Data), quantise(s, x, most), Rows{random.floats(most * stride), stride}
			tallest := Rows{slices.Clone(before.Data), stride}
			in.Mul(tallest, tallest, panel, most)
			for i := range most * PanelWidth {
				row, col := i/PanelWidth, i%PanelWidth
				want := float64(before.At(row, col).Data[0]) + dot(x.Row(row, depth), weights.Row(col, depth))
				expectNear(t, "a product", tallest.At(row, col).Data[0], want, 0.06*math.Sqrt(float64(depth)))
			}
			for rows := 1; rows < most; rows++ {
				out := Rows{slices.Clone(before.Data), stride}
				in.Mul(out, out, panel, rows)
				if !slices.Equal(out.Data, slices.Concat(tallest.Data[:rows*stride], before.Data[rows*stride:])) {
					t.Fatalf("%d rows differ from the same rows among more, or others were written", rows)
				}
			}
		}
	})
}

// One value in each block rotates to a block of equal magnitudes, so every byte is ±127.
func TestInt8ProductDoesNotSaturate(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, _ source) {
		for _, sign := range []float32{1, -1} {
			x, weights := make([]float32, MaxDepth), make([]float32, PanelWidth*MaxDepth)
			for i := 0; i < len(weights); i += RotationWidth {
				x[i%MaxDepth], weights[i] = 1, sign
			}
			out := make([]float32, PanelWidth)
			quantise(s, Rows{x, MaxDepth}, 1).Mul(Rows{out, 0}, Rows{out, 0}, pack(s, weights), 1)
			for _, got := range out {
				expectNear(t, "the largest product", got, float64(sign)*MaxDepth/RotationWidth, 0.03*MaxDepth/RotationWidth)
			}
		}
	})
}

// A row times itself has the largest sum that its lengths allow. One that overflowed 16 bits would be far out.
func TestInt8ProductOfLikeRowsDoesNotOverflow(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		for round := range 60 {
			depth := RotationWidth * (1 + round%10)
			weights, out := Rows{random.floats(PanelWidth * depth), depth}, Rows{make([]float32, PanelWidth*PanelWidth), PanelWidth}
			for i := range weights.Data {
				if col := i / depth; col%2 == 1 {
					weights.Data[i] = -weights.Data[i-depth]
				} else if col > 0 && i%depth != col && i%(1<<(col/2)) != 0 { // ever fewer values, in regular patterns
					weights.Data[i] = 0
				} else if round%2 == 0 {
					weights.Data[i] = 1
				}
			}
			quantise(s, weights, PanelWidth).Mul(out, out, pack(s, weights.Data), PanelWidth)
			for col := range PanelWidth {
				want := dot(weights.Row(col, depth), weights.Row(col, depth))
				expectNear(t, "a row times itself", out.At(col, col).Data[0], want, 0.03*want)
				expectNear(t, "a row times its opposite", out.At(col^1, col).Data[0], -want, 0.03*want)
			}
		}
	})
}

func TestEverySetPacksTheSameBytes(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		weights := random.floats(PanelWidth * 192)
		clear(weights[:192])
		if !s.Narrow() && !bytes.Equal(pack(s, weights), pack(plainSet(), weights)) {
			t.Error("the panel differs from plain Go's")
		}
	})
}

func TestZeroRowsGiveZeroAndOverflowGivesNaN(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		x, out := Rows{make([]float32, 3*64), 64}, Rows{make([]float32, 3*PanelWidth), PanelWidth}
		x.Data[64+5], x.Data[128+60] = float32(math.Inf(1)), float32(math.NaN())
		quantise(s, x, 3).Mul(out, out, pack(s, random.floats(PanelWidth*64)), 3)
		for i, got := range out.Data {
			if i < PanelWidth && got != 0 || i >= PanelWidth && !math.IsNaN(float64(got)) {
				t.Fatalf("row %d holds %g", i/PanelWidth, got)
			}
		}
	})
}

func TestMulFloat(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		const cols, stride = 3 * Lanes, 4 * Lanes
		for rows := 1; rows <= TileRows+2; rows++ {
			depth := 1 + random.IntN(40)
			a, b := Rows{random.floats(2 * TileRows * depth), depth}, Rows{random.floats(depth * cols), cols}
			out := Rows{make([]float32, (rows+1)*stride), stride}
			s.MulFloat(out, a, b, rows, depth, cols)
			for i, got := range out.Data {
				var want float64
				for k := 0; k < depth && i/stride < rows && i%stride < cols; k++ {
					want += float64(a.Data[i/stride*depth+k]) * float64(b.Data[k*cols+i%stride])
				}
				expectNear(t, "a product", got, want, 1e-4)
			}
		}
	})
}

func TestSwiGLU(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		gate, up, out := random.floats(3*PanelWidth), random.floats(3*PanelWidth), Rows{make([]float32, 3*40), 40}
		copy(gate, []float32{0, 20, -20, 100, -100, 1e4, -1e4})
		s.SwiGLU(out, gate, up)
		for i, x := range gate {
			want := float64(x*up[i]) / (1 + math.Exp(float64(-x)))
			expectNear(t, fmt.Sprint("the result for ", x), out.At(i/PanelWidth, i%PanelWidth).Data[0], want, 1e-30+1e-5*math.Abs(want))
		}
	})
}

func TestSoftmaxIgnoresWhatFollowsItsScores(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		for n := 1; n <= 3*Lanes; n++ {
			scores := slices.Repeat([]float32{float32(math.NaN()), 1e30}, 2*Lanes)
			var total float64
			want := make([]float64, len(scores))
			for i, x := range random.floats(n) {
				scores[i] = 20*x - 500
				want[i] = math.Exp2(float64(scores[i]))
				total += want[i]
			}
			s.Softmax(scores, n)
			for i, got := range scores {
				expectNear(t, fmt.Sprintf("share %d of %d", i, n), got, want[i]/total, 1e-30+1e-5*want[i]/total)
			}
		}
	})
}

func TestRoPE(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		for _, half := range []int{16, 48} {
			src, turn, dst := random.floats(6*half), random.floats(2*half), make([]float32, 6*half)
			s.RoPE(dst, src, turn, 0.5)
			for head := 0; head < len(src); head += 2 * half {
				for i := range half {
					want := complex128(complex(src[head+i], src[head+half+i]) * complex(turn[i], turn[half+i]) / 2)
					expectNear(t, "the first half", dst[head+i], real(want), 1e-5)
					expectNear(t, "the second half", dst[head+half+i], imag(want), 1e-5)
				}
			}
		}
	})
}

// BenchmarkProduct is the limit of one core: an int8 product whose operands stay in the cache.
func BenchmarkProduct(b *testing.B) {
	const rows, depth = 192, 576
	for _, s := range Available() {
		b.Run(s.Name, func(b *testing.B) {
			random, out := newSource(), Rows{make([]float32, rows*PanelWidth), PanelWidth}
			in, panel := quantise(s, Rows{random.floats(rows * depth), depth}, rows), pack(s, random.floats(PanelWidth*depth))
			for b.Loop() {
				in.Mul(out, out, panel, rows)
			}
			b.ReportMetric(float64(b.N)*rows*depth*PanelWidth/float64(b.Elapsed()), "GMAC/s")
		})
	}
}

func TestGELU(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, _ source) {
		in, out := make([]float32, 8*PanelWidth), Rows{make([]float32, 8*40), 40}
		for i := range in {
			in[i] = float32(i-len(in)/2) / 16
		}
		copy(in, []float32{20, -20, 1e4, -1e4, 1e15, -1e15})
		s.GELU(out, in)
		for i, x := range in {
			want := float64(x) / 2 * math.Erfc(float64(-x)/math.Sqrt2)
			expectNear(t, fmt.Sprint("the result for ", x), out.At(i/PanelWidth, i%PanelWidth).Data[0], want, 1e-5+1e-6*math.Abs(want))
		}
	})
}

func TestLayerNorm(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random source) {
		const n, epsilon = 192, 0.25
		x, bias, gain, shift := random.floats(n), random.floats(n), random.floats(n), random.floats(n)
		centred := make([]float32, n)
		for i := range x {
			centred[i] = x[i] + bias[i] - float32((dot(x, ones(n))+dot(bias, ones(n)))/n)
		}
		s.LayerNorm(x, bias, gain, shift, epsilon)
		for i, got := range x {
			expectNear(t, "a value", got, float64(centred[i]*gain[i])/math.Sqrt(dot(centred, centred)/n+epsilon)+float64(shift[i]), 1e-5)
		}
		x[7] = 1e30
		s.LayerNorm(x, bias, gain, shift, epsilon)
		if !math.IsNaN(float64(x[0])) {
			t.Errorf("an overflow gave %g", x[0])
		}
	})
}
