// Package backoff spaces out the attempts of a retry loop.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff gives pauses that start at Min and double up to Max.
type Backoff struct {
	Min, Max time.Duration
	// Jitter shortens each pause at random by up to a half, so that many nodes do not retry in step.
	Jitter bool

	last time.Duration
}

// Next returns the pause before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	if b.Jitter {
		return b.last - rand.N(b.last/2+1)
	}
	return b.last
}

// Reset makes the next pause Min again. Call it after a success.
func (b *Backoff) Reset() { b.last = 0 }

// Wait sleeps for the next pause. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Sleep waits for the duration. It returns false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Until polls a cheap condition, and reports whether it came to hold within limit and before ctx ended.
func Until(ctx context.Context, limit time.Duration, condition func() bool) bool {
	pauses := Backoff{Min: 2 * time.Millisecond, Max: 50 * time.Millisecond}
	for start := time.Now(); !condition(); {
		if time.Since(start) >= limit || !pauses.Wait(ctx) {
			return false
		}
	}
	return true
}
