package search

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	// Short paragraphs are joined until a chunk has minChunkBytes, so that it can be understood alone.
	minChunkBytes = 250
	// A Navigator pastes three chunks into a prompt, which must fit a small model's context.
	maxChunkBytes = 1500
	// Each part of a chunk gets a vector of its own. A part fits the default model's window of 128 tokens.
	maxPartBytes = 400
	// A longer line that starts with # is not taken for a heading.
	maxHeadingBytes = 200
	maxLabelBytes   = 120
)

var (
	// Closing marks follow a space, so "C#" keeps its own.
	headingLine = regexp.MustCompile(`^#{1,6}[ \t]+(?:[ \t#]*|(.*?)(?:[ \t]+#+)?)$`)
	// A rule, or the underline of a heading, ends a paragraph as an empty line does.
	ruleLine = regexp.MustCompile(`^(-{3,}|={3,}|\*{3,})$`)
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\f", " ", "\u00a0", " ", "\ufeff", "")
)

// chunk is a passage that a search can return.
type chunk struct {
	text string
	// section is the heading that the chunk stands under, if any.
	section string
	// line is where the chunk starts, counting from 1.
	line int
}

// tidy gives one spelling to text that reads the same.
func tidy(text string) string {
	lines := strings.Split(lineEnds.Replace(text), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " \t")
	}
	return norm.NFC.String(strings.Join(lines, "\n"))
}

// paragraph is the bytes start to end of a text.
type paragraph struct {
	start, end int
	heading    string // not empty if the paragraph is a heading
	// afterBreak is true below a line of ---, which a Navigator puts between passages of different sources.
	afterBreak bool
}

func paragraphs(text string) []paragraph {
	var found []paragraph
	offset, open, fenced, afterBreak := 0, false, false, false
	for line := range strings.Lines(text) {
		start, bare := offset, strings.TrimSpace(line)
		offset += len(line)
		if strings.HasPrefix(bare, "```") || strings.HasPrefix(bare, "~~~") {
			fenced = !fenced
		}
		heading := ""
		if !fenced && strings.HasPrefix(line, "#") && len(bare) <= maxHeadingBytes {
			if match := headingLine.FindStringSubmatch(bare); match != nil {
				heading = match[1]
			}
		}
		switch {
		case bare == "" || ruleLine.MatchString(bare):
			open, afterBreak = false, afterBreak || bare == "---" && !fenced
		case open && heading == "":
			found[len(found)-1].end = offset
		default:
			found, open = append(found, paragraph{start, offset, heading, afterBreak}), heading == ""
			afterBreak = false
		}
	}
	return found
}

// cutChunks cuts a tidy text. A heading starts a chunk, and stays with the text below it.
func cutChunks(text string) []chunk {
	var chunks []chunk
	all, section := paragraphs(text), ""
	line, counted := 1, 0
	for len(all) > 0 {
		start, count := all[0].start, 0
		for ; count < len(all); count++ {
			next := all[count]
			if count > 0 && all[count-1].heading == "" && endsChunk(text[start:all[count-1].end], next) {
				break
			}
			if next.heading != "" {
				section = next.heading
			}
		}
		for _, piece := range split(text[start:all[count-1].end], maxChunkBytes) {
			start += strings.Index(text[start:], piece)
			line, counted = line+strings.Count(text[counted:start], "\n"), start
			chunks = append(chunks, chunk{piece, section, line})
			start += len(piece)
		}
		all = all[count:]
	}
	return chunks
}

// endsChunk lets one short line, such as a title or the name of a source, stay with the heading below it.
func endsChunk(soFar string, next paragraph) bool {
	isLabel := len(soFar) <= maxLabelBytes && strings.Count(soFar, "\n") == 1
	return len(soFar) >= minChunkBytes || (next.heading != "" || next.afterBreak) && !isLabel
}

// split cuts text into pieces of at most limit bytes and of about equal size, at the best boundaries near those sizes.
func split(text string, limit int) []string {
	var pieces []string
	for text = strings.TrimSpace(text); len(text) > limit; {
		even := len(text) / ((len(text) + limit - 1) / limit)
		at := bestBoundary(text, even/2, even, limit)
		pieces, text = append(pieces, strings.TrimSpace(text[:at])), strings.TrimSpace(text[at:])
	}
	if text == "" {
		return pieces
	}
	return append(pieces, text)
}

// bestBoundary returns the place between from and to that is the strongest boundary, and among equals the nearest to ideal.
func bestBoundary(text string, from, ideal, to int) int {
	best, bestStrength := to, -1
	for at := from; at <= to; at++ {
		if !utf8.RuneStart(text[at]) {
			continue
		}
		strength := boundaryStrength(text[:at], text[at:])
		if strength > bestStrength || strength == bestStrength && max(at-ideal, ideal-at) < max(best-ideal, ideal-best) {
			best, bestStrength = at, strength
		}
	}
	return best
}

// The places where a text can be cut, from the worst to the best.
const (
	insideWord = iota
	betweenWords
	betweenClauses
	betweenLines
	betweenSentences
	betweenParagraphs
)

func boundaryStrength(before, after string) int {
	last, _ := utf8.DecodeLastRuneInString(before)
	switch {
	case last == '。' || last == '！' || last == '？':
		return betweenSentences
	case after[0] != ' ' && after[0] != '\n' && after[0] != '\t':
		return insideWord
	case strings.HasPrefix(after, "\n\n"):
		return betweenParagraphs
	case endsSentence(before, after):
		return betweenSentences
	case after[0] == '\n':
		return betweenLines
	case last == ',' || last == ';' || last == ':':
		return betweenClauses
	}
	return betweenWords
}

// endsSentence takes a full stop before a small letter, or after an initial or a title such as Dr, for that of an abbreviation.
func endsSentence(before, after string) bool {
	before = strings.TrimRight(before[max(0, len(before)-16):], `"')]”’»`)
	last, size := utf8.DecodeLastRuneInString(before)
	if !strings.ContainsRune(".!?…।؟", last) {
		return false
	}
	word := before[strings.LastIndexAny(before[:len(before)-size], " .\n")+1 : len(before)-size]
	next, _ := utf8.DecodeRuneInString(after[1:])
	return !unicode.IsLower(next) && (word == "" || len(word) > 2 || !unicode.IsUpper(rune(word[0])))
}
