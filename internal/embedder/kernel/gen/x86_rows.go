package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const (
	rotationWidth    = 64
	signBit          = 1 << 31
	positiveInfinity = 0x7f800000
)

// expTerms are the coefficients of 2^x on [-1/2, 1/2], highest first: its Taylor series.
func expTerms() []float32 {
	terms := []float32{1}
	for n, term := 1.0, 1.0; n <= 6; n++ {
		term *= math.Ln2 / n
		terms = append(terms, float32(term))
	}
	slices.Reverse(terms)
	return terms
}

// exp2 loads its constants and returns an emitter of x = 2^x. Below 2^-126.5 the result is
// exactly zero, which masking relies on.
func (s isa) exp2() func(x vec) {
	lowest, highest, bias := s.constant(-127), s.constant(126), s.bits(127)
	var terms []vec
	for _, term := range expTerms() {
		terms = append(terms, s.constant(term))
	}
	return func(x vec) {
		whole, series := s.vec(), s.vec()
		VMAXPS(x, lowest, x) // in this order a NaN stays one
		VMINPS(x, highest, x)
		VCVTPS2DQ(x, whole)
		VCVTDQ2PS(whole, series)
		VSUBPS(series, x, x)
		VMOVAPS(terms[0], series)
		for _, term := range terms[1:] {
			VFMADD213PS(term, x, series)
		}
		VPADDD(bias, whole, whole)
		VPSLLD(U8(23), whole, whole)
		VMULPS(whole, series, x)
	}
}

func (s isa) rotate() {
	s.function("rotate", "func(dst, src, gain []float32) (peak, squares float32)")
	dst, src, gain := pointer("dst"), pointer("src"), pointer("gain")
	signs := map[int]vec{}
	for distance := 1; distance < s.lanes; distance *= 2 {
		words := make([]uint32, 16)
		for lane := range words {
			words[lane] = math.Float32bits(float32(1 - 2*(lane/distance%2)))
		}
		signs[distance] = s.load(table(fmt.Sprint("signs", distance), words...))
	}
	peak, squares, magnitude := s.zero(), s.zero(), s.bits(signBit-1)
	countDown("block", length("src"), rotationWidth, func() {
		block := make([]vec, rotationWidth/s.lanes)
		for i := range block {
			x := s.load(src.Offset(i * s.bytes()))
			VFMADD231PS(x, x, squares)
			VMULPS(gain.Offset(i*s.bytes()), x, x)
			for distance := 1; distance < s.lanes; distance *= 2 {
				VFMADD213PS(s.swapped(x, distance), signs[distance], x)
			}
			block[i] = x
		}
		s.butterflies(block)
		for i, x := range block {
			VMOVUPS(x, dst.Offset(i*s.bytes()))
			VANDPS(magnitude, x, x)
			VMAXPS(x, peak, peak)
		}
		for _, m := range []Mem{dst, src, gain} {
			advance(m, 4*rotationWidth)
		}
	})
	s.reduce(peak, VMAXPS)
	s.reduce(squares, VADDPS)
	finish(peak, squares)
}

// butterflies is a Hadamard transform across vectors.
func (s isa) butterflies(block []vec) {
	for distance := 1; distance < len(block); distance *= 2 {
		for i := range block {
			if i&distance == 0 {
				low, high, difference := block[i], block[i+distance], s.vec()
				VSUBPS(high, low, difference)
				VADDPS(high, low, low)
				block[i+distance] = difference
			}
		}
	}
}

// spread is a Hadamard transform across the eighths of a row.
func (s isa) spread() {
	s.function("spread", "func(x []float32) (peak float32)")
	eighth := length("x")
	SHRQ(U8(1), eighth) // in bytes
	parts, peak, magnitude, sign := newRowSet(pointer("x"), eighth, 8), s.zero(), s.bits(signBit-1), s.bits(signBit)
	countDown("next", clone(eighth), s.bytes(), func() {
		block := make([]vec, 8)
		for i := range block {
			block[i] = s.load(parts.row(i))
			if i%4 == 3 { // Otherwise, in a short row, this transform would undo part of rotate's.
				VXORPS(sign, block[i], block[i])
			}
		}
		s.butterflies(block)
		for i, x := range block {
			VMOVUPS(x, parts.row(i))
			VANDPS(magnitude, x, x)
			if i > 0 {
				VMAXPS(x, block[0], block[0])
			}
		}
		VMAXPS(block[0], peak, peak)
		parts.advance(s.bytes())
	})
	s.reduce(peak, VMAXPS)
	finish(peak)
}

