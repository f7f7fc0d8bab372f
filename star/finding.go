package star

import (
	"context"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
)

const (
	firstProbeRetry = 2 * time.Second
	lastProbeRetry  = 30 * time.Minute
)

// finding is something about a model that is assumed until a probe in the background has established it.
type finding[T any] struct {
	mu          sync.Mutex
	value       T
	established bool
	// probing is the context of the latest probe, and tried is closed after that probe's first attempt.
	probing context.Context //nolint:containedctx // It tells whether the probe is still running.
	tried   chan struct{}
	started time.Time
}

func newFinding[T any](assumed T) *finding[T] { return &finding[T]{value: assumed} }

func (f *finding[T]) settle(value T) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.value, f.established = value, true
}

// start repeats the probe in the background until it gives a result, which it passes to found, or until ctx ends.
// It does nothing if the finding is established or is being probed.
func (f *finding[T]) start(ctx context.Context, probes *sync.WaitGroup, probe func(context.Context) (T, error), found func(T)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.established || f.probing != nil && f.probing.Err() == nil {
		return
	}
	tried := make(chan struct{})
	f.probing, f.tried, f.started = ctx, tried, time.Now()
	markTried := sync.OnceFunc(func() { close(tried) })
	probes.Go(func() {
		defer markTried()
		for pauses := (backoff.Backoff{Min: firstProbeRetry, Max: lastProbeRetry}); ; {
			value, err := probe(ctx)
			if err == nil {
				f.settle(value)
				found(value)
				return
			}
			markTried()
			if !pauses.Wait(ctx) {
				return
			}
		}
	})
}

func (f *finding[T]) latest() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.value
}

// wait is latest, once the first attempt of a running probe has ended, or has taken longer than limit, or ctx has ended.
func (f *finding[T]) wait(ctx context.Context, limit time.Duration) T {
	f.mu.Lock()
	tried, waits, deadline := f.tried, f.tried != nil && !f.established, f.started.Add(limit)
	f.mu.Unlock()
	if waits {
		select {
		case <-tried:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
		}
	}
	return f.latest()
}
