package safetensors

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

func file(header string, data ...byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data)
}

func readAll(data []byte) ([]float32, error) {
	tensors, err := parse("m.safetensors", bytes.NewReader(data), int64(len(data)))
	var all []float32
	for _, tensor := range tensors {
		values, err := tensor.Floats()
		if err != nil {
			return nil, err
		}
		all = append(all, values...)
	}
	return all, err
}

func TestEachFloatTypeIsRead(t *testing.T) {
	for _, c := range []struct {
		data []byte
		want []float32
	}{
		{file(`{"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}`, 0x80, 0x3f, 0x20, 0xc0), []float32{1, -2.5}},
		{file(`{"a":{"dtype":"F16","shape":[3],"data_offsets":[0,6]}}  `, 0x00, 0xc1, 0x01, 0x00, 0xff, 0x7b), []float32{-2.5, 0x1p-24, 65504}},
		{file(`{"a":{"dtype":"F32","shape":[],"data_offsets":[1,5]}}`, 9, 0, 0, 0xc0, 0x3f), []float32{1.5}},
	} {
		if got, err := readAll(c.data); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q gives %v, %v; want %v", c.data, got, err, c.want)
		}
	}
}

var badFiles = map[string][]byte{
	"only 0 bytes":    {},
	"Git LFS":         []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
	"a header of":     []byte("<!DOCTYPE html><html>"),
	"header: ":        file(`{"a":`),
	"cut short":       file(`{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}`, 0, 0),
	"bytes for shape": file(`{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}`, 0, 0, 0, 0),
	"has shape":       file(`{"a":{"dtype":"F32","shape":[1073741824,1073741824,16],"data_offsets":[0,0]}}`),
	"NaN":             file(`{"a":{"dtype":"F16","shape":[1],"data_offsets":[0,2]}}`, 0x00, 0x7c),
	`type "I8"`:       file(`{"a":{"dtype":"I8","shape":[1],"data_offsets":[0,1]}}`, 1),
}

func TestDamageIsNamed(t *testing.T) {
	for want, data := range badFiles {
		if _, err := readAll(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives error %v, want %q", data, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, data := range badFiles {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		tensors, _ := parse("m", bytes.NewReader(data), int64(len(data)))
		for _, tensor := range tensors {
			if values, _ := tensor.Floats(); len(values) > len(data) {
				t.Fatalf("%d values from %d bytes", len(values), len(data))
			}
		}
	})
}
