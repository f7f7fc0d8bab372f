package backoff

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoubleUpToMaxAndStartAgainAfterReset(t *testing.T) {
	pauses := Backoff{Min: 2, Max: 9}
	got := []time.Duration{pauses.Next(), pauses.Next(), pauses.Next(), pauses.Next(), pauses.Next()}
	pauses.Reset()
	got = append(got, pauses.Next())
	if want := []time.Duration{2, 4, 8, 9, 9, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestJitterVariesAPauseWithinItsUpperHalf(t *testing.T) {
	pauses := Backoff{Min: time.Second, Max: time.Second, Jitter: true}
	var got []time.Duration
	for range 100 {
		got = append(got, pauses.Next())
	}
	if least, most := slices.Min(got), slices.Max(got); least < time.Second/2 || most > time.Second || least == most {
		t.Errorf("the pauses run from %v to %v", least, most)
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		start, pauses := time.Now(), Backoff{Min: time.Minute, Max: time.Hour}
		if first, second := pauses.Wait(ctx), pauses.Wait(ctx); !first || second || time.Since(start) != 90*time.Second {
			t.Errorf("the waits gave %v and %v after %v", first, second, time.Since(start))
		}
	})
}
