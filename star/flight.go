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
	done chan struct{}
	// answer is what the leader generated, if anything. It may be read once done is closed.
	answer *chat.Answer
}

// flightTable holds a *flight for each flightKey that a mission is working on.
type flightTable struct{ flights sync.Map }

// join returns the flight for the key. Whoever leads it must finish it.
func (t *flightTable) join(key flightKey) (f *flight, leads bool) {
	held, found := t.flights.LoadOrStore(key, &flight{done: make(chan struct{})})
	return held.(*flight), !found
}

func (t *flightTable) finish(key flightKey, answer *chat.Answer) {
	held, _ := t.flights.LoadAndDelete(key)
	held.(*flight).answer = answer
	close(held.(*flight).done)
}
