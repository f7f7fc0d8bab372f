package main

import "math"

// These kernels work on quads, which are four consecutive registers, so that a core that runs
// in order always has an independent instruction to start.

// operand gives the register for each of the four instructions that each emits.
type operand interface{ register(i int) int }

// quad names the first of four registers.
type quad int

// shared is one register that serves all four.
type shared int

func (q quad) register(i int) int { return int(q) + i }

func (s shared) register(int) int { return int(s) }

func (n *neon) each(code opcode, operands ...operand) {
	for i := range 4 {
		var registers []int
		for _, o := range operands {
			registers = append(registers, o.register(i))
		}
		n.op(code, registers...)
	}
}

func (n *neon) load(pointer string, q quad) {
	n.line("VLD1.P 64(%s), %s", pointer, fourVectors(int(q)))
}

func (n *neon) store(q quad, pointer string) {
	n.line("VST1.P %s, 64(%s)", fourVectors(int(q)), pointer)
}

func (n *neon) constant(register int, value float32) {
	n.line("MOVW $0x%08x, R15 // %g", math.Float32bits(value), value)
	n.line("VDUP R15, V%d.S4", register)
}

func (n *neon) floatParam(argument string, register int) {
	n.line("FMOVS %s(FP), F%d", argument, register)
	n.line("VDUP V%d.S[0], V%[1]d.S4", register)
}

// reduce folds all lanes with a pairwise instruction and leaves the result in every lane.
func (n *neon) reduce(pairwise opcode, register int) {
	n.op(pairwise, register, register, register)
	n.op(pairwise, register, register, register)
}

// exp2 loads its constants into V16 to V25 and returns an emitter of x = 2^x on V0 to V3,
// which overwrites V4 to V15. It follows the x86 one.
func (n *neon) exp2() func() {
	const lowest, highest, one, terms = 16, 17, 18, 19
	n.constant(lowest, -127)
	n.constant(highest, 126)
	n.constant(one, 1)
	for i, term := range expTerms() {
		n.constant(terms+i, term)
	}
	return func() {
		x, whole, series, next := quad(0), quad(4), quad(8), quad(12)
		fill := func(q quad, from int) {
			for i := range quad(4) {
				n.line("VMOV V%d.B16, V%d.B16", from, q+i)
			}
		}
		n.each(fmax, x, x, shared(lowest))
		n.each(fmin, x, x, shared(highest))
		n.each(fcvtns, whole, x)
		n.each(scvtf, series, whole)
		n.each(fsub, x, x, series)
		fill(series, terms)
		for i := 1; i < len(expTerms()); i++ {
			fill(next, terms+i)
			n.each(fmla, next, series, x)
			series, next = next, series
		}
		for v := whole; v < whole+4; v++ { // add to the exponent of 1
			n.line("VSHL $23, V%d.S4, V%[1]d.S4", v)
			n.line("VADD V%d.S4, V%d.S4, V%[2]d.S4", one, v)
		}
		n.each(fmul, x, whole, series)
	}
}

func (n *neon) rotate() {
	const signs1, signs2, peak, squares = 24, 25, 26, 27
	const spare, gains = quad(16), quad(20)
	n.function("rotate", 80)
	n.arguments(0, "dst_base+0", "src_base+24", "src_len+32", "gain_base+48")
	n.line("VMOVQ $0xbf8000003f800000, $0xbf8000003f800000, V%d // 1, -1, 1, -1", signs1)
	n.line("VMOVQ $0x3f8000003f800000, $0xbf800000bf800000, V%d // 1, 1, -1, -1", signs2)
	n.clear(peak, 2)
	n.countDown("block", "R2", rotationWidth, func() {
		for x := quad(0); x < 16; x += 4 {
			n.load("R1", x)
			n.load("R3", gains)
			n.each(fmla, shared(squares), x, x)
			n.each(fmul, x, x, gains)
			for i := range quad(4) {
				n.line("VREV64 V%d.S4, V%d.S4", x+i, spare+i)
			}
			n.each(fmla, spare, x, shared(signs1))
			for i := range quad(4) {
				n.line("VEXT $8, V%d.B16, V%[1]d.B16, V%d.B16", spare+i, x+i)
			}
			n.each(fmla, x, spare, shared(signs2))
		}
		// A butterfly leaves its difference in a free register, and frees the one that it replaces.
		block, free := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, int(spare)
		for distance := 1; distance < len(block); distance *= 2 {
			for i := range block {
				if i&distance == 0 {
					n.op(fsub, free, block[i], block[i+distance])
					n.op(fadd, block[i], block[i], block[i+distance])
					block[i+distance], free = free, block[i+distance]
				}
			}
		}
		for _, x := range block {
			n.line("VST1.P [V%d.S4], 16(R0)", x)
			n.op(fabs, x, x)
		}
		for half := len(block) / 2; half > 0; half /= 2 {
			for i := range half {
				n.op(fmax, block[i], block[i], block[i+half])
			}
		}
		n.op(fmax, peak, peak, block[0])
	})
	n.reduce(fmaxp, peak)
	n.reduce(faddp, squares)
	n.line("FMOVS F%d, peak+72(FP)", peak)
	n.line("FMOVS F%d, squares+76(FP)", squares)
}

