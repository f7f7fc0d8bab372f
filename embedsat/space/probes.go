package space

import (
	"errors"
	"fmt"
	"math"
)

// The agreement rule. Float and 8-bit engines of one model pass it; 4-bit ones do not.
const (
	MinMeanCosine  = 0.997
	MinCosine      = 0.99
	MaxLengthError = 0.03
)

// Probes returns the fixed inputs of a space: 16 words and a sentence. Most of the words take
// several tokens, because on a single token every pooling gives the same vector.
// Recorded spaces hold their vectors, so changing the list needs a new format version for those.
func Probes() []string {
	return []string{
		"water", "Lisbon", "harpsichord", "running", "quietly", "baker's", "photosynthesis", "cat",
		"unforgivable", "thimbles", "Newton", "glacier", "jealousy", "scaffolded", "naïve", "zigzagging",
		"The 3 ferries left the harbour at dawn, although nobody had checked the weather.",
	}
}

// Compare applies the agreement rule to two sources' vectors for the same inputs.
func Compare[V ~[]float32](want, got []V) error {
	if len(want) != len(got) || len(want) == 0 {
		return fmt.Errorf("cannot compare %d vectors with %d", len(got), len(want))
	}
	var sum, wantLength, gotLength float64
	worst := 1.0
	for i := range want {
		a, b := Vector(want[i]), Vector(got[i])
		if err := errors.Join(a.Check(len(a)), b.Check(len(a))); err != nil {
			return err
		}
		cosine := Cosine(a, b)
		sum += cosine
		worst = min(worst, cosine)
		wantLength += a.Length()
		gotLength += b.Length()
	}
	if mean := sum / float64(len(want)); mean < MinMeanCosine || worst < MinCosine {
		return fmt.Errorf("cosine %.4f on average and %.4f at worst, where one space has at least %v and %v",
			mean, worst, MinMeanCosine, MinCosine)
	}
	if math.Abs(gotLength-wantLength) > MaxLengthError*max(gotLength, wantLength) {
		return fmt.Errorf("vectors are %.3g times as long, where one space keeps within %v%%",
			gotLength/wantLength, 100*MaxLengthError)
	}
	return nil
}
