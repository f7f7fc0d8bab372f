// Command gen writes the assembly of package kernel. It is a module of its own so that
// avo stays out of the product's dependencies. Run it through go generate.
package main

import (
	"log"
	"os"

	"github.com/mmcloughlin/avo/build"
)

// The layout of a weight panel, as package kernel describes it.
const (
	panelWidth   = 32
	panelOffsets = 4 * panelWidth // where the columns' offsets start, after their scales
	panelHeader  = 8 * panelWidth
	panelStep    = 4 * panelWidth // bytes for four inputs of every column
	groupSteps   = 8              // steps in one group of a narrow panel
)

// geluTerms are the coefficients, highest first, of a series in x² that was fitted so that
// x / (1 + 2^(x * series)) is within 4e-6 of GELU everywhere.
var geluTerms = []float32{-3.2289902e-06, 8.8238159e-05, 3.6027440e-04, -0.10522669, -2.3020454}

func main() {
	if err := os.WriteFile("../neon_arm64.s", neonSource(), 0o644); err != nil {
		log.Fatal(err)
	}
	avx512.mulInt8("AVX512", avx512.dotProducts)
	avx2.mulInt8("AVXVNNI", avx2.dotProducts)
	avx2.mulInt8("AVX2", avx2.shortSums)
	avx2.spread()
	avx2.groupSquares()
	for _, set := range []isa{avx512, avx2} {
		set.mulFloat()
		set.rotate()
		set.round()
		set.swiGLU()
		set.softmax()
		set.rope()
		set.gelu()
		set.layerNorm()
	}
	build.Generate()
	if err := encodeAVXVNNI("../x86_amd64.s"); err != nil {
		log.Fatal(err)
	}
}
