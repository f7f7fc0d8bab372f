package main

import (
	"fmt"
	"log"
	"os"
	"regexp"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	mulInt8Signature = "func(out []float32, outStride int, add []float32, addStride int, " +
		"in []byte, inStride int, scales []float32, panel []byte, depth, rows, ahead, aheadStep int)"
	mulFloatSignature = "func(out []float32, outStride int, a []float32, aStride int, " +
		"b []float32, bStride, depth, rows, cols int)"
)

// int8Tile is the operands of one tile of an int8 product, two vectors wide.
type int8Tile struct {
	label          string
	height         int
	weights, ahead Mem
	aheadStep      reg.Register
	in             rowSet
}

// mulInt8 emits a product of a tile of rows and a panel. The byte multiplications want one side
// unsigned, so inputs come with 128 added. sums emits the loop over the depth, and returns an emitter
// that gives each vector of 32-bit sums with that addition taken out.
func (s isa) mulInt8(name string, sums func(t int8Tile) func(row, half int, header Mem) vec) {
	TEXT("mulInt8"+name, 0, mulInt8Signature)
	Pragma("noescape")
	s.byHeight("rows", func(label string, height int) {
		ahead := pointer("panel")
		ADDQ(integer("ahead"), ahead.Base)
		column := GP64() // in bytes, of the weights and of the output alike
		XORQ(column, column)
		atColumn := func(name string) Mem {
			m := pointer(name)
			ADDQ(column, m.Base)
			return m
		}
		Label(label + "_columns")
		t := int8Tile{label: label, height: height, weights: atColumn("panel").Offset(panelHeader), ahead: ahead, aheadStep: integer("aheadStep")}
		t.in = newRowSet(pointer("in"), integer("inStride"), height)
		sumAt := sums(t)

		header, scales := atColumn("panel"), pointer("scales")
		out, outStride := atColumn("out"), floatStride("outStride")
		add, addStride := atColumn("add"), floatStride("addStride")
		s.storeRows(label, height, func(row int) {
			scale := s.broadcast(scales.Offset(4 * row))
			for half := range 2 {
				at := half * s.bytes()
				sum := sumAt(row, half, header.Offset(at))
				VCVTDQ2PS(sum, sum)
				VMULPS(header.Offset(at), sum, sum)
				VFMADD213PS(add.Offset(at), scale, sum)
				VMOVUPS(sum, out.Offset(at))
			}
			ADDQ(outStride, out.Base)
			ADDQ(addStride, add.Base)
		})
		if 2*s.bytes() < panelStep {
			ADDQ(U8(2*s.bytes()), column)
			CMPQ(column, U32(panelStep))
			JL(LabelRef(label + "_columns"))
		}
		finish()
	})
}

// eachProduct emits multiply for every row and half of some steps, of four values each.
func (s isa) eachProduct(t int8Tile, steps int, multiply func(weights, inputs vec, step, row, half int)) {
	for step := range steps {
		for range s.lanes / 8 { // Twice for each step of the panel, which AVX2 goes through twice.
			PREFETCHT1(t.ahead)
			ADDQ(t.aheadStep, t.ahead.Base)
		}
		at := t.weights.Offset(step * panelStep)
		halves := []vec{s.load(at), s.load(at.Offset(s.bytes()))}
		for row := range t.height {
			inputs := s.broadcast(t.in.row(row).Offset(4 * step))
			for half, weights := range halves {
				multiply(weights, inputs, step, row, half)
			}
		}
	}
	t.in.advance(4 * steps)
}

// dotProducts sums with VNNI's one instruction.
func (s isa) dotProducts(t int8Tile) func(row, half int, header Mem) vec {
	const steps = 4
	sums := s.accumulators(t.height, 2)
	countDown(t.label, integer("depth"), 4*steps, func() {
		s.eachProduct(t, steps, func(weights, inputs vec, _, row, half int) { VPDPBUSD(weights, inputs, sums[row][half]) })
		advance(t.weights, steps*panelStep)
	})
	return func(row, half int, header Mem) vec {
		VPSUBD(header.Offset(panelOffsets), sums[row][half], sums[row][half])
		return sums[row][half]
	}
}

