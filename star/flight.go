package star

import (
	"crypto/sha256"
	"sync"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
)

// flightKey is equal for requests that get the same greedy answer.
type flightKey struct {
	model, prompt       [sha256.Size]byte
	maxTokens           int
	endsLoops, detailed bool
}

// flight is one mission's work on a question, for which others with the same question wait.
// Unlike with singleflight, a leader that leaves or fails does not take the others with it.
type flight struct {
	landed chan struct{}
	// answer is what the leader generated, if anything. It may be read once landed is closed.
	answer *chat.Answer
}

type flightTable struct {
	mu      sync.Mutex
	flights map[flightKey]*flight
}

// join returns the flight for the key. Whoever leads it must land it.
func (t *flightTable) join(key flightKey) (f *flight, leads bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.flights[key]; f != nil {
		return f, false
	}
	if t.flights == nil {
		t.flights = map[flightKey]*flight{}
	}
	f = &flight{landed: make(chan struct{})}
	t.flights[key] = f
	return f, true
}

func (t *flightTable) land(key flightKey, answer *chat.Answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.flights[key]
	delete(t.flights, key)
	f.answer = answer
	close(f.landed)
}
