package search

import (
	"math"
	"slices"
)

// The usual constants of BM25.
const (
	saturation   = 1.2
	lengthWeight = 0.75
)

// A question's further words would cost time and change little.
const maxQuestionWords = 64

// question is a query with its vector.
type question struct {
	text   string
	vector questionVector
}

// rank returns the best chunks of the documents, at most limit and no text twice.
func rank(documents []*document, q question, limit int) []Passage {
	scores := wordScores(documents, q.text)
	size := headerBytes + 8*len(q.vector.lanes)
	best := make([]Passage, 0, limit+1)
	for _, d := range documents {
		part := 0
		for i, end := range d.partEnds {
			cosine := float32(-1)
			for ; part < int(end); part++ {
				cosine = max(cosine, q.vector.cosine(d.vectors[part*size:(part+1)*size]))
			}
			if score := float64(scores[i] + cosine); len(best) < limit || score > best[limit-1].Score {
				best = insert(best, d.passage(i, score))
				best = best[:min(len(best), limit)]
			}
		}
		scores = scores[len(d.chunks):]
	}
	for i := range best {
		best[i].Score = math.Round(best[i].Score*1e4) / 1e4
	}
	return best
}

// insert keeps the passages in order of score. Of two with one text it keeps the better, or else the earlier.
func insert(best []Passage, p Passage) []Passage {
	if twin := slices.IndexFunc(best, func(other Passage) bool { return other.Text == p.Text }); twin >= 0 {
		if best[twin].Score >= p.Score {
			return best
		}
		best = slices.Delete(best, twin, twin+1)
	}
	at := len(best)
	for at > 0 && best[at-1].Score < p.Score {
		at--
	}
	return slices.Insert(best, at, p)
}

func (d *document) passage(i int, score float64) Passage {
	c := d.chunks[i]
	return Passage{Text: c.text, Score: score, Source: d.source, Citation: Citation{DocumentTitle: d.source, Section: c.section, Line: c.line}}
}

// wordScores returns the BM25 score of each chunk of each document in turn, divided by the sum of
// the question's inverse document frequencies. A chunk with every word of the question gets about 1.
// A few chance words, as in a question in another language, get little, and leave the choice to the vectors.
func wordScores(documents []*document, text string) []float32 {
	var asked []word
	for w := range words(text) {
		if len(asked) < maxQuestionWords && !slices.Contains(asked, w) {
			asked = append(asked, w)
		}
	}
	slices.Sort(asked)
	// For each document and each word of the question in turn, matches holds where the word's postings start and end.
	matches := make([][2]int32, 0, len(documents)*len(asked))
	holders := make([]float64, len(asked))
	chunks, totalLength := 0, 0
	for _, d := range documents {
		end := 0
		for i, w := range asked {
			start := d.words.seek(end, w)
			end = d.words.seek(start, w+1)
			matches = append(matches, [2]int32{int32(start), int32(end)})
			holders[i] += float64(end - start)
		}
		chunks, totalLength = chunks+len(d.chunks), totalLength+d.words.total
	}
	rarity, sum := make([]float64, len(asked)), 0.0
	for i, count := range holders {
		rarity[i] = math.Log(1 + (float64(chunks)-count+0.5)/(count+0.5))
		sum += rarity[i]
	}
	scores := make([]float32, chunks)
	perWord := saturation * lengthWeight * float64(chunks) / float64(totalLength)
	rest := scores
	for _, d := range documents {
		for i, match := range matches[:len(asked)] {
			for _, p := range d.words.postings[match[0]:match[1]] {
				count, length := float64(p.count()), float64(d.words.lengths[p.chunk()])
				rest[p.chunk()] += float32(rarity[i] * count * (saturation + 1) / (sum * (count + saturation*(1-lengthWeight) + perWord*length)))
			}
		}
		matches, rest = matches[len(asked):], rest[len(d.chunks):]
	}
	return scores
}