// groupSquares finds the largest sum of squares among the groups of a narrow product.
func (s isa) groupSquares() {
	s.function("groupSquares", "func(x []float32) float32")
	x, largest := pointer("x"), s.zero()
	countDown("group", length("x"), 4*groupSteps, func() {
		sum := s.zero()
		for offset := 0; offset < 16*groupSteps; offset += s.bytes() {
			values := s.load(x.Offset(offset))
			VFMADD231PS(values, values, sum)
		}
		VADDPS(s.swapped(sum, 1), sum, sum)
		VADDPS(s.swapped(sum, 4), sum, sum)
		VMAXPS(sum, largest, largest)
		advance(x, 16*groupSteps)
	})
	s.reduce(largest, VMAXPS)
	finish(largest)
}

// dwordOrder undoes the order that packing four vectors leaves, since it works within 128 bits.
func dwordOrder(lanes int) (order []uint32) {
	for i := range lanes {
		order = append(order, uint32(i%(lanes/4)*4+i/(lanes/4)))
	}
	return order
}

// round writes inputs as bytes with 128 added.
func (s isa) round() {
	s.function("round", "func(dst []byte, src []float32, factor float32)")
	dst, src, factor := pointer("dst"), pointer("src"), s.floatParam("factor")
	rounded := func(offset int) vec {
		x := s.vec()
		VMULPS(src.Offset(offset), factor, x)
		VCVTPS2DQ(x, x)
		return x
	}
	bias := s.bits(0x80808080)
	order := s.load(table("order"+s.name, dwordOrder(s.lanes)...))
	countDown("next", length("src"), 4*s.lanes, func() {
		x, y := rounded(0), rounded(2*s.bytes())
		VPACKSSDW(rounded(s.bytes()), x, x)
		VPACKSSDW(rounded(3*s.bytes()), y, y)
		VPACKSSWB(y, x, x)
		VPERMD(x, order, x)
		VXORPS(bias, x, x)
		VMOVUPS(x, dst)
		advance(dst, s.bytes())
		advance(src, 4*s.bytes())
	})
	finish()
}

func (s isa) swiGLU() {
	s.function("swiGLU", "func(out []float32, outStride int, gate, up []float32)")
	out, outStride, gate, up := pointer("out"), floatStride("outStride"), pointer("gate"), pointer("up")
	exp2, toPower, one := s.exp2(), s.constant(-math.Log2E), s.constant(1)
	countDown("row", length("gate"), panelWidth, func() {
		for offset := 0; offset < 4*panelWidth; offset += s.bytes() {
			divisor := s.vec()
			VMULPS(gate.Offset(offset), toPower, divisor)
			exp2(divisor)
			VADDPS(one, divisor, divisor)
			x := s.load(gate.Offset(offset))
			VMULPS(up.Offset(offset), x, x)
			VDIVPS(divisor, x, x)
			VMOVUPS(x, out.Offset(offset))
		}
		ADDQ(outStride, out.Base)
		advance(gate, 4*panelWidth)
		advance(up, 4*panelWidth)
	})
	finish()
}

func (s isa) softmax() {
	s.function("softmax", "func(scores []float32)")
	scores, count := pointer("scores"), length("scores")
	each := func(label string, body func(at Mem)) {
		at := Mem{Base: clone(scores.Base)}
		countDown(label, clone(count), s.lanes, func() {
			body(at)
			advance(at, s.bytes())
		})
	}

	Comment("Lower the lanes past the end to minus infinity.")
	spare, limits := clone(count), GP64()
	NEGQ(spare)
	ANDQ(U8(s.lanes-1), spare)
	LEAQ(table("limits", slices.Concat(
		slices.Repeat([]uint32{positiveInfinity}, 16),
		slices.Repeat([]uint32{positiveInfinity | signBit}, 16))...), limits)
	limit := s.load(Mem{Base: limits, Index: spare, Scale: 4, Disp: 64 - s.bytes()})
	ADDQ(count, spare)
	last := Mem{Base: scores.Base, Index: spare, Scale: 4, Disp: -s.bytes()}
	highest := s.load(last)
	VMINPS(limit, highest, highest)
	VMOVUPS(highest, last)

	each("highest", func(at Mem) { VMAXPS(at, highest, highest) })
	s.reduce(highest, VMAXPS)
	exp2, total := s.exp2(), s.zero()
	each("power", func(at Mem) {
		x := s.load(at)
		VSUBPS(highest, x, x)
		exp2(x)
		VADDPS(x, total, total)
		VMOVUPS(x, at)
	})
	s.reduce(total, VADDPS)
	VDIVPS(total, s.constant(1), total)
	each("share", func(at Mem) {
		x := s.vec()
		VMULPS(at, total, x)
		VMOVUPS(x, at)
	})
	finish()
}

