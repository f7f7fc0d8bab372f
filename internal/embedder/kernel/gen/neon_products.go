package main

import (
	"fmt"
	"strings"
)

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

// int8Product emits a product of up to 4 rows and a panel, some vectors of four columns at a time.
// sum emits the loop over the depth, with the rows in R0 and up, the weights in R5, the depth in R6
// and what to prefetch in R7. It leaves the sums of each row in the four registers from 4*row on.
func (n *neon) int8Product(name string, vectors int, sum func(label string, height int)) {
	const rowScale, columnScales, results = 16, 24, 28
	n.function(name, 176)
	n.floatStride("outStride+24", "R8")
	n.floatStride("addStride+56", "R9")
	n.arguments(10, "inStride+88", "rows+152")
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
		n.arguments(6, "depth+144", "ahead+160")
		n.line("ADD R4, R7")
		n.clear(0, 4*height)
		sum(label, height)

		atColumn("out_base+0", "R0")
		atColumn("add_base+32", "R1")
		n.arguments(2, "scales_base+96")
		n.line("VLD1 (R4), %s", vectorList(columnScales, vectors))
		for row := range height {
			n.line("VLD1R.P 4(R2), [V%d.S4]", rowScale)
			n.line("VLD1.P (R1)(R9), %s", vectorList(results, vectors))
			for i := range vectors {
				n.op(scvtf, 4*row+i, 4*row+i)
			}
			for i := range vectors {
				n.op(fmul, 4*row+i, 4*row+i, columnScales+i)
			}
			for i := range vectors {
				n.op(fmla, results+i, 4*row+i, rowScale)
			}
			n.line("VST1.P %s, (R0)(R8)", vectorList(results, vectors))
		}
		n.line("ADD $%d, R13", 16*vectors)
		n.line("CMP $%d, R13", panelStep)
		n.line("BLT %s_columns", label)
	})
}

// pipeline emits a loop over the depth in stages. Each stage's loads are spread among the arithmetic
// of the stage before, so that a core that runs in order never waits for one. Nothing past the end is loaded.
func (n *neon) pipeline(label string, stages, depth int, loads func(stage int) []string, arithmetic func(stage int) []func()) {
	body := func(last bool) {
		for stage := range stages {
			next, work := loads((stage+1)%stages), arithmetic(stage)
			if last && stage == stages-1 {
				next = nil
			}
			for i, emit := range work {
				emit()
				// The loads take the first three quarters of the stage.
				for _, load := range next[min(len(next), 4*i*len(next)/(3*len(work))):min(len(next), 4*(i+1)*len(next)/(3*len(work)))] {
					n.line("%s", load)
				}
			}
		}
	}
	for _, load := range loads(0) {
		n.line("%s", load)
	}
	n.line("SUB $%d, R6", depth)
	n.countDown(label, "R6", depth, func() {
		n.line("PRFM (R7), PLDL2KEEP")
		n.line("ADD $64, R7")
		body(false)
	})
	body(true)
}

// mulInt8Dot has dot-product instructions. A stage is four values of the depth, for 16 columns.
func (n *neon) mulInt8Dot() {
	const stages = 8
	weights := func(stage int) int { return 24 + stage%2*4 }
	inputs := func(stage int) int { return 16 + stage/4*4 }
	n.int8Product("mulInt8Dot", 4, func(label string, height int) {
		n.pipeline(label, stages, 4*stages, func(stage int) (loads []string) {
			for row := 0; row < height && stage%4 == 0; row++ {
				loads = append(loads, fmt.Sprintf("FMOVQ.P 16(R%d), F%d", row, inputs(stage)+row))
			}
			for i := 0; i < 4; i += 2 {
				loads = append(loads, fmt.Sprintf("FLDPQ %d(R5), (F%d, F%d)", stage*panelStep+16*i, weights(stage)+i, weights(stage)+i+1))
			}
			if stage == stages-1 {
				loads = append(loads, fmt.Sprintf("ADD $%d, R5", stages*panelStep))
			}
			return loads
		}, func(stage int) (work []func()) {
			for i := range 4 * height {
				col, row := i%4, i/4
				work = append(work, func() { n.op(sdot(stage%4), 4*row+col, weights(stage)+col, inputs(stage)+row) })
			}
			return work
		})
	})
}

