package gguf

import (
	"math"
	"slices"
)

// A Q8_0 block is a half-precision scale and one signed byte for each value.
const (
	blockValues = 32
	blockBytes  = 2 + blockValues
)

func appendQ8(dst []byte, values []float32) []byte {
	const sign = 1 << 31
	for block := range slices.Chunk(values, blockValues) {
		var largest uint32 // positive floats order as their bits do
		for _, v := range block {
			largest = max(largest, math.Float32bits(v)&^sign)
		}
		scale := math.Float32frombits(largest) / 127
		half := toHalf(scale)
		var inverse float32
		if half != 0 {
			inverse = 1 / scale
		}
		dst = le.AppendUint16(dst, half)
		for _, v := range block {
			scaled := float64(float32(v * inverse))
			dst = append(dst, byte(int32(scaled+math.Copysign(0.5, scaled))))
		}
	}
	return dst
}

// toHalf rounds a number that is not negative to the nearest half-precision one, ties to even.
func toHalf(v float32) uint16 {
	const smallestNormal, infinity = 0x1p-14, 0x7c00
	if v < smallestNormal {
		return uint16(math.RoundToEven(float64(v) * 0x1p24))
	}
	bits := math.Float32bits(v) - (127-15)<<23
	return uint16(min((bits+0xfff+bits>>13&1)>>13, infinity))
}
