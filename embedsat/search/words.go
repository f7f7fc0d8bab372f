package search

import (
	"iter"
	"slices"
	"sort"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A word is known by a hash of 36 bits, so no vocabulary has to be kept or shared between documents.
type word uint64

// words yields the words of a text in lower case and without accents. Chinese and Japanese have
// no spaces, so each of their characters counts as a word.
func words(text string) iter.Seq[word] {
	const fnvOffset, fnvPrime, mixer = 14695981039346656037, 1099511628211, 0x9e3779b97f4a7c15
	return func(yield func(word) bool) {
		hash := uint64(fnvOffset)
		for _, r := range norm.NFKD.String(text) + " " {
			if r >= 0x300 && r <= 0x36f { // These are the accents of Latin, Greek and Cyrillic.
				continue
			}
			inWord := unicode.IsLetter(r) || unicode.IsDigit(r) || r > unicode.MaxASCII && unicode.IsMark(r)
			alone := r >= 0x3040 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana)
			if (!inWord || alone) && hash != fnvOffset {
				if !yield(word(hash * mixer >> wordShift)) {
					return
				}
				hash = fnvOffset
			}
			if alone && !yield(word(uint64(r)*mixer>>wordShift)) {
				return
			} else if inWord && !alone {
				hash = (hash ^ uint64(unicode.ToLower(r))) * fnvPrime
			}
		}
	}
}

// A posting says how often a word occurs in a chunk. From its highest bits down it holds the word,
// the chunk's number and the count, so that sorted postings are grouped by word.
type posting uint64

const (
	wordShift  = 28
	chunkShift = 4
	maxCount   = 1<<chunkShift - 1
)

func (p posting) word() word { return word(p >> wordShift) }
func (p posting) chunk() int { return int(p & (1<<wordShift - 1) >> chunkShift) }
func (p posting) count() int { return int(p & maxCount) }

// wordIndex tells which of one document's chunks hold a word.
type wordIndex struct {
	postings []posting
	// lengths holds each chunk's number of words, and total their sum.
	lengths []int32
	total   int
}

func indexWords(chunks []chunk) wordIndex {
	index := wordIndex{lengths: make([]int32, len(chunks))}
	var all []posting
	for i, c := range chunks {
		// A chunk far below its heading is still about it.
		for w := range words(c.section + " " + c.text) {
			all = append(all, posting(w)<<wordShift|posting(i)<<chunkShift|1)
			index.lengths[i]++
		}
	}
	slices.Sort(all)
	merged := all[:0]
	for _, p := range all {
		if last := len(merged) - 1; last < 0 || merged[last]>>chunkShift != p>>chunkShift {
			merged = append(merged, p)
		} else if merged[last].count() < maxCount {
			merged[last]++
		}
	}
	index.postings, index.total = slices.Clone(merged), len(all)
	return index
}

// seek returns the first position at or after from whose word is w or a later one.
func (x *wordIndex) seek(from int, w word) int {
	// A folder of many small files has many short lists, in which a scan is quicker than a binary search.
	const shortList = 256
	if len(x.postings)-from > shortList {
		return from + sort.Search(len(x.postings)-from, func(i int) bool { return x.postings[from+i].word() >= w })
	}
	for from < len(x.postings) && x.postings[from].word() < w {
		from++
	}
	return from
}
