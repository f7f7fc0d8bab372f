package chat

import (
	"hash/maphash"
	"strings"
	"unicode"
)

// A loop must run far longer to be ended than to be kept out of the cache, because a user may have asked for repetition.
const (
	minLoopPieces  = 256
	minLoopRepeats = 4
	maxLoopPeriod  = 512
	// A list whose items differ only in their numbers is a loop if it is this long and each item has this many words.
	minNumberedPieces = 384
	minNumberedWords  = 6
	loopCheckInterval = 32
)

// loopDetector watches the pieces of a stream, which are about a token each.
type loopDetector struct {
	seed maphash.Seed
	// words are the pieces that have a letter.
	pieces, words []uint64
}

// add takes the next piece and reports whether the stream has become a loop.
func (d *loopDetector) add(piece string) bool {
	if piece == "" {
		return false
	}
	hash := maphash.String(d.seed, piece)
	d.pieces = append(d.pieces, hash)
	if strings.ContainsFunc(piece, unicode.IsLetter) {
		d.words = append(d.words, hash)
	}
	return len(d.pieces)%loopCheckInterval == 0 &&
		(endingPeriod(d.pieces, minLoopPieces) > 0 || endingPeriod(d.words, minNumberedPieces) >= minNumberedWords)
}

// endingPeriod is the length of the shortest passage whose repeats make up the end of the pieces, or 0 if there is none.
func endingPeriod(pieces []uint64, minLength int) int {
	for period := 1; period <= maxLoopPeriod; period++ {
		start := len(pieces) - max(minLength, minLoopRepeats*period)
		if start < 0 {
			return 0
		}
		at := len(pieces) - 1
		for at-period >= start && pieces[at] == pieces[at-period] {
			at--
		}
		if at-period < start {
			return period
		}
	}
	return 0
}
