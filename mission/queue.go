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
	slots   int
	running []*ticket
	// waiting is sorted by round, and a caller has at most one ticket in each round.
	waiting []*ticket
	// round is that of the latest ticket to get a slot.
	round int
	// places counts each caller's waiting tickets.
	places fair.Pool[proto.DID]
	// full holds from when the queue fills until it is half empty, so that the advert does not flap.
	full bool
}

// demand is what a mission asks of the queue.
type demand struct {
	caller proto.DID
	direct bool
	// modelSlots, if set, is how many missions of that model may run at once.
	model      string
	modelSlots int
}

// ticket is one mission's place. granted is closed when it gets a slot.
type ticket struct {
	demand
	round   int
	granted chan struct{}
	holds   bool
}

func (q *queue) length() int   { return max(minQueueLength, 3*q.slots) }
func (q *queue) capacity() int { return q.slots + q.length() }
func (q *queue) load() int     { return len(q.running) + len(q.waiting) }

func (q *queue) hasRoomFor(d demand) bool {
	q.places.Size, q.places.SpareDivisor = q.capacity()-len(q.running), placeSpareDivisor
	first := q.places.Held(d.caller) == 0
	if first && d.direct {
		return true // Such a caller keeps its long queue itself, and needs this one place to get its turns.
	}
	// With bids from before the queue filled, a caller could keep it from ever being half empty.
	return q.places.Shortfall(d.caller, 1) == 0 && (first || !q.full)
}

// othersAhead is how many missions of other callers a new one of this caller would come after: those
// that run, and one of each caller that waits.
func (q *queue) othersAhead(d demand) int {
	ahead := q.places.Holders() - min(1, q.places.Held(d.caller))
	for _, t := range q.running {
		if t.caller != d.caller && (d.modelSlots == 0 || t.model == d.model) {
			ahead++
		}
	}
	return ahead
}

// join returns nil if there is no room for the caller.
func (q *queue) join(d demand) *ticket {
	if !q.hasRoomFor(d) {
		return nil
	}
	joined, position := &ticket{demand: d, round: q.round + 1, granted: make(chan struct{})}, 0
	for i, ahead := range q.waiting {
		if ahead.caller == d.caller {
			joined.round = max(joined.round, ahead.round+1)
		}
		if ahead.round <= joined.round {
			position = i + 1
		}
	}
	q.waiting = slices.Insert(q.waiting, position, joined)
	q.places.Add(d.caller, 1)
	q.advance()
	return joined
}

// leave gives up a slot, or a place in the queue.
func (q *queue) leave(left *ticket) {
	if left.holds {
		q.running = slices.DeleteFunc(q.running, func(t *ticket) bool { return t == left })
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
	for len(q.running) < q.slots {
		i := slices.IndexFunc(q.waiting, q.modelHasSlot)
		if i < 0 {
			break
		}
		next := q.waiting[i]
		q.stopWaiting(next)
		q.running, q.round, next.holds = append(q.running, next), max(q.round, next.round), true
		close(next.granted)
	}
	q.full = q.load() >= q.capacity() || (q.full && len(q.waiting) > q.length()/2)
}

func (q *queue) modelHasSlot(next *ticket) bool {
	taken := 0
	for _, t := range q.running {
		if t.model == next.model {
			taken++
		}
	}
	return next.modelSlots == 0 || taken < next.modelSlots
}
