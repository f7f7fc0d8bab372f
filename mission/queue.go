package mission

import (
	"slices"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	minQueueLength = 12
	// A caller must leave free half as many places as it holds. Alone it gets two thirds of them, and
	// some are left for a newcomer until the callers are many.
	placeSpareDivisor = 2
)

// queue hands out a provider's slots. Callers that wait take turns, and none may fill it alone.
type queue struct {
	slots, running int
	// waiting is sorted by round, and a caller has at most one ticket in each round.
	waiting []*ticket
	// round is that of the latest ticket to get a slot.
	round int
	// places counts each caller's waiting tickets.
	places fair.Pool[proto.DID]
	// full holds from when the queue fills until it is half empty, so that the advert does not flap.
	full bool
}

// ticket is one mission's place. granted is closed when it gets a slot.
type ticket struct {
	caller  proto.DID
	round   int
	granted chan struct{}
	holds   bool
}

func (q *queue) length() int   { return max(minQueueLength, 3*q.slots) }
func (q *queue) capacity() int { return q.slots + q.length() }
func (q *queue) load() int     { return q.running + len(q.waiting) }

func (q *queue) hasRoomFor(caller proto.DID) bool {
	q.places.Size, q.places.SpareDivisor = q.capacity()-q.running, placeSpareDivisor
	// With bids from before the queue filled, a caller could keep it from ever being half empty.
	return q.places.Shortfall(caller, 1) == 0 && (!q.full || q.places.Held(caller) == 0)
}

// join returns nil if there is no room for the caller.
func (q *queue) join(caller proto.DID) *ticket {
	if !q.hasRoomFor(caller) {
		return nil
	}
	joined, position := &ticket{caller: caller, round: q.round + 1, granted: make(chan struct{})}, 0
	for i, ahead := range q.waiting {
		if ahead.caller == caller {
			joined.round = max(joined.round, ahead.round+1)
		}
		if ahead.round <= joined.round {
			position = i + 1
		}
	}
	q.waiting = slices.Insert(q.waiting, position, joined)
	q.places.Add(caller, 1)
	q.advance()
	return joined
}

// leave gives up a slot, or a place in the queue.
func (q *queue) leave(left *ticket) {
	if left.holds {
		q.running--
	} else {
		q.stopWaiting(left)
	}
	q.advance()
}

func (q *queue) stopWaiting(left *ticket) {
	q.waiting = slices.DeleteFunc(q.waiting, func(t *ticket) bool { return t == left })
	q.places.Release(left.caller, 1)
}

// advance gives the free slots to the tickets that are next.
func (q *queue) advance() {
	for q.running < q.slots && len(q.waiting) > 0 {
		next := q.waiting[0]
		q.stopWaiting(next)
		q.running, q.round, next.holds = q.running+1, next.round, true
		close(next.granted)
	}
	q.full = q.load() >= q.capacity() || (q.full && len(q.waiting) > q.length()/2)
}
