package hub

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestARateLimitIsWaitedOut(t *testing.T) {
	var requests atomic.Int64
	c := newClient(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > maxAttempts {
			whole(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	var said strings.Builder
	c.Progress.Out = &said
	if err := fetch(t.Context(), c); err != nil || strings.Count(said.String(), "Waiting 1s") != maxAttempts {
		t.Errorf("%v, after %q", err, said.String())
	}
}

func TestAWaitOfHoursIsAnErrorThatNamesIt(t *testing.T) {
	c := newClient(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7200")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	if err := fetch(t.Context(), c); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "2h") {
		t.Errorf("got %v", err)
	}
}

func TestEachFormOfAWaitIsRead(t *testing.T) {
	for _, c := range []struct {
		name, value string
		want        time.Duration
	}{
		{"Retry-After", "90", 90 * time.Second},
		{"Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat), time.Hour},
		{"Retry-After", "Mon, 02 Jan 2006 15:04:05 GMT", 0},
		{"Retry-After", "-5", 0},
		{"Ratelimit", `"resolvers";r=0;t=120`, 2 * time.Minute},
		{"Ratelimit", `"resolvers";r=40;t=120`, 0},
	} {
		if got := retryAfter(http.Header{c.name: {c.value}}); got.Round(30*time.Second) != c.want {
			t.Errorf("%s: %s asks for %s, want %s", c.name, c.value, got, c.want)
		}
	}
}
