package space

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Vector is an embedding. As text and in JSON it is base64 of little-endian f32, the form of embedB64.
type Vector []float32

// Check reports why v cannot be stored as a vector of dim dimensions.
func (v Vector) Check(dim int) error {
	if len(v) != dim {
		return fmt.Errorf("the vector has %d dimensions instead of %d", len(v), dim)
	}
	length := v.Length()
	if math.IsNaN(length) || math.IsInf(length, 0) {
		return errors.New("the vector holds NaN or infinity")
	}
	if length == 0 {
		return errors.New("the vector is all zeros")
	}
	return nil
}

// Length is the Euclidean length.
func (v Vector) Length() float64 { return math.Sqrt(dot(v, v)) }

// Normalize scales v to length 1 in place. A zero vector stays as it is.
func (v Vector) Normalize() {
	length := cmp.Or(v.Length(), 1)
	for i, x := range v {
		v[i] = float32(float64(x) / length)
	}
}

// Cosine is the cosine of the angle between a and b, and 0 if they differ in dimension or one is zero.
func Cosine(a, b Vector) float64 {
	if len(a) != len(b) {
		return 0
	}
	return dot(a, b) / cmp.Or(a.Length()*b.Length(), 1)
}

func dot(a, b Vector) float64 {
	b = b[:len(a)]
	// Four sums, because one would wait on each addition.
	var s0, s1, s2, s3 float64
	for len(a) >= 4 && len(b) >= 4 {
		s0 += float64(a[0]) * float64(b[0])
		s1 += float64(a[1]) * float64(b[1])
		s2 += float64(a[2]) * float64(b[2])
		s3 += float64(a[3]) * float64(b[3])
		a, b = a[4:], b[4:]
	}
	for i := range a {
		s0 += float64(a[i]) * float64(b[i])
	}
	return s0 + s1 + s2 + s3
}

// AppendBytes appends v as little-endian f32.
func (v Vector) AppendBytes(dst []byte) []byte {
	// binary.Append and binary.Decode would make an interface call for each value.
	dst = slices.Grow(dst, 4*len(v))
	for _, x := range v {
		dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(x))
	}
	return dst
}

// FromBytes reads little-endian f32.
func FromBytes(raw []byte) (Vector, error) {
	if len(raw)%4 != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of f32 values", len(raw))
	}
	v := make(Vector, len(raw)/4)
	for i := range v {
		v[i] = math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
	}
	return v, nil
}

// Base64 returns v as embedB64.
func (v Vector) Base64() string { return base64.StdEncoding.EncodeToString(v.AppendBytes(nil)) }

// FromBase64 reads embedB64.
func FromBase64(text string) (Vector, error) {
	if len(text) > base64.StdEncoding.EncodedLen(4*MaxDim) {
		return nil, fmt.Errorf("embedB64 holds more than %d values", MaxDim)
	}
	raw, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, fmt.Errorf("embedB64: %w", err)
	}
	return FromBytes(raw)
}

// MarshalText writes embedB64.
func (v Vector) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, v.AppendBytes(nil)), nil
}

// UnmarshalText reads embedB64.
func (v *Vector) UnmarshalText(text []byte) (err error) {
	*v, err = FromBase64(string(text))
	return err
}