// shortSums works on a narrow panel. It sums each group's products in 16 bits, and only then widens
// them, so that the multipliers spend eight of nine instructions on products. The wide sums stay on the stack.
func (s isa) shortSums(t int8Tile) func(row, half int, header Mem) vec {
	stack := Mem{Base: GP64()}
	LEAQ(AllocLocal((2*t.height+1)*s.bytes()).Offset(s.bytes()), stack.Base)
	ANDQ(I8(-s.bytes()), stack.Base)
	wide := func(row, half int) Mem { return stack.Offset((2*row + half) * s.bytes()) }
	zero := s.zero()
	for i := range 2 * t.height {
		VMOVUPS(zero, wide(i/2, i%2))
	}
	countDown(t.label, integer("depth"), 4*groupSteps, func() {
		short := make([][2]vec, t.height)
		s.eachProduct(t, groupSteps, func(weights, inputs vec, step, row, half int) {
			product := s.vec()
			VPMADDUBSW(weights, inputs, product)
			if step == 0 {
				VPADDW(t.weights.Offset(groupSteps*panelStep+half*s.bytes()), product, product)
				short[row][half] = product
			} else {
				VPADDW(product, short[row][half], short[row][half])
			}
		})
		ones := s.bits(0x00010001)
		for row := range short {
			for half, sum := range short[row] {
				VPMADDWD(ones, sum, sum)
				VPADDD(wide(row, half), sum, sum)
				VMOVUPS(sum, wide(row, half))
			}
		}
		advance(t.weights, (groupSteps+1)*panelStep)
	})
	return func(row, half int, _ Mem) vec { return s.load(wide(row, half)) }
}

// encodeAVXVNNI rewrites the 256-bit VPDPBUSD in a file as bytes. Go's assembler knows only its
// AVX-512 encoding, which the CPUs that this is for do not have.
func encodeAVXVNNI(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text = regexp.MustCompile(`VPDPBUSD +Y.*`).ReplaceAllFunc(text, func(line []byte) []byte {
		var signed, unsigned, sum uint32
		if _, err := fmt.Sscanf(string(line), "VPDPBUSD Y%d, Y%d, Y%d", &signed, &unsigned, &sum); err != nil || signed|unsigned|sum > 15 {
			log.Fatalf("cannot encode %s", line)
		}
		prefixAndOpcode := 0x507de2c4 ^ sum>>3<<15 ^ signed>>3<<13 ^ unsigned<<19
		return fmt.Appendf(nil, "LONG $0x%08x; BYTE $0x%02x // %s", prefixAndOpcode, 0xc0|sum&7<<3|signed&7, line)
	})
	return os.WriteFile(path, text, 0o644)
}

// mulFloat multiplies up to a tile of rows by 16 columns, or by 32 with AVX-512.
func (s isa) mulFloat() {
	s.function("mulFloat", mulFloatSignature)
	if s == avx512 {
		CMPQ(integer("cols"), U8(16))
		JG(LabelRef("wide"))
		s.floatTiles("narrow", 1)
		Label("wide")
	}
	s.floatTiles("rows", 2)
}

func (s isa) floatTiles(prefix string, width int) {
	s.byHeight(prefix, func(label string, height int) {
		a := newRowSet(pointer("a"), floatStride("aStride"), height)
		b, bStride := pointer("b"), floatStride("bStride")
		sums := s.accumulators(height, width)
		countDown(label, integer("depth"), 1, func() {
			var columns []vec
			for i := range width {
				columns = append(columns, s.load(b.Offset(i*s.bytes())))
			}
			for row, sum := range sums {
				factor := s.broadcast(a.row(row))
				for i := range width {
					VFMADD231PS(columns[i], factor, sum[i])
				}
			}
			a.advance(4)
			ADDQ(bStride, b.Base)
		})
		out, outStride := pointer("out"), floatStride("outStride")
		s.storeRows(label, height, func(row int) {
			for i, sum := range sums[row] {
				VMOVUPS(sum, out.Offset(i*s.bytes()))
			}
			ADDQ(outStride, out.Base)
		})
		finish()
	})
}
