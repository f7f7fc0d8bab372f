package kernel

// Every ARM64 CPU has NEON.
func vectorSets() []*Set {
	set := plainSet()
	set.Name, set.tileRows, set.floatCols = "neon", 4, 16
	set.mulInt8, set.mulFloat = mulInt8NEON, mulFloatNEON
	return []*Set{set}
}

//go:noescape
func mulInt8NEON(out []float32, outStride int, add []float32, addStride int,
	in []byte, inStride int, scales []float32, panel []byte, depth, rows, ahead int)

//go:noescape
func mulFloatNEON(out []float32, outStride int, a []float32, aStride int, b []float32, bStride, depth, rows, cols int)
