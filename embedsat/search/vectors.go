package search

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

// A packed vector has 7 bits for each value, which moves a cosine by about 0.001. It is a quarter
// of the size, and lets one 64-bit multiplication do four products on any CPU.
//
// It starts with two float32 numbers, the scale of its values and the sum of their bytes. Then come
// the values, a byte each with zeroLevel added, padded to a multiple of 8.
const (
	zeroLevel   = 63
	headerBytes = 8
	evenBytes   = 0x00ff00ff00ff00ff
)

func packedSize(dim int) int { return headerBytes + (dim+7)/8*8 }

// pack scales v to length 1, and writes it to the packedSize bytes of dst.
func pack(dst []byte, v space.Vector) {
	var largest float64
	for _, x := range v {
		largest = max(largest, math.Abs(float64(x)))
	}
	for i := range dst[headerBytes:] {
		var level float64
		if i < len(v) {
			level = math.Round(float64(v[i]) / largest * zeroLevel)
		}
		dst[headerBytes+i] = byte(level + zeroLevel)
	}
	binary.LittleEndian.PutUint64(dst, headerOf(dst[headerBytes:]))
}

func headerOf(values []byte) uint64 {
	sum, squares := 0, 0
	for _, value := range values {
		level := int(value) - zeroLevel
		sum, squares = sum+int(value), squares+level*level
	}
	scale := float32(1 / math.Sqrt(float64(squares)))
	return uint64(math.Float32bits(scale)) | uint64(math.Float32bits(float32(sum)))<<32
}

// isIntact uses the header as a checksum: a change to any one byte makes it disagree with the values.
func isIntact(packed []byte) bool {
	return binary.LittleEndian.Uint64(packed) == headerOf(packed[headerBytes:])
}

func readHeader(packed []byte) (scale, sum float64) {
	return float64(math.Float32frombits(binary.LittleEndian.Uint32(packed))), float64(math.Float32frombits(binary.LittleEndian.Uint32(packed[4:])))
}

// questionVector is a vector made ready to be compared with many packed ones.
type questionVector struct {
	// lanes holds, for each 8 values, the even and the odd ones in 16 bits each and in reverse order.
	lanes      [][2]uint64
	scale, sum float64
}

func newQuestionVector(v space.Vector) questionVector {
	packed := make([]byte, packedSize(len(v)))
	pack(packed, v)
	var q questionVector
	q.scale, q.sum = readHeader(packed)
	for values := packed[headerBytes:]; len(values) > 0; values = values[8:] {
		reversed := bits.ReverseBytes64(binary.LittleEndian.Uint64(values))
		q.lanes = append(q.lanes, [2]uint64{reversed >> 8 & evenBytes, reversed & evenBytes})
	}
	return q
}

// cosine multiplies four 16-bit lanes by four in reverse order, which leaves the sum of their
// products in the highest lane. Four products of 7 bits fit a lane, so nothing carries.
func (q *questionVector) cosine(packed []byte) float32 {
	var products uint64
	values := packed[headerBytes:]
	for i := 0; i < len(q.lanes) && len(values) >= 8; i++ {
		eight, lanes := binary.LittleEndian.Uint64(values), &q.lanes[i]
		products += (eight&evenBytes)*lanes[0]>>48 + (eight>>8&evenBytes)*lanes[1]>>48
		values = values[8:]
	}
	scale, sum := readHeader(packed)
	dot := float64(products) - zeroLevel*(sum+q.sum) + zeroLevel*zeroLevel*8*float64(len(q.lanes))
	return float32(dot * scale * q.scale)
}
