package embedding

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// PoolingOfGGUF returns how an embedding model in a GGUF file pools: "mean", "cls" or "last".
// It returns "" for a language model.
func PoolingOfGGUF(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	r := ggufReader{in: bufio.NewReader(file)}
	r.skip(16) // The magic number, the version and the count of tensors come first.
	pooling := ""
	for keys := r.number(8); keys > 0 && r.err == nil; keys-- {
		key := r.key()
		value := r.value(r.number(4))
		switch {
		case strings.HasSuffix(key, ".pooling_type") && value > 3:
			return "", errors.New("this GGUF is a reranker, and only the built-in engine reranks: give its safetensors folder or repo")
		case strings.HasSuffix(key, ".pooling_type") && value > 0:
			return []string{1: "mean", "cls", "last"}[value], nil
		case strings.HasSuffix(key, ".attention.causal") && value == 0:
			pooling = "mean" // This is the usual pooling of an encoder that names none.
		}
	}
	if r.err != nil {
		return "", fmt.Errorf("the GGUF file is damaged or incomplete, so get it again: %w", r.err)
	}
	return pooling, nil
}

// ggufReader reads a GGUF file's metadata. After the first error it reads only zeros.
type ggufReader struct {
	in  *bufio.Reader
	err error
}

func (r *ggufReader) read(size int) []byte {
	raw := make([]byte, size, max(size, 8))
	if r.err == nil {
		_, r.err = io.ReadFull(r.in, raw)
	}
	return raw
}

func (r *ggufReader) number(size int) uint64 { return binary.LittleEndian.Uint64(r.read(size)[:8]) }

func (r *ggufReader) skip(size uint64) {
	if r.err == nil {
		_, r.err = r.in.Discard(int(size))
	}
}

// key reads a key, which the format limits to 65,535 bytes.
func (r *ggufReader) key() string { return string(r.read(int(min(r.number(8), 1<<16)))) }

// value returns a whole number or a switch, and passes over any other value.
func (r *ggufReader) value(kind uint64) uint64 {
	const text, list = 8, 9
	sizes := []int{0: 1, 1, 2, 2, 4, 4, 4, 1, 10: 8, 8, 8}
	switch {
	case kind >= uint64(len(sizes)):
		r.err = errors.New("it holds a value of an unknown type")
	case kind == text:
		r.skip(r.number(8))
	case kind == list:
		element := r.number(4)
		if element == list {
			r.err = errors.New("it holds a list of lists")
		}
		for count := r.number(8); count > 0 && r.err == nil; count-- {
			r.value(element)
		}
	default:
		return r.number(sizes[kind])
	}
	return 0
}
