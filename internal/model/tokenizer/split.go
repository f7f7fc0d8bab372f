package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The pipelines are regular expressions with look-ahead, which Go's regexp lacks and a backtracking
// engine runs slowly. They are written out here, and a test holds them to the expressions.

type class uint8

const (
	end class = iota
	letter
	number
	space
	other
)

// classify returns the class and size of the first character. A stray byte is "other".
func classify(text string) (class, int) {
	if text == "" {
		return end, 0
	}
	if text[0]|0x20-'a' < 26 {
		return letter, 1
	}
	switch r, size := utf8.DecodeRuneInString(text); {
	case unicode.IsSpace(r):
		return space, size
	case unicode.IsLetter(r):
		return letter, size
	case unicode.IsNumber(r):
		return number, size
	default:
		return other, size
	}
}

// skip returns where the run of class c that starts at i ends.
func skip(text string, i int, c class) int {
	for {
		got, size := classify(text[i:])
		if got != c {
			return i
		}
		i += size
	}
}

// wordLength returns the size of the first word of a text that is not empty.
func (p Pipeline) wordLength(text string) int {
	if n := contraction(text, p == qwen2Pipeline); n > 0 {
		return n
	}
	first, size := classify(text)
	if first == letter {
		return skip(text, size, letter)
	}
	if first == number && p != gpt2Pipeline {
		return size
	}
	second, _ := classify(text[size:])
	if p == qwen2Pipeline {
		return qwen2WordLength(text, first, second, size)
	}
	switch {
	case first != space:
		return skip(text, size, first)
	case text[0] == ' ' && (second == letter || second == other || second == number && p == gpt2Pipeline):
		return skip(text, size, second)
	}
	n := skip(text, size, space)
	if after, _ := classify(text[n:]); after == number && p == smolLMPipeline {
		return n // digits were cut out first, so the text seems to end here
	}
	return spareLastSpace(text, n)
}

func qwen2WordLength(text string, first, second class, size int) int {
	switch {
	case second == letter && text[0] != '\r' && text[0] != '\n':
		return skip(text, size, letter)
	case first == other || text[0] == ' ' && second == other:
		return len(text) - len(strings.TrimLeft(text[skip(text, size, other):], "\r\n"))
	}
	n := skip(text, size, space)
	if lineEnd := strings.LastIndexAny(text[:n], "\r\n"); lineEnd >= 0 {
		return lineEnd + 1
	}
	return spareLastSpace(text, n)
}

// spareLastSpace is \s+(?!\S)|\s+ on n bytes of space: it leaves one for the word that follows.
func spareLastSpace(text string, n int) int {
	if _, last := utf8.DecodeLastRuneInString(text[:n]); n < len(text) && last < n {
		return n - last
	}
	return n
}

func contraction(text string, anyCase bool) int {
	if text[0] != '\'' {
		return 0
	}
	for _, c := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		if strings.HasPrefix(text, c) || anyCase && len(text) >= len(c) && strings.EqualFold(text[:len(c)], c) {
			return len(c)
		}
	}
	if longS := "'\u017f"; anyCase && strings.HasPrefix(text, longS) {
		return len(longS)
	}
	return 0
}