func (n *neon) round() {
	const x, factor = quad(0), 4
	n.function("round", 52)
	n.arguments(0, "dst_base+0", "src_base+24", "src_len+32")
	n.floatParam("factor+48", factor)
	n.countDown("next", "R2", 16, func() {
		n.load("R1", x)
		n.each(fmul, x, x, shared(factor))
		n.each(fcvtns, x, x)
		n.line("VUZP1 V1.H8, V0.H8, V0.H8")
		n.line("VUZP1 V3.H8, V2.H8, V2.H8")
		n.line("VUZP1 V2.B16, V0.B16, V0.B16")
		n.line("VST1.P [V0.B16], 16(R0)")
	})
}

func (n *neon) swiGLU() {
	const divisor, up, gate, toPower, one = quad(0), quad(4), quad(28), 26, 27
	n.function("swiGLU", 80)
	n.arguments(0, "out_base+0")
	n.floatStride("outStride+24", "R1")
	n.arguments(2, "gate_base+32", "gate_len+40", "up_base+56")
	exp2 := n.exp2()
	n.constant(toPower, -math.Log2E)
	n.constant(one, 1)
	n.countDown("row", "R3", panelWidth, func() {
		n.line("MOVD R0, R5")
		for range panelWidth / 16 {
			n.load("R2", gate)
			n.each(fmul, divisor, gate, shared(toPower))
			exp2()
			n.load("R4", up)
			n.each(fadd, divisor, divisor, shared(one))
			n.each(fmul, gate, gate, up)
			n.each(fdiv, gate, gate, divisor)
			n.store(gate, "R5")
		}
		n.line("ADD R1, R0")
	})
}

// softmax takes a multiple of 16 scores.
func (n *neon) softmax() {
	const x, highest, total, one = quad(0), 26, 27, 28
	n.function("softmax", 24)
	pass := func(label string, body func()) {
		n.arguments(0, "scores_base+0", "scores_len+8")
		n.line("MOVD R0, R2")
		n.countDown(label, "R1", 16, func() {
			n.load("R0", x)
			body()
		})
	}
	fold := func(code opcode, into int) {
		n.op(code, 0, 0, 1)
		n.op(code, 2, 2, 3)
		n.op(code, 0, 0, 2)
		n.op(code, into, into, 0)
	}
	exp2 := n.exp2()
	n.constant(highest, -math.MaxFloat32)
	n.constant(one, 1)
	n.clear(total, 1)
	pass("highest", func() { fold(fmax, highest) })
	n.reduce(fmaxp, highest)
	pass("power", func() {
		n.each(fsub, x, x, shared(highest))
		exp2()
		n.store(x, "R2")
		fold(fadd, total)
	})
	n.reduce(faddp, total)
	n.op(fdiv, total, one, total)
	pass("share", func() {
		n.each(fmul, x, x, shared(total))
		n.store(x, "R2")
	})
}

