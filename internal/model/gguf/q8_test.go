package gguf

import (
	"bytes"
	"testing"
)

func TestHalfRoundsToNearestEven(t *testing.T) {
	for value, want := range map[float32]uint16{
		0: 0, 1: 0x3c00, 65504: 0x7bff, 1e9: 0x7c00, 0x1p-14: 0x0400, 0x1p-24: 1, 0x1p-25: 0, 0x3p-25: 2,
		1 + 0x1p-11: 0x3c00, 1 + 0x3p-11: 0x3c02, 2 - 0x1p-12: 0x4000,
	} {
		if got := toHalf(value); got != want {
			t.Errorf("toHalf(%g) = %#04x, want %#04x", value, got, want)
		}
	}
}

func TestBlocksScaleToTheirLargestValue(t *testing.T) {
	values := make([]float32, 2*blockValues) // the second block is all zeros
	copy(values, []float32{-254, 254, 1, -1, 0.9, 100})
	want := make([]byte, 2*blockBytes)
	copy(want, []byte{0x00, 0x40, 0x81, 127, 1, 0xff, 0, 50})
	if got := appendQ8(nil, values); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}
