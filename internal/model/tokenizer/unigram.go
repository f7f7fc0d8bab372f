package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// wordMark stands for the space before a word in SentencePiece's vocabularies.
const wordMark = "▁"

// unigram cuts each word into the tokens whose scores have the highest sum.
type unigram struct {
	vocabulary
	scores       []float64
	unknown      int32
	unknownScore float64
	// dropsSpace makes any run of white space one word boundary. Otherwise each space starts a word.
	dropsSpace bool
}

func newUnigram(d *Subwords, dropsSpace bool) *unigram {
	const unknownPenalty = 10
	return &unigram{d.vocabulary, d.Scores, d.Unknown, slices.Min(d.Scores) - unknownPenalty, dropsSpace}
}

// bestCut is the last token of the best way to cut a word up to one of its bytes.
type bestCut struct {
	score    float64
	id, size int32
}

func (u *unigram) appendWords(dst []int32, text string) []int32 {
	var word []byte
	var cuts []bestCut
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return u.dropsSpace && unicode.IsSpace(r) }) {
		for letters := range strings.SplitSeq(strings.TrimPrefix(strings.ReplaceAll(part, " ", wordMark), wordMark), wordMark) {
			word = append(append(word[:0], wordMark...), letters...)
			cuts = append(cuts[:0], make([]bestCut, len(word)+1)...)
			dst = u.appendWord(dst, word, cuts)
		}
	}
	return dst
}

func (u *unigram) appendWord(dst []int32, word []byte, cuts []bestCut) []int32 {
	offer := func(start, end int, id int32, score float64) {
		score += cuts[start].score
		if cuts[end].size == 0 || score > cuts[end].score {
			cuts[end] = bestCut{score, id, int32(end - start)}
		}
	}
	for start := 0; start < len(word); {
		_, first := utf8.DecodeRune(word[start:])
		for end := start + first; end <= min(len(word), start+max(first, u.longest)); end++ {
			if end > start+first && end < len(word) && !utf8.RuneStart(word[end]) {
				continue
			}
			if id := u.find(word[start:end]); id >= 0 {
				offer(start, end, id, u.scores[id])
			} else if end == start+first {
				offer(start, end, u.unknown, u.unknownScore)
			}
		}
		start += first
	}
	first := len(dst)
	for end := len(word); end > 0; end -= int(cuts[end].size) {
		if id := cuts[end].id; id != u.unknown || len(dst) == first || dst[len(dst)-1] != id { // Unknown neighbours are one token.
			dst = append(dst, id)
		}
	}
	slices.Reverse(dst[first:])
	return dst
}
