package output

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

// npy is NumPy's format 1.0 for a float32 matrix, with the key of each row on a line of another file.
type npy struct{ keysPath string }

const npyMagic = "\x93NUMPY\x01\x00"

// readNpyHead returns where the matrix starts, and its shape.
func readNpyHead(r io.Reader) (start int64, rows, dim int, err error) {
	errForm := errors.New("it is not a .npy matrix of float32 in C order")
	prefix := make([]byte, len(npyMagic)+2)
	if _, err := io.ReadFull(r, prefix); err != nil || string(prefix[:len(npyMagic)]) != npyMagic {
		return 0, 0, 0, errForm
	}
	text := make([]byte, binary.LittleEndian.Uint16(prefix[len(npyMagic):]))
	_, err = io.ReadFull(r, text)
	shape := regexp.MustCompile(`^\{'descr':'<f4','fortran_order':False,'shape':\((\d{1,9}),(\d{1,5}),?\),?\}\n$`).
		FindStringSubmatch(strings.ReplaceAll(string(text), " ", ""))
	if err != nil || shape == nil {
		return 0, 0, 0, errForm
	}
	rows, _ = strconv.Atoi(shape[1])
	dim, _ = strconv.Atoi(shape[2])
	return int64(len(prefix) + len(text)), rows, dim, nil
}

func (n npy) scan(file *os.File, found func(string, span, int) error) error {
	start, rows, dim, err := readNpyHead(file)
	if err != nil {
		return err
	}
	rowBytes := int64(4 * dim)
	if size, err := file.Seek(0, io.SeekEnd); err != nil || size != start+int64(rows)*rowBytes {
		return errors.Join(err, fmt.Errorf("its %d bytes do not fit %d rows of %d values", size, rows, dim))
	}
	keys, err := os.Open(n.keysPath)
	if err != nil {
		return fmt.Errorf("its keys are missing: %w", err)
	}
	defer keys.Close()
	count := 0
	err = scanLines(keys, func(key []byte, _ int64) error {
		count++
		return found(string(key), span{start + int64(count-1)*rowBytes, int32(rowBytes)}, dim)
	})
	if err != nil || count != rows {
		return fmt.Errorf("%s: %w", n.keysPath, cmp.Or(err, fmt.Errorf("it has %d lines for %d rows", count, rows)))
	}
	return nil
}

func (npy) decode(row []byte) (space.Vector, error) { return space.FromBytes(row) }

func (npy) encode(dst []byte, _ string, v space.Vector) []byte { return v.AppendBytes(dst) }

func (npy) frame(rows, dim int) (head, separator, tail string) {
	// The matrix starts at byte 128, aligned as NumPy does it.
	const textBytes = 128 - len(npyMagic) - 2
	text := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }", rows, dim)
	prefix := binary.LittleEndian.AppendUint16([]byte(npyMagic), uint16(textBytes))
	return fmt.Sprintf("%s%-*s\n", prefix, textBytes-1, text), "", ""
}
