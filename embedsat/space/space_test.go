package space

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

// sample returns one fixed space, with each probe turned by about the given cosine.
func sample(t *testing.T, cosine float64) Space {
	t.Helper()
	base, noise := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
	probes := make([]Vector, len(Probes()))
	for i := range probes {
		probes[i] = make(Vector, 901)
		for j := range probes[i] {
			probes[i][j] = float32(cosine*base.NormFloat64() + math.Sqrt(1-cosine*cosine)*noise.NormFloat64())
		}
		probes[i].Normalize()
	}
	s, err := New(Settings{Model: "m", Dim: 901, Lead: DefaultLead, Pooling: Mean}, probes)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestMatch(t *testing.T) {
	scale := func(by float32) func(*Space) {
		return func(s *Space) {
			for _, v := range s.Probes {
				for i := range v {
					v[i] *= by
				}
			}
		}
	}
	for name, c := range map[string]struct {
		change func(*Space)
		reason string
	}{
		"same":            {func(*Space) {}, ""},
		"another name":    {func(s *Space) { s.Model = "m-q8" }, ""},
		"8-bit":           {func(s *Space) { *s = sample(t, 0.9989) }, ""},
		"2% longer":       {scale(1.02), ""},
		"station, agrees": {func(s *Space) { s.Pooling, s.Lead, s.Raw = Unknown, "", true }, ""},
		"4-bit":           {func(s *Space) { *s = sample(t, 0.9957) }, "on average"},
		"one probe off":   {func(s *Space) { s.Probes[16] = sample(t, 0.98).Probes[16] }, "at worst"},
		"4% longer":       {scale(1.04), "times as long"},
		"NaN":             {func(s *Space) { s.Probes[3][0] = float32(math.NaN()) }, "NaN"},
		"pooling":         {func(s *Space) { s.Pooling = Last }, "last pooling instead of mean"},
		"no lead":         {func(s *Space) { s.Lead = "" }, `no lead instead of lead "\n"`},
		"layer":           {func(s *Space) { s.Layer = 8 }, "layer 8 instead of the last layer"},
		"raw":             {func(s *Space) { s.Raw = true }, "raw length"},
		"dimension":       {func(s *Space) { s.Dim = 5 }, "5 dimensions instead of 901"},
	} {
		other := sample(t, 1)
		c.change(&other)
		err := sample(t, 1).Match(other)
		if (err == nil) != (c.reason == "") || err != nil && !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s: got %v, want %q", name, err, c.reason)
		}
	}
}

func TestLabelFollowsTheWeights(t *testing.T) {
	a, again, other := sample(t, 1).Label(), sample(t, 1).Label(), sample(t, 0.99).Label()
	if a != again || a == other {
		t.Errorf("labels %s, %s and %s: only the last should differ", a.ID, again.ID, other.ID)
	}
}

func TestSpaceSurvivesJSON(t *testing.T) {
	want := sample(t, 1)
	text, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got Space
	if err := json.Unmarshal(text, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the space changed on its way through JSON (error %v)", err)
	}
}

func TestBase64IsLittleEndianF32(t *testing.T) {
	if got := (Vector{1, -2}).Base64(); got != "AACAPwAAAMA=" {
		t.Errorf("got %s", got)
	}
}

func FuzzFromBase64(f *testing.F) {
	for _, seed := range []string{"", "AACAPwAAAMA=", "AAA=", "*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := FromBase64(text)
		if err != nil {
			return
		}
		if again, err := FromBase64(v.Base64()); err != nil || again.Base64() != v.Base64() {
			t.Errorf("%q does not survive a round trip: %v", text, err)
		}
	})
}
