package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// inCategory follows the tokenizers library, whose categories are those of Unicode 8.
func inCategory(r rune, categories ...*unicode.RangeTable) bool {
	switch r { // These have changed their category since, so another character stands in for each.
	case 0x166d, 0x111c9:
		r = '.'
	case 0x1734:
		r = '\u0301'
	case 0x1885, 0x1886, 0xa9bd:
		r = 'a'
	}
	return unicode.In(r, categories...) && unicode.Is(rangetable.Assigned("8.0.0"), r)
}

// bertNormalizer is the settings of BERT's normalizer.
type bertNormalizer struct {
	Clean        bool  `json:"clean_text"`
	SpaceChinese bool  `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"` // as Lowercase, unless it is given
	Lowercase    bool  `json:"lowercase"`
}

func (n bertNormalizer) normalize(text string) string {
	var cleaned strings.Builder
	cleaned.Grow(len(text))
	for _, r := range text {
		switch {
		case r >= ' ' && r <= '~':
			cleaned.WriteByte(byte(r))
		case n.Clean && isControl(r):
		case n.Clean && unicode.IsSpace(r):
			cleaned.WriteByte(' ')
		case n.SpaceChinese && isChinese(r):
			cleaned.WriteString(" " + string(r) + " ")
		default:
			cleaned.WriteRune(r)
		}
	}
	text = cleaned.String()
	if isSet(n.StripAccents, n.Lowercase) {
		text = strings.Map(dropAccent, norm.NFD.String(text))
	}
	if n.Lowercase {
		text = strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) // The one letter that becomes two.
	}
	return text
}

func isControl(r rune) bool {
	return r == utf8.RuneError || r != '\t' && r != '\n' && r != '\r' && inCategory(r, unicode.Cc, unicode.Cf, unicode.Co)
}

func isChinese(r rune) bool {
	for _, block := range [...][2]rune{
		{0x3400, 0x4dbf}, {0x4e00, 0x9fff}, {0xf900, 0xfaff}, {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
	} {
		if r <= block[1] {
			return r >= block[0]
		}
	}
	return false
}

func dropAccent(r rune) rune {
	if r >= utf8.RuneSelf && inCategory(r, unicode.Mn) {
		return -1
	}
	return r
}

func isPunctuation(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	return inCategory(r, unicode.P)
}

// wordPiece cuts text into words at spaces and punctuation, and each word into the longest
// tokens that fit, from the left.
type wordPiece struct {
	vocabulary
	unknown     int32
	prefix      string
	longestWord int
}

func (w wordPiece) appendWords(dst []int32, text string) []int32 {
	start, key := 0, make([]byte, 0, 64)
	for i, r := range text {
		space := unicode.IsSpace(r)
		if !space && !isPunctuation(r) {
			continue
		}
		dst, start = w.appendWord(dst, text[start:i], key), i+utf8.RuneLen(r)
		if !space {
			dst = w.appendWord(dst, text[i:start], key)
		}
	}
	return w.appendWord(dst, text[start:], key)
}

// appendWord gives a word that is too long, or of which a part has no token, as one unknown token.
func (w *wordPiece) appendWord(dst []int32, word string, key []byte) []int32 {
	if utf8.RuneCountInString(word) > w.longestWord {
		return append(dst, w.unknown)
	}
	for first, prefix := len(dst), ""; word != ""; prefix = w.prefix {
		key = append(append(key[:0], prefix...), word[:min(len(word), w.longest)]...)
		id := w.find(key)
		for id < 0 && len(key) > len(prefix)+1 {
			key = key[:len(key)-1]
			id = w.find(key)
		}
		if id < 0 || len(key) == len(prefix) {
			return append(dst[:first], w.unknown)
		}
		dst, word = append(dst, id), word[len(key)-len(prefix):]
	}
	return dst
}