// mulInt8 has no dot-product instructions. It sums two products in 16 bits, which values within ±127
// cannot overflow, and then widens them. A stage is eight values of the depth, for eight columns and one row.
// It widens the sums of the stage before between its two multiplications, which hides their latency.
func (n *neon) mulInt8() {
	const weights = 20
	inputs := func(stage int) int { return 16 + stage%2*2 }
	products := func(stage int) int { return 24 + stage%2*4 }
	loadWeights := func(step int) string {
		return fmt.Sprintf("VLD1.P (R5)(R12), [V%d.B16, V%d.B16]", weights+2*step, weights+2*step+1)
	}
	n.int8Product("mulInt8", 2, func(label string, height int) {
		stages := 2 * height
		widen := func(stage, i int) { n.op(sadalp, 4*(stage%height)+i, products(stage)+i) }
		n.line("MOVD $%d, R12", panelStep)
		n.clear(products(stages-1), 4)
		n.pipeline(label, stages, 16, func(stage int) []string {
			loads := []string{fmt.Sprintf("VLD2R.P 8(R%d), [V%d.S4, V%d.S4]", stage%height, inputs(stage), inputs(stage)+1)}
			if stage%height == 0 { // The weights come last, since the running stage starts with their registers.
				loads = append(loads, fmt.Sprintf("PRFM %d(R5), PLDL1KEEP", 6*panelStep), fmt.Sprintf("PRFM %d(R5), PLDL1KEEP", 7*panelStep), loadWeights(0))
			}
			return loads
		}, func(stage int) (work []func()) {
			if stage%height == 0 {
				work = append(work, func() { n.line("%s", loadWeights(1)) })
			}
			for i, code := range []opcode{smull, smull2, smull, smull2, smlal, smlal2, smlal, smlal2} {
				for sum := 0; i == 4 && sum < 4; sum++ {
					work = append(work, func() { widen(stage+stages-1, sum) })
				}
				work = append(work, func() { n.op(code, products(stage)+i%4, weights+i/2, inputs(stage)+i/4) })
			}
			return work
		})
		for sum := range 4 {
			widen(stages-1, sum)
		}
		for first := 0; first < 4*height; first += 4 { // Each column has two sums so far.
			n.op(addp, first, first, first+1)
			n.op(addp, first+1, first+2, first+3)
		}
	})
}

// mulFloat multiplies up to 4 rows by 16 columns, four values of the depth at a time and then the rest.
func (n *neon) mulFloat() {
	const sums, factors, columns = 0, 16, 20
	n.function("mulFloat", 120)
	n.floatStride("outStride+24", "R8")
	n.floatStride("aStride+56", "R9")
	n.floatStride("bStride+88", "R10")
	n.arguments(4, "out_base+0", "b_base+64", "depth+96")
	n.arguments(11, "rows+104")
	n.byHeight("R11", func(label string, height int) {
		n.rowPointers("a_base+32", "R9", height)
		n.clear(sums, 4*height)
		n.line("SUBS $3, R6")
		n.line("BLE %s_rest", label)
		n.countDown(label+"_fours", "R6", 4, func() {
			n.line("VLD1.P (R5)(R10), %s", fourVectors(columns))
			for row := range height {
				n.line("FMOVQ.P 16(R%d), F%d", row, factors+row)
			}
			for step := range 4 {
				if step < 3 {
					n.line("VLD1.P (R5)(R10), %s", fourVectors(columns+(step+1)%2*4))
				}
				for i := range 4 * height {
					n.op(fmlaByLane(step), sums+i, columns+step%2*4+i%4, factors+i/4)
				}
			}
		})
		n.label(label + "_rest")
		n.line("ADDS $3, R6")
		n.line("BEQ %s_done", label)
		n.countDown(label, "R6", 1, func() {
			n.line("VLD1.P (R5)(R10), %s", fourVectors(columns))
			for row := range height {
				n.line("VLD1R.P 4(R%d), [V%d.S4]", row, factors+row)
			}
			for i := range 4 * height {
				n.op(fmla, sums+i, columns+i%4, factors+i/4)
			}
		})
		n.label(label + "_done")
		for row := range height {
			n.line("VST1.P %s, (R4)(R8)", fourVectors(sums+4*row))
		}
	})
}

func fourVectors(first int) string { return vectorList(first, 4) }

func vectorList(first, count int) string {
	var names []string
	for v := first; v < first+count; v++ {
		names = append(names, fmt.Sprintf("V%d.S4", v))
	}
	return "[" + strings.Join(names, ", ") + "]"
}
