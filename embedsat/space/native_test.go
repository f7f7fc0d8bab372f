package space

import (
	"slices"
	"strings"
	"testing"
)

func TestAnEmbeddingModelNeedsNoFlag(t *testing.T) {
	for _, pooling := range []Pooling{Mean, CLS, Unknown} {
		native := Settings{Dim: 2, Pooling: pooling, Native: true}
		if err := (Want{}).WithDefaults().Check(native); err != nil {
			t.Errorf("%s pooling: %v", pooling, err)
		}
		if (Want{Lead: new("\n")}).WithDefaults().Check(native) == nil {
			t.Errorf("%s pooling passes for a space with a lead", pooling)
		}
		native.Native = false
		if (Want{}).WithDefaults().Check(native) == nil {
			t.Errorf("%s pooling of hidden states with no lead passes for the default", pooling)
		}
	}
}

func TestVectorsMadeWithoutSpecialTokensAreAnotherSpace(t *testing.T) {
	right := Space{Settings{Dim: 2, Pooling: Mean, Native: true}, slices.Repeat([]Vector{{1, 0}}, len(Probes()))}
	for _, lead := range []string{"", DefaultLead} {
		wrong := Space{Settings{Dim: 2, Pooling: Mean, Lead: lead}, slices.Repeat([]Vector{{0.89, 0.46}}, len(Probes()))}
		if err := wrong.Match(right); err == nil || !strings.Contains(err.Error(), "embed again") {
			t.Errorf("lead %q: error %v", lead, err)
		}
	}
}