func (s isa) rope() {
	s.function("rope", "func(dst, src, turn []float32, factor float32)")
	dst, src, factor := pointer("dst"), pointer("src"), s.floatParam("factor")
	half, left := length("turn"), length("src")
	SHLQ(U8(1), half) // half a head, in bytes
	second := func(m Mem) Mem { return m.Idx(half, 1) }
	Label("head")
	turn := pointer("turn")
	countDown("pairs", clone(half), s.bytes(), func() {
		x, y, a, b := s.vec(), s.vec(), s.vec(), s.vec()
		cos, sin := s.load(turn), s.load(second(turn))
		VMULPS(src, factor, x)
		VMULPS(second(src), factor, y)
		VMULPS(cos, x, a)
		VFNMADD231PS(sin, y, a)
		VMULPS(cos, y, b)
		VFMADD231PS(sin, x, b)
		VMOVUPS(a, dst)
		VMOVUPS(b, second(dst))
		for _, m := range []Mem{dst, src, turn} {
			advance(m, s.bytes())
		}
	})
	ADDQ(half, dst.Base)
	ADDQ(half, src.Base)
	SUBQ(length("turn"), left)
	JG(LabelRef("head"))
	finish()
}

// gelu computes x / (1 + 2^(x * a series in x²)).
func (s isa) gelu() {
	s.function("gelu", "func(out []float32, outStride int, in []float32)")
	out, outStride, in := pointer("out"), floatStride("outStride"), pointer("in")
	exp2 := s.exp2()
	countDown("row", length("in"), panelWidth, func() {
		for offset := 0; offset < 4*panelWidth; offset += s.bytes() {
			x, square, divisor := s.load(in.Offset(offset)), s.vec(), s.load(repeated(geluTerms[0]))
			VMULPS(x, x, square)
			for _, term := range geluTerms[1:] {
				VFMADD213PS(repeated(term), square, divisor)
			}
			VMULPS(x, divisor, divisor)
			exp2(divisor)
			VADDPS(repeated(1), divisor, divisor)
			VDIVPS(divisor, x, x)
			VMOVUPS(x, out.Offset(offset))
		}
		ADDQ(outStride, out.Base)
		advance(in, 4*panelWidth)
	})
	finish()
}

func (s isa) layerNorm() {
	s.function("layerNorm", "func(x, bias, gain, shift []float32, share, epsilon float32) (variance float32)")
	const chains = 4 // independent sums, so that an addition need not wait for the last
	sweep := func(label string, body func(x vec, chain int, at func(name string) Mem), names ...string) {
		rows := map[string]Mem{"x": pointer("x")}
		for _, name := range names {
			rows[name] = pointer(name)
		}
		countDown(label, length("x"), chains*s.lanes, func() {
			for chain := range chains {
				at := func(name string) Mem { return rows[name].Offset(chain * s.bytes()) }
				x := s.load(at("x"))
				body(x, chain, at)
				VMOVUPS(x, at("x"))
			}
			for _, name := range append(names, "x") {
				advance(rows[name], chains*s.bytes())
			}
		})
	}
	average := func(sums []vec) vec {
		for _, sum := range sums[1:] {
			VADDPS(sum, sums[0], sums[0])
		}
		s.reduce(sums[0], VADDPS)
		VMULPS(s.floatParam("share"), sums[0], sums[0])
		return sums[0]
	}
	sums := s.accumulators(2, chains)
	sweep("mean", func(x vec, chain int, at func(string) Mem) {
		VADDPS(at("bias"), x, x)
		VADDPS(x, sums[0][chain], sums[0][chain])
	}, "bias")
	mean := average(sums[0])
	sweep("variance", func(x vec, chain int, _ func(string) Mem) {
		VSUBPS(mean, x, x)
		VFMADD231PS(x, x, sums[1][chain])
	})
	variance, factor := average(sums[1]), s.floatParam("epsilon")
	VADDPS(variance, factor, factor)
	VSQRTPS(factor, factor)
	VDIVPS(factor, s.constant(1), factor)
	sweep("scale", func(x vec, _ int, at func(string) Mem) {
		VMULPS(factor, x, x)
		VFMADD213PS(at("shift"), s.load(at("gain")), x)
	}, "gain", "shift")
	finish(variance)
}
