// Package gguf writes GGUF version 3, the model file of llama.cpp, without holding a tensor in memory.
package gguf

import (
	"bufio"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"slices"
)

const (
	version   = 3
	alignment = 32
)

// The codes of value and tensor types.
const (
	valueUint8   = 0
	valueUint32  = 4
	valueInt32   = 5
	valueFloat32 = 6
	valueBool    = 7
	valueString  = 8
	valueArray   = 9

	tensorF32 = 0
	tensorQ8  = 8
)

var le = binary.LittleEndian

// Metadata is a file's keys and values, in the order in which they were added.
type Metadata struct {
	encoded []byte
	count   uint64
}

func appendString(b []byte, s string) []byte { return append(le.AppendUint64(b, uint64(len(s))), s...) }

func add[T bool | uint32 | float32 | []byte](m *Metadata, key string, kind uint32, value T) {
	m.encoded, _ = binary.Append(le.AppendUint32(appendString(m.encoded, key), kind), le, value) // T has a fixed layout
	m.count++
}

// Uint adds a count or an id.
func (m *Metadata) Uint(key string, value int) { add(m, key, valueUint32, uint32(value)) }

// Float adds a number.
func (m *Metadata) Float(key string, value float64) { add(m, key, valueFloat32, float32(value)) }

// Bool adds a switch.
func (m *Metadata) Bool(key string, value bool) { add(m, key, valueBool, value) }

// Text adds a string.
func (m *Metadata) Text(key, value string) { add(m, key, valueString, appendString(nil, value)) }

// Texts adds a list of strings.
func (m *Metadata) Texts(key string, values []string) {
	list := le.AppendUint64(le.AppendUint32(nil, valueString), uint64(len(values)))
	for _, value := range values {
		list = appendString(list, value)
	}
	add(m, key, valueArray, list)
}

// Ints adds a list of integers.
func (m *Metadata) Ints(key string, values []int32) { addList(m, key, valueInt32, values) }

// Floats adds a list of numbers.
func (m *Metadata) Floats(key string, values []float32) { addList(m, key, valueFloat32, values) }

// Bytes adds a list of bytes.
func (m *Metadata) Bytes(key string, values []byte) { addList(m, key, valueUint8, values) }

func addList[T byte | int32 | float32](m *Metadata, key string, kind uint32, values []T) {
	list, _ := binary.Append(le.AppendUint64(le.AppendUint32(nil, kind), uint64(len(values))), le, values)
	add(m, key, valueArray, list)
}

// Tensor is a vector, stored in F32, or a matrix, stored in Q8_0 if its rows are whole blocks.
type Tensor struct {
	Name  string
	Shape []int // rows, then columns
	Exact bool  // keeps a matrix in F32
	// ReadRow fills dst with one row.
	ReadRow func(dst []float32, row int) error
}

func (t Tensor) layout() (kind uint32, rows, columns int, size int64) {
	rows, columns = 1, t.Shape[len(t.Shape)-1]
	if len(t.Shape) == 2 {
		rows = t.Shape[0]
		if columns%blockValues == 0 && !t.Exact {
			return tensorQ8, rows, columns, int64(rows) * int64(columns/blockValues*blockBytes)
		}
	}
	return tensorF32, rows, columns, int64(rows) * int64(columns) * 4
}

func padding(size int64) []byte { return make([]byte, -size&(alignment-1)) }

// Write writes a whole file, with a checksum.
func Write(ctx context.Context, f *os.File, values *Metadata, tensors []Tensor) error {
	var metadata Metadata
	metadata.Uint(checksumKey, 0)
	metadata.encoded, metadata.count = append(metadata.encoded, values.encoded...), 1+values.count
	header := le.AppendUint32([]byte("GGUF"), version)
	header = le.AppendUint64(le.AppendUint64(header, uint64(len(tensors))), metadata.count)
	header = append(header, metadata.encoded...)
	var offset int64
	for _, t := range tensors {
		header = le.AppendUint32(appendString(header, t.Name), uint32(len(t.Shape)))
		for _, n := range slices.Backward(t.Shape) {
			header = le.AppendUint64(header, uint64(n))
		}
		kind, _, _, size := t.layout()
		header = le.AppendUint64(le.AppendUint32(header, kind), uint64(offset))
		offset += size + int64(len(padding(size)))
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	out := bufio.NewWriterSize(io.MultiWriter(f, sum), 1<<20)
	_, _ = out.Write(append(header, padding(int64(len(header)))...)) // Flush reports its error.
	for _, t := range tensors {
		if err := t.write(ctx, out); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := f.WriteAt(le.AppendUint32(nil, sum.Sum32()), int64(checksumAt))
	return err
}

func (t Tensor) write(ctx context.Context, out io.Writer) error {
	kind, rows, columns, size := t.layout()
	values := make([]float32, columns)
	var encoded []byte
	for row := range rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := t.ReadRow(values, row); err != nil {
			return err
		}
		if kind == tensorQ8 {
			encoded = appendQ8(encoded[:0], values)
		} else {
			encoded, _ = binary.Append(encoded[:0], le, values)
		}
		if _, err := out.Write(encoded); err != nil {
			return err
		}
	}
	_, err := out.Write(padding(size))
	return err
}