func (n *neon) rope() {
	const x, y, cos, sin, a, b, factor = quad(0), quad(4), quad(8), quad(12), quad(16), quad(20), 24
	n.function("rope", 76)
	n.arguments(0, "dst_base+0", "src_base+24")
	n.arguments(7, "src_len+32", "turn_len+56")
	n.floatParam("factor+72", factor)
	n.label("head")
	n.arguments(2, "turn_base+48")
	for first := range 3 {
		n.line("ADD R8<<1, R%d, R%d // the second half", first, first+3)
	}
	n.line("MOVD R8, R6")
	n.countDown("pairs", "R6", 32, func() {
		n.load("R1", x)
		n.load("R4", y)
		n.load("R2", cos)
		n.load("R5", sin)
		n.each(fmul, x, x, shared(factor))
		n.each(fmul, y, y, shared(factor))
		n.each(fmul, a, x, cos)
		n.each(fmul, b, y, cos)
		n.each(fmls, a, y, sin)
		n.each(fmla, b, x, sin)
		n.store(a, "R0")
		n.store(b, "R3")
	})
	n.line("MOVD R3, R0")
	n.line("MOVD R4, R1")
	n.line("SUBS R8, R7")
	n.line("BGT head")
}

// gelu follows the x86 one.
func (n *neon) gelu() {
	const divisor, square, next, x, term, one = quad(0), quad(4), quad(8), quad(28), 26, 27
	n.function("gelu", 56)
	n.arguments(0, "out_base+0")
	n.floatStride("outStride+24", "R1")
	n.arguments(2, "in_base+32", "in_len+40")
	exp2 := n.exp2()
	n.constant(one, 1)
	for i, value := range geluTerms { // The vector registers are all taken.
		n.line("MOVW $0x%08x, R%d // %g", math.Float32bits(value), 6+i, value)
	}
	n.countDown("row", "R3", panelWidth, func() {
		n.line("MOVD R0, R5")
		for range panelWidth / 16 {
			n.load("R2", x)
			n.each(fmul, square, x, x)
			n.line("VDUP R6, V%d.S4", term)
			var series operand = shared(term)
			for i := 1; i < len(geluTerms); i++ {
				sum := next + quad(i%2*4)
				for v := sum; v < sum+4; v++ {
					n.line("VDUP R%d, V%d.S4", 6+i, v)
				}
				n.each(fmla, sum, square, series)
				series = sum
			}
			n.each(fmul, divisor, x, series)
			exp2()
			n.each(fadd, divisor, divisor, shared(one))
			n.each(fdiv, x, x, divisor)
			n.store(x, "R5")
		}
		n.line("ADD R1, R0")
	})
}

func (n *neon) layerNorm() {
	const x, first, second, sums, mean, variance, factor, share = quad(0), quad(4), quad(8), quad(12), 16, 17, 18, 19
	n.function("layerNorm", 108)
	n.arguments(3, "bias_base+24", "gain_base+48", "shift_base+72")
	n.floatParam("share+96", share)
	n.floatParam("epsilon+100", factor)
	sweep := func(label string, result quad, body func()) {
		n.arguments(0, "x_base+0", "x_len+8")
		n.line("MOVD R0, R2")
		n.clear(int(sums), 4)
		n.countDown(label, "R1", 16, func() {
			n.load("R0", x)
			body()
			n.store(result, "R2")
		})
	}
	average := func(into int) {
		n.op(fadd, into, sums.register(0), sums.register(1))
		n.op(fadd, into, into, sums.register(2))
		n.op(fadd, into, into, sums.register(3))
		n.reduce(faddp, into)
		n.op(fmul, into, into, share)
	}
	sweep("mean", x, func() {
		n.load("R3", first)
		n.each(fadd, x, x, first)
		n.each(fadd, sums, sums, x)
	})
	average(mean)
	sweep("variance", x, func() {
		n.each(fsub, x, x, shared(mean))
		n.each(fmla, sums, x, x)
	})
	average(variance)
	n.op(fadd, factor, factor, variance)
	n.op(fsqrt, factor, factor)
	n.constant(share, 1)
	n.op(fdiv, factor, share, factor)
	sweep("scale", second, func() {
		n.load("R4", first)
		n.load("R5", second)
		n.each(fmul, x, x, shared(factor))
		n.each(fmla, second, x, first)
	})
	n.line("FMOVS F%d, variance+104(FP)", variance)
}
