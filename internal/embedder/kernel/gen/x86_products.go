package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const (
	mulInt8Signature = "func(out []float32, outStride int, add []float32, addStride int, " +
		"in []byte, inStride int, scales []float32, panel []byte, depth, rows, ahead int)"
	mulFloatSignature = "func(out []float32, outStride int, a []float32, aStride int, " +
		"b []float32, bStride, depth, rows, cols int)"
)

// mulInt8AVX512 multiplies up to 12 rows by a panel. VPDPBUSD wants one side unsigned, so
// inputs come with 128 added, and the panel's offsets take that out again.
func mulInt8AVX512() {
	s := avx512
	s.function("mulInt8", mulInt8Signature)
	s.byHeight("rows", func(label string, height int) {
		const unroll = 4
		weights := pointer("panel").Offset(panelHeader)
		ahead := Mem{Base: integer("ahead")}
		ADDQ(weights.Base, ahead.Base)
		in := newRowSet(pointer("in"), integer("inStride"), height)
		sums := s.accumulators(height, 2)
		countDown(label, integer("depth"), 4*unroll, func() {
			PREFETCHT1(ahead)
			for step := range unroll {
				at := weights.Offset(step * panelStep)
				left, right := s.load(at), s.load(at.Offset(64))
				for row, sum := range sums {
					four := s.vec()
					VBROADCASTSS(in.row(row).Offset(4*step), four)
					VPDPBUSD(left, four, sum[0])
					VPDPBUSD(right, four, sum[1])
				}
			}
			advance(ahead, 64)
			advance(weights, unroll*panelStep)
			in.advance(4 * unroll)
		})

		header, scales := pointer("panel"), pointer("scales")
		out, outStride := pointer("out"), floatStride("outStride")
		add, addStride := pointer("add"), floatStride("addStride")
		s.storeRows(label, height, func(row int) {
			scale := s.broadcast(scales.Offset(4 * row))
			for half, sum := range sums[row] {
				VPSUBD(header.Offset(panelOffsets+64*half), sum, sum)
				rescale(sum, header.Offset(64*half), scale, add.Offset(64*half), out.Offset(64*half))
			}
			ADDQ(outStride, out.Base)
			ADDQ(addStride, add.Base)
		})
		finish()
	})
}

// mulInt8AVX2 multiplies up to 6 rows by a panel, eight columns at a time. It works on 16-bit
// values: the byte multiply would saturate, and is no faster once its sums are widened.
func mulInt8AVX2() {
	s := avx2
	s.function("mulInt8", mulInt8Signature)
	s.byHeight("rows", func(label string, height int) {
		const unroll = 4
		column := GP64() // in bytes, of the weights and of the output alike
		XORQ(column, column)
		atColumn := func(name string) Mem {
			m := pointer(name)
			ADDQ(column, m.Base)
			return m
		}
		Label(label + "_columns")
		weights := atColumn("panel").Offset(panelHeader)
		ahead := Mem{Base: integer("ahead")}
		ADDQ(weights.Base, ahead.Base)
		in := newRowSet(pointer("in"), integer("inStride"), height)
		sums := s.accumulators(height, 2) // each holds two partial sums of four columns
		countDown(label, integer("depth"), 4*unroll, func() {
			PREFETCHT1(ahead)
			for step := range unroll {
				wide := []vec{s.vec(), s.vec()}
				for half := range wide {
					VPMOVSXBW(weights.Offset(step*panelStep+16*half), wide[half])
				}
				for row, sum := range sums {
					four, product := s.vec(), s.vec()
					VBROADCASTSD(in.row(row).Offset(8*step), four)
					for half := range wide {
						VPMADDWD(wide[half], four, product)
						VPADDD(product, sum[half], sum[half])
					}
				}
			}
			advance(ahead, 64)
			advance(weights, unroll*panelStep)
			in.advance(8 * unroll)
		})

		header, scales := atColumn("panel"), pointer("scales")
		out, outStride := atColumn("out"), floatStride("outStride")
		add, addStride := atColumn("add"), floatStride("addStride")
		s.storeRows(label, height, func(row int) {
			sum := sums[row][0]
			VPHADDD(sums[row][1], sum, sum)
			VPERMQ(U8(0xd8), sum, sum)
			rescale(sum, header, s.broadcast(scales.Offset(4*row)), add, out)
			ADDQ(outStride, out.Base)
			ADDQ(addStride, add.Base)
		})
		ADDQ(U8(32), column)
		CMPQ(column, U32(panelStep))
		JL(LabelRef(label + "_columns"))
		finish()
	})
}

// rescale stores sum*columnScales*rowScale + add.
func rescale(sum vec, columnScales Mem, rowScale vec, add, out Mem) {
	VCVTDQ2PS(sum, sum)
	VMULPS(columnScales, sum, sum)
	VFMADD213PS(add, rowScale, sum)
	VMOVUPS(sum, out)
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
