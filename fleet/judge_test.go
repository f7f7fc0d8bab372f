package fleet

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// vectorsLike returns 16 vectors that depend only on a letter. Those of "n" are noise, and all others share a direction.
func vectorsLike(letter byte) (vectors []space.Vector) {
	random := rand.New(rand.NewPCG(uint64(letter), 0))
	for range allSamples {
		v := make(space.Vector, 512)
		for i := range v {
			v[i] = float32(random.NormFloat64())
			if letter != 'n' {
				v[i]++
			}
		}
		v.Normalize()
		vectors = append(vectors, v)
	}
	return vectors
}

func TestJudge(t *testing.T) {
	// Worker 0 is the author. Each letter is what a worker answers, and "-" is no answer.
	for _, c := range []struct {
		stored        byte
		answers, want string
	}{
		{'a', "a", ""},
		{'a', "-a", ""},
		{'a', "ba", "0 " + reasonInconsistent},
		{'a', "ab", "tied"},
		{'a', "-b", "tied"},
		{'a', "abc", "tied"},
		{'a', "aabb", "tied"},
		{'a', "aab", "2 " + reasonOutvoted},
		{'a', "abb", "0 " + reasonOutvoted},
		{'a', "-bb", "0 " + reasonOutvoted},
		{'n', "n", "0 " + reasonNoise},
		{'n', "na", "0 " + reasonNoise},
		{'a', "an", "1 " + reasonNoise},
		{'n', "nn", ""},
	} {
		answers := map[string][]space.Vector{}
		for i, letter := range []byte(c.answers) {
			if letter != '-' {
				answers[string(rune('0'+i))] = vectorsLike(letter)
			}
		}
		var got string
		if wrong, reason, tied := judge("0", vectorsLike(c.stored), answers, centreOf(vectorsLike('p'))); tied {
			got = "tied"
		} else if wrong != "" {
			got = wrong + " " + reason
		}
		if got != c.want {
			t.Errorf("%c against %s: got %q, want %q", c.stored, c.answers, got, c.want)
		}
	}
}

func TestARareRoundingIsNoDisagreement(t *testing.T) {
	stored, rounded := vectorsLike('a'), vectorsLike('a')
	for count, want := range []bool{true, true, false} {
		for i, x := range vectorsLike('n')[count] {
			rounded[count][i] += 0.2 * x
		}
		if agree(stored, rounded) != want {
			t.Errorf("with %d of 16 vectors at cosine 0.98, agreement is not %v", count+1, want)
		}
	}
}

// The reference inputs include other scripts, code, and long passages.
func TestRealVectorsAreNeverTakenForNoise(t *testing.T) {
	for _, references := range [][]modeltest.Reference{modeltest.SmolLM2Vectors(t), modeltest.TinyQwen2Vectors(t)} {
		for name, pick := range map[string]func(modeltest.Reference) space.Vector{
			"mean":  func(r modeltest.Reference) space.Vector { return r.Mean },
			"last":  func(r modeltest.Reference) space.Vector { return r.Last },
			"layer": func(r modeltest.Reference) space.Vector { return r.AtLayer },
		} {
			var vectors []space.Vector
			for _, reference := range references {
				vectors = append(vectors, pick(reference))
			}
			centre := centreOf(vectors[:len(space.Probes())])
			for i, v := range vectors {
				if centre.isNoise(slices.Repeat([]space.Vector{v}, 6)) || centre.isNoise(vectors[i:min(i+6, len(vectors))]) {
					t.Errorf("%s from %.40q", name, references[i].Text)
				}
			}
		}
	}
}
