// Package safetensors reads tensors from a safetensors file piece by piece, so that a model
// never has to fit in memory.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

// The format's own limit is 100 MB; a model with a thousand layers needs one.
const maxHeader = 16 << 20

// File is an open safetensors file.
type File struct {
	Tensors map[string]*Tensor
	file    *os.File
}

// Tensor is one array in a File, in row-major order.
type Tensor struct {
	Name  string
	Shape []int

	dtype  string
	path   string
	data   io.ReaderAt
	offset int64
	count  int64
}

// Open reads a file's header and checks it against the file's size.
func Open(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	tensors, err := parse(path, f, info.Size())
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return &File{Tensors: tensors, file: f}, nil
}

// Close ends the use of the file and of its tensors.
func (f *File) Close() error { return f.file.Close() }

func damaged(format string, args ...any) error {
	return fmt.Errorf("damaged safetensors file (%s): delete it and get it again", fmt.Sprintf(format, args...))
}

func parse(path string, r io.ReaderAt, size int64) (map[string]*Tensor, error) {
	var prefix [8]byte
	if _, err := r.ReadAt(prefix[:], 0); err != nil {
		return nil, damaged("only %d bytes", size)
	}
	if string(prefix[:]) == "version " {
		return nil, errors.New("this is a Git LFS pointer, not the weights: run `git lfs pull` in its folder")
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	if length > maxHeader || int64(length) > size-8 {
		return nil, damaged("a header of %d bytes in a file of %d", length, size)
	}
	var header map[string]json.RawMessage
	if err := json.NewDecoder(io.NewSectionReader(r, 8, int64(length))).Decode(&header); err != nil {
		return nil, damaged("header: %v", err)
	}
	delete(header, "__metadata__")
	start := 8 + int64(length)
	tensors := make(map[string]*Tensor, len(header))
	for name, raw := range header {
		var entry struct {
			DType   string   `json:"dtype"`
			Shape   []int    `json:"shape"`
			Offsets [2]int64 `json:"data_offsets"`
		}
		if err := json.Unmarshal(raw, &entry); err != nil {
			return nil, damaged("tensor %q: %v", name, err)
		}
		begin, end := entry.Offsets[0], entry.Offsets[1]
		if begin < 0 || end < begin || end > size-start {
			return nil, damaged("cut short: tensor %q lies outside its %d bytes", name, size)
		}
		count := int64(1)
		for _, n := range entry.Shape {
			if n < 0 || n > 0 && count > math.MaxInt64/8/int64(n) {
				return nil, damaged("tensor %q has shape %v", name, entry.Shape)
			}
			count *= int64(n)
		}
		if w := widths[entry.DType]; w > 0 && count*int64(w) != end-begin {
			return nil, damaged("tensor %q has %d bytes for shape %v", name, end-begin, entry.Shape)
		}
		tensors[name] = &Tensor{Name: name, dtype: entry.DType, Shape: entry.Shape, path: path, data: r, offset: start + begin, count: count}
	}
	return tensors, nil
}

// widths gives the bytes in one element of each type that can be read as floats.
var widths = map[string]int{"F32": 4, "F16": 2, "BF16": 2}

// CheckFloat returns an error unless ReadFloats supports the tensor's type.
func (t *Tensor) CheckFloat() error {
	if widths[t.dtype] == 0 {
		return fmt.Errorf("%s: tensor %q has type %q, which is not supported: use the model's BF16, F16 or F32 weights", t.path, t.Name, t.dtype)
	}
	return nil
}

// Floats returns the whole tensor. Use ReadFloats for a large one.
func (t *Tensor) Floats() ([]float32, error) {
	if err := t.CheckFloat(); err != nil {
		return nil, err
	}
	values := make([]float32, t.count)
	return values, t.ReadFloats(values, 0)
}

// ReadFloats fills dst with the elements from index first on, and refuses NaN and infinity.
// It is safe for concurrent use.
func (t *Tensor) ReadFloats(dst []float32, first int) error {
	if err := t.CheckFloat(); err != nil {
		return err
	}
	if first < 0 || int64(first)+int64(len(dst)) > t.count {
		return fmt.Errorf("%s: tensor %q has no elements %d to %d", t.path, t.Name, first, first+len(dst))
	}
	w := widths[t.dtype]
	buf := make([]byte, min(len(dst)*w, 64<<10))
	for offset := t.offset + int64(first)*int64(w); len(dst) > 0; {
		n := min(len(dst), len(buf)/w)
		if _, err := t.data.ReadAt(buf[:n*w], offset); err != nil {
			return fmt.Errorf("%s: read tensor %q: %w", t.path, t.Name, err)
		}
		decode(dst[:n], buf, t.dtype)
		if HasNonFinite(dst[:n]) {
			return fmt.Errorf("%s: %w", t.path, damaged("tensor %q holds NaN or infinity", t.Name))
		}
		dst, offset = dst[n:], offset+int64(n*w)
	}
	return nil
}

func decode(dst []float32, src []byte, dtype string) {
	switch dtype {
	case "BF16":
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	case "F16":
		for i := range dst {
			dst[i] = fromHalf(binary.LittleEndian.Uint16(src[2*i:]))
		}
	default:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	}
}

// HasNonFinite reports whether any of the values is NaN or infinite.
func HasNonFinite(values []float32) bool {
	const exponent = 0x7f800000
	return slices.ContainsFunc(values, func(v float32) bool { return math.Float32bits(v)&exponent == exponent })
}

func fromHalf(h uint16) float32 {
	if h&0x7c00 == 0x7c00 {
		return float32(math.NaN())
	}
	// Scaling moves the exponent to float32's bias, and handles subnormals with it.
	return math.Float32frombits(uint32(h&0x8000)<<16|uint32(h&0x7fff)<<13) * 0x1p112
}
