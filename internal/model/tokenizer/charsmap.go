package tokenizer

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

// charsmap is SentencePiece's normalizer: a double-array trie that leads from a few characters
// to their replacement.
type charsmap struct {
	trie         []uint32
	replacements string // each ends with a zero byte
}

// newCharsmap reads the size of the trie in bytes, the trie and the replacements.
func newCharsmap(data []byte) (*charsmap, error) {
	if len(data) < 8 || binary.LittleEndian.Uint32(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, errors.New("precompiled_charsmap is cut short")
	}
	size := binary.LittleEndian.Uint32(data)
	c := &charsmap{trie: make([]uint32, size/4), replacements: string(data[4+size:])}
	_, err := binary.Decode(data[4:], binary.LittleEndian, c.trie)
	return c, err
}

// replace returns the replacement of the shortest prefix of text that has one.
func (c *charsmap) replace(text string) (string, bool) {
	const isValue, hasValue, longOffset = 1 << 31, 1 << 8, 1 << 9
	unitAt := func(at uint32) uint32 {
		if at >= uint32(len(c.trie)) {
			return isValue
		}
		return c.trie[at]
	}
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & longOffset >> 6) }
	at := offset(c.trie[0])
	for i := 0; i < len(text) && text[i] != 0; i++ {
		at ^= uint32(text[i])
		unit := unitAt(at)
		if unit&(isValue|0xff) != uint32(text[i]) {
			break
		}
		at ^= offset(unit)
		if unit&hasValue != 0 {
			replacement, _, _ := strings.Cut(c.replacements[min(int(unitAt(at)&^isValue), len(c.replacements)):], "\x00")
			return replacement, true
		}
	}
	return "", false
}

// normalize follows the tokenizers library, which differs from SentencePiece itself: it replaces
// a short grapheme as a whole, and a longer one character by character.
func (c *charsmap) normalize(text string) string {
	const shortGrapheme = 5 // bytes
	var normal strings.Builder
	normal.Grow(len(text))
	for text = strings.ToValidUTF8(text, "\ufffd"); text != ""; {
		grapheme := text[:1]
		if len(text) > 1 && (text[0] == '\r' || text[0]|text[1] >= utf8.RuneSelf) {
			grapheme, _, _, _ = uniseg.FirstGraphemeClusterInString(text, -1)
		}
		text = text[len(grapheme):]
		if len(grapheme) <= shortGrapheme {
			if replacement, ok := c.replace(grapheme); ok {
				normal.WriteString(replacement)
				continue
			}
		}
		for i, r := range grapheme {
			if replacement, ok := c.replace(grapheme[i:][:utf8.RuneLen(r)]); ok {
				normal.WriteString(replacement)
			} else {
				normal.WriteRune(r)
			}
		}
	}
	return normal.String()
}
