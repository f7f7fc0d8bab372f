package main

import "fmt"

const neonTileRows = 4

// byHeight emits body for each height of tile and picks the one in the register.
func (n *neon) byHeight(register string, body func(label string, height int)) {
	for height := neonTileRows; height > 0; height-- {
		label := fmt.Sprint("rows", height)
		if height > 1 {
			n.line("CMP $%d, %s", height, register)
			n.line("BLT %s_lower", label)
		}
		body(label, height)
		n.line("RET")
		if height > 1 {
			n.label(label + "_lower")
		}
	}
}

// rowPointers leaves the addresses of a tile's rows in R0 and up.
func (n *neon) rowPointers(argument, stride string, height int) {
	n.line("MOVD %s(FP), R0", argument)
	for row := 1; row < height; row++ {
		n.line("ADD %s, R%d, R%d", stride, row-1, row)
	}
}

// mulInt8 multiplies up to 4 rows by a panel, eight columns at a time. Without dot-product
// instructions, two products are summed in 16 bits, which values within ±127 cannot overflow,
// and then widened. Four such chains are interleaved for cores that run in order.
func (n *neon) mulInt8() {
	const sums, inputs, weights, products = 0, 16, 24, 28 // first register of each group
	n.function("mulInt8", 168)
	n.floatStride("outStride+24", "R8")
	n.floatStride("addStride+56", "R9")
	n.line("MOVD inStride+88(FP), R10")
	n.line("MOVD rows+152(FP), R11")
	n.line("MOVD $%d, R12", panelStep)
	n.line("MOVD $0, R13 // the column, in bytes of the weights and of the output alike")
	atColumn := func(argument, register string) {
		n.line("MOVD %s(FP), %s", argument, register)
		n.line("ADD R13, %s", register)
	}
	n.byHeight("R11", func(label string, height int) {
		n.label(label + "_columns")
		n.rowPointers("in_base+64", "R10", height)
		atColumn("panel_base+120", "R4")
		n.line("ADD $%d, R4, R5", panelHeader)
		n.line("MOVD depth+144(FP), R6")
		n.clear(sums, 4*height)
		n.countDown(label, "R6", 8, func() {
			n.line("VLD1.P (R5)(R12), [V%d.B16, V%d.B16]", weights, weights+1)
			n.line("VLD1.P (R5)(R12), [V%d.B16, V%d.B16]", weights+2, weights+3)
			for row := range height {
				n.line("VLD2R.P 8(R%d), [V%d.S4, V%d.S4]", row, inputs+2*row, inputs+2*row+1)
			}
			n.line("PRFM %d(R5), PLDL1KEEP", 4*panelStep)
			n.line("PRFM %d(R5), PLDL1KEEP", 5*panelStep)
			for row := range height {
				for step, halves := range [][2]opcode{{smull, smull2}, {smlal, smlal2}} {
					for pair := range 4 {
						n.op(halves[pair%2], products+pair, weights+2*step+pair/2, inputs+2*row+step)
					}
				}
				for pair := range 4 {
					n.op(sadalp, sums+4*row+pair, products+pair)
				}
			}
		})

		atColumn("out_base+0", "R0")
		atColumn("add_base+32", "R1")
		n.line("MOVD scales_base+96(FP), R2")
		n.line("VLD1 (R4), [V%d.S4, V%d.S4]", weights, weights+1)
		for row := range height {
			n.line("VLD1R.P 4(R2), [V%d.S4]", inputs)
			n.line("VLD1.P (R1)(R9), [V%d.S4, V%d.S4]", products, products+1)
			for half := range 2 {
				sum := sums + 4*row + 2*half
				n.op(addp, sum, sum, sum+1)
				n.op(scvtf, sum, sum)
				n.op(fmul, sum, sum, weights+half)
				n.op(fmla, products+half, sum, inputs)
			}
			n.line("VST1.P [V%d.S4, V%d.S4], (R0)(R8)", products, products+1)
		}
		n.line("ADD $32, R13")
		n.line("CMP R12, R13")
		n.line("BLT %s_columns", label)
	})
}

// mulFloat multiplies up to 4 rows by 16 columns.
func (n *neon) mulFloat() {
	const sums, factors, columns = 0, 16, 20
	n.function("mulFloat", 120)
	n.floatStride("outStride+24", "R8")
	n.floatStride("aStride+56", "R9")
	n.floatStride("bStride+88", "R10")
	n.line("MOVD out_base+0(FP), R4")
	n.line("MOVD b_base+64(FP), R5")
	n.line("MOVD depth+96(FP), R6")
	n.line("MOVD rows+104(FP), R11")
	n.byHeight("R11", func(label string, height int) {
		n.rowPointers("a_base+32", "R9", height)
		n.clear(sums, 4*height)
		n.countDown(label, "R6", 1, func() {
			n.line("VLD1.P (R5)(R10), %s", fourVectors(columns))
			for row := range height {
				n.line("VLD1R.P 4(R%d), [V%d.S4]", row, factors+row)
			}
			for i := range 4 * height {
				n.op(fmla, sums+i, columns+i%4, factors+i/4)
			}
		})
		for row := range height {
			n.line("VST1.P %s, (R4)(R8)", fourVectors(sums+4*row))
		}
	})
}

func fourVectors(first int) string {
	return fmt.Sprintf("[V%d.S4, V%d.S4, V%d.S4, V%d.S4]", first, first+1, first+2, first+3)
}
