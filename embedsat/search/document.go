package search

import (
	"crypto/sha256"
	"strings"
)

// partKey stands for the text of a part.
type partKey [16]byte

// document is one text, made ready for search. It does not change once it has its vectors.
type document struct {
	source string
	chunks []chunk
	words  wordIndex
	// The parts of chunk i are those from partEnds[i-1] up to partEnds[i].
	partEnds []int32
	keys     []partKey
	// vectors holds a packed vector for each part.
	vectors []byte
}

// newDocument also returns the text of each part, which is still to be embedded.
func newDocument(source string, chunks []chunk) (*document, []string) {
	d := &document{source: source, chunks: chunks, words: indexWords(chunks), partEnds: make([]int32, len(chunks))}
	var parts []string
	for i, c := range chunks {
		parts = append(parts, split(c.text, maxPartBytes)...)
		d.partEnds[i] = int32(len(parts))
	}
	d.keys = make([]partKey, len(parts))
	for i, part := range parts {
		parts[i] = strings.Join(strings.Fields(part), " ") // How lines are wrapped does not change their meaning.
		sum := sha256.Sum256([]byte(parts[i]))
		d.keys[i] = partKey(sum[:])
	}
	return d, parts
}
