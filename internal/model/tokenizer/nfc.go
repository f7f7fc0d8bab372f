package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// NFC puts text in Unicode's composed form, as Qwen2's tokenizer does first.
func NFC(text string) string {
	normal := norm.NFC.String(text)
	if strings.Count(normal, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return normal
	}
	return composeLongRuns(text)
}

// composeLongRuns is NFC for text with more than 30 marks on one letter. There x/text inserts a
// joiner, to stay "stream-safe", and the model's own tokenizer does not.
func composeLongRuns(text string) string {
	type char struct {
		r     rune
		class uint8
	}
	var chars []char
	for _, r := range text {
		for _, part := range norm.NFD.String(string(r)) {
			chars = append(chars, char{part, norm.NFD.PropertiesString(string(part)).CCC()})
		}
	}
	for start, i := 0, 0; i <= len(chars); i++ {
		if i == len(chars) || chars[i].class == 0 {
			slices.SortStableFunc(chars[start:i], func(a, b char) int { return cmp.Compare(a.class, b.class) })
			start = i + 1
		}
	}
	var out []rune
	starter, lastClass := -1, uint8(0)
	for _, c := range chars {
		if starter >= 0 && (starter == len(out)-1 || lastClass < c.class) {
			pair := norm.NFC.String(string([]rune{out[starter], c.r}))
			if composed, size := utf8.DecodeRuneInString(pair); size == len(pair) {
				out[starter] = composed
				continue
			}
		}
		if c.class == 0 {
			starter = len(out)
		}
		out, lastClass = append(out, c.r), c.class
	}
	return string(out)
}
