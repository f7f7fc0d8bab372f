package gguf

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"os"
)

// llama.cpp runs a damaged file without a word, so ours carry a checksum as their first value:
// the CRC-32C of the whole file, with zeros in its own place.
const (
	checksumKey = "fhsnode.checksum"
	checksumAt  = 24 + 8 + len(checksumKey) + 4 // after the file's header, the key and the value's type
)

// ErrDamaged is the error of Verify for a file that has changed since Write made it.
var ErrDamaged = errors.New("the file does not match its checksum")

// Verify reads the whole of a file that Write made.
func Verify(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	start := make([]byte, checksumAt+4)
	if _, err := io.ReadFull(f, start); err != nil {
		return errors.Join(ErrDamaged, err)
	}
	want := le.Uint32(start[checksumAt:])
	clear(start[checksumAt:])
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.Copy(sum, io.MultiReader(bytes.NewReader(start), f)); err != nil {
		return err
	}
	if sum.Sum32() != want {
		return ErrDamaged
	}
	return nil
}
