package output

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// The origins file beside an output holds originsMagic, an entry for each row, and the CRC of all that.
// An entry is the digest of the key, the digest of the input, and the CRCs of the row's bytes and of its vector.
const (
	originsMagic = "fhsnode embedding origins 1\n"
	originBytes  = 24
)

// Digest stands for a key or an input. Zero means that it is not known.
type Digest uint64

// DigestOf returns the digest of an item's text or tokens.
func DigestOf(item wire.Item) Digest {
	if len(item.Tokens) > 0 {
		return digest(fmt.Sprint("\xff", item.Tokens)) // No text starts with that byte.
	}
	return digest(item.Text)
}

func digest(text string) Digest {
	sum := sha256.Sum256([]byte(text))
	return Digest(binary.LittleEndian.Uint64(sum[:]))
}

// origin is what is recorded of one row.
type origin struct {
	input             Digest
	rowSum, vectorSum uint32
	// damaged says that the row no longer holds the vector that was written.
	damaged bool
}

func (o origin) appendEntry(dst []byte, key string) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(digest(key)))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(o.input))
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(dst, o.rowSum), o.vectorSum)
}

// Input returns the digest of the input that a row's vector was made from, or zero if that is not recorded.
func (f *File) Input(row int) Digest { return f.origins[row].input }

// Damaged reports whether a row holds another vector than the one that was written.
func (f *File) Damaged(row int) bool { return f.origins[row].damaged }

func originsPath(path string) string { return path + ".origins" }

func readOriginsFile(path string) (map[Digest]origin, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	end := len(content) - crc32.Size
	if end < len(originsMagic) || !bytes.HasPrefix(content, []byte(originsMagic)) || (end-len(originsMagic))%originBytes != 0 ||
		crc32.ChecksumIEEE(content[:end]) != binary.LittleEndian.Uint32(content[end:]) {
		return nil, fmt.Errorf("%s is damaged, or of a later version of fhsnode: delete it to take the output's vectors as they are", path)
	}
	origins := make(map[Digest]origin, end/originBytes)
	for entry := range slices.Chunk(content[len(originsMagic):end], originBytes) {
		origins[Digest(binary.LittleEndian.Uint64(entry))] = origin{
			input:  Digest(binary.LittleEndian.Uint64(entry[8:])),
			rowSum: binary.LittleEndian.Uint32(entry[16:]), vectorSum: binary.LittleEndian.Uint32(entry[20:]),
		}
	}
	return origins, nil
}

// readOrigins compares every row with its record. If most differ, another file has left the record behind.
func (f *File) readOrigins() error {
	f.origins = make([]origin, len(f.keys))
	recorded, err := readOriginsFile(originsPath(f.path))
	if recorded == nil {
		return err
	}
	var raw []byte
	known, damaged := 0, 0
	for row, key := range f.keys {
		o, found := recorded[digest(key)]
		if !found {
			continue
		}
		raw, err = f.appendRow(raw[:0], row)
		if err != nil {
			return err
		}
		if crc32.ChecksumIEEE(raw) != o.rowSum {
			// Another program may have spelt the same numbers in another way.
			v, err := f.format.decode(raw)
			o.damaged = err != nil || markOf(v) != o.vectorSum
		}
		if o.damaged {
			damaged++
		}
		f.origins[row] = o
		known++
	}
	if 2*damaged > known {
		clear(f.origins)
	}
	return nil
}
