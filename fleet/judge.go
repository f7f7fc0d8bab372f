package fleet

import (
	"maps"
	"math"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

const (
	reasonNoise        = "it returns noise: its vectors have nothing in common with those of the probes"
	reasonInconsistent = "it gave two different vectors for one input"
	reasonOutvoted     = "its vectors differ from those that other workers agree on"
)

// judge compares an author's stored vectors with the workers' answers for the same inputs. It returns a
// worker that is wrong, with the reason: an author that contradicts itself, one whose vectors are noise
// that nobody else gives, or else one of the minority. With no one majority, the vote is tied.
func judge(author string, stored []space.Vector, answers map[string][]space.Vector, centre *centre) (wrong, reason string, tied bool) {
	if !agree(stored, answers[author]) {
		return author, reasonInconsistent, false
	}
	votes, support, best := maps.Clone(answers), map[string]int{}, author
	votes[author] = stored
	for id, vectors := range votes {
		for _, other := range votes {
			if agree(vectors, other) {
				support[id]++
			}
		}
		if support[id] == 1 && centre.isNoise(vectors) {
			return id, reasonNoise, false
		} else if support[id] > support[best] {
			best = id
		}
	}
	for id, vectors := range votes {
		if !agree(vectors, votes[best]) {
			if support[id] == support[best] {
				return "", "", true
			}
			wrong = id
		}
	}
	return wrong, reasonOutvoted, false
}

// agree compares the vectors that both lists have. It is milder than the rule for probes,
// because among many inputs, honest engines round a rare one differently.
func agree(a, b []space.Vector) bool {
	const worstCosine = 0.95
	outliers, count := 0, min(len(a), len(b))
	for i := range count {
		if a[i] == nil || b[i] == nil || near(a[i], b[i], space.MinCosine) {
			continue
		}
		outliers++
		if outliers > (count+4)/8 || !near(a[i], b[i], worstCosine) {
			return false
		}
	}
	return true
}

func near(a, b space.Vector, cosine float64) bool {
	const lengthError = 0.1
	return space.Cosine(a, b) >= cosine && math.Abs(a.Length()-b.Length()) <= lengthError*a.Length()
}

// centre is the direction that a model's vectors share, and noise lacks. It can expose a worker
// when there is no second one to ask.
type centre struct {
	direction space.Vector
	// typical is the vectors' mean cosine with the sum of the others.
	typical float64
}

func centreOf(vectors []space.Vector) *centre {
	c := &centre{direction: sumOfDirections(vectors)}
	for i, v := range vectors {
		c.typical += space.Cosine(v, sumOfDirections(slices.Concat(vectors[:i], vectors[i+1:]))) / float64(len(vectors))
	}
	return c
}

func sumOfDirections(vectors []space.Vector) space.Vector {
	sum := make(space.Vector, len(vectors[0]))
	for _, v := range vectors {
		length := float32(v.Length())
		for i := range min(len(v), len(sum)) {
			sum[i] += v[i] / length
		}
	}
	return sum
}

const (
	// The centre tells nothing below leastTypical. Above, leastShare of the typical cosine counts as none.
	leastTypical, leastShare = 0.5, 0.15
	// Fewer vectors than leastNoise are never taken for noise.
	leastNoise = 6
)

// isOdd reports whether one vector is unlike the probes, which makes it worth a check.
func (c *centre) isOdd(v space.Vector) bool {
	return c.typical >= leastTypical && space.Cosine(v, c.direction) < 2*leastShare*c.typical
}

// isNoise reports whether vectors are unlike both the probes and each other. Real ones can be
// unlike the probes: inputs that end in a special token, under last pooling.
func (c *centre) isNoise(vectors []space.Vector) bool {
	vectors = slices.DeleteFunc(slices.Clone(vectors), func(v space.Vector) bool { return v == nil })
	var toProbes float64
	for _, v := range vectors {
		toProbes += space.Cosine(v, c.direction) / float64(len(vectors))
	}
	none := leastShare * c.typical
	return len(vectors) >= leastNoise && c.typical >= leastTypical && toProbes < none && centreOf(vectors).typical < none
}
