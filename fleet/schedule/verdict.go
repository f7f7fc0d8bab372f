package schedule

import (
	"math"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

const (
	reasonNoise        = "it returns noise: its vectors have nothing in common with those of the probes"
	reasonProbes       = "it has stopped giving the space's vectors for the probes"
	reasonInconsistent = "it gave two different vectors for one input"
	reasonOutvoted     = "its vectors differ from those that other workers agree on"
)

// testimony is one worker's answer at a hearing. A vector is nil where it refused the input.
type testimony struct {
	id      string
	probes  []space.Vector
	vectors []space.Vector
}

type outcome int

const (
	undecided outcome = iota // nobody credible has spoken for or against the work, or its author is guilty
	upheldAlone
	upheld
	forfeited  // one against one, and the author is not there to answer
	deadlocked // as many for as against
)

type verdict struct {
	outcome outcome
	guilty  map[string]string
}

// decide weighs a hearing. Whoever contradicts the probes or itself is guilty; among the rest the majority counts.
func decide(d *dispute, pinned *space.Space, centre *centre, heard []testimony) verdict {
	v := verdict{guilty: map[string]string{}}
	original := vectorsOf(d.samples)
	var supporters, opponents []testimony
	authorHeard := false
	for _, t := range heard {
		switch {
		case space.Compare(pinned.Probes, t.probes) != nil:
			v.guilty[t.id] = reasonProbes
		case t.id == d.author && !agree(original, t.vectors), t.id == d.checker && !agree(d.checked, t.vectors):
			v.guilty[t.id] = reasonInconsistent
		case t.id == d.author:
			authorHeard = true
		case !slices.ContainsFunc(t.vectors, func(v space.Vector) bool { return v != nil }):
		case agree(original, t.vectors):
			supporters = append(supporters, t)
		case centre.isNoise(t.vectors, enoughToConvict):
			v.guilty[t.id] = reasonNoise
		default:
			opponents = append(opponents, t)
		}
	}
	convict := func(side []testimony) {
		for _, t := range side {
			v.guilty[t.id] = reasonOutvoted
		}
	}
	switch votesFor, against := 1+len(supporters), largestAccord(opponents); {
	case v.guilty[d.author] != "":
	case centre.isNoise(original, enoughToConvict) && (supporters == nil || opponents != nil):
		v.guilty[d.author] = reasonNoise
	case against > votesFor:
		convict(append(supporters, testimony{id: d.author}))
	case against == votesFor && supporters == nil && !authorHeard:
		v.outcome = forfeited
	case against == votesFor:
		v.outcome = deadlocked
	case supporters != nil:
		v.outcome = upheld
		convict(opponents)
	case authorHeard && d.checker == d.author:
		v.outcome = upheldAlone
	}
	return v
}

func largestAccord(side []testimony) (largest int) {
	for _, a := range side {
		count := 0
		for _, b := range side {
			if agree(a.vectors, b.vectors) {
				count++
			}
		}
		largest = max(largest, count)
	}
	return largest
}

// agree is milder than the rule for probes: among many inputs, honest engines round a rare one differently.
func agree(a, b []space.Vector) bool {
	const worstCosine = 0.95
	outliers := 0
	for i := range min(len(a), len(b)) {
		if a[i] == nil || b[i] == nil || near(a[i], b[i], space.MinCosine) {
			continue
		}
		if outliers++; outliers > 1+len(a)/8 || !near(a[i], b[i], worstCosine) {
			return false
		}
	}
	return true
}

func near(a, b space.Vector, cosine float64) bool {
	const lengthError = 0.1
	return space.Cosine(a, b) >= cosine && math.Abs(a.Length()-b.Length()) <= lengthError*a.Length()
}

// centre is the direction that a model's hidden states share, and noise lacks. It can expose a
// worker when there is no second one to ask.
type centre struct {
	direction space.Vector
	// typical is the probes' mean cosine with the sum of the other probes.
	typical float64
}

func centreOf(probes []space.Vector) *centre {
	c := &centre{direction: make(space.Vector, len(probes[0]))}
	units := make([]space.Vector, len(probes))
	for i, probe := range probes {
		units[i] = slices.Clone(probe)
		units[i].Normalize()
		for j, x := range units[i] {
			c.direction[j] += x
		}
	}
	for _, unit := range units {
		others := slices.Clone(c.direction)
		for j, x := range unit {
			others[j] -= x
		}
		c.typical += space.Cosine(unit, others) / float64(len(units))
	}
	return c
}

// A check's few samples can raise a suspicion of noise. A verdict needs more.
const (
	enoughToSuspect = 2
	enoughToConvict = 6
)

// The centre tells nothing below leastTypical. Above, leastShare of the typical cosine counts as none.
const leastTypical, leastShare = 0.5, 0.15

// isOdd reports whether one vector is unlike the probes, which makes it worth a check.
func (c *centre) isOdd(v space.Vector) bool {
	return c.typical >= leastTypical && space.Cosine(v, c.direction) < 2*leastShare*c.typical
}

// isNoise reports whether there are enough vectors, and they are unlike both the probes and each
// other. Real ones can be the first: inputs that end in a special token, under last pooling.
func (c *centre) isNoise(vectors []space.Vector, enough int) bool {
	vectors = slices.DeleteFunc(slices.Clone(vectors), func(v space.Vector) bool { return v == nil })
	if len(vectors) < enough || c.typical < leastTypical {
		return false
	}
	var toProbes float64
	for _, v := range vectors {
		toProbes += space.Cosine(v, c.direction) / float64(len(vectors))
	}
	return max(toProbes, centreOf(vectors).typical) < leastShare*c.typical
}
