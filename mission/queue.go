package mission

import (
	"slices"

	"github.com/fhsnode/fhsnode/proto"
)

const minQueueLength = 12

// withinShare reports whether a caller that holds so many places may take one of those that are free.
// Alone it gets two thirds of them all; beside others that want as many it gets as much as each of
// them, and some are always left for a newcomer until the callers are many.
func withinShare(held, free int) bool { return held < 2*free }

// queue hands out a provider's slots. Callers that wait take turns, and none may fill it alone.
type queue struct {
	slots, running, waiting int
	// turns lists the callers that wait, the next one first.
	turns []*callerLine
	// full holds from when the queue fills until it is half empty, so that the advert does not flap.
	full bool
}

type callerLine struct {
	caller  proto.DID
	tickets []*ticket
}

// ticket is one mission's place. granted is closed when it gets a slot.
type ticket struct {
	granted chan struct{}
	holds   bool
}

func (q *queue) length() int   { return max(minQueueLength, 3*q.slots) }
func (q *queue) capacity() int { return q.slots + q.length() }
func (q *queue) load() int     { return q.running + q.waiting }

// turnOf returns -1 for a caller that is not waiting.
func (q *queue) turnOf(caller proto.DID) int {
	return slices.IndexFunc(q.turns, func(line *callerLine) bool { return line.caller == caller })
}

func (q *queue) hasRoomFor(caller proto.DID) bool {
	free, turn := q.capacity()-q.load(), q.turnOf(caller)
	if turn < 0 {
		return free > 0
	}
	// With bids from before the queue filled, a caller could keep it from ever being half empty.
	return !q.full && withinShare(len(q.turns[turn].tickets), free)
}

// join returns nil if there is no room for the caller.
func (q *queue) join(caller proto.DID) *ticket {
	if !q.hasRoomFor(caller) {
		return nil
	}
	joined := &ticket{granted: make(chan struct{})}
	i := q.turnOf(caller)
	if i < 0 {
		i, q.turns = len(q.turns), append(q.turns, &callerLine{caller: caller})
	}
	q.turns[i].tickets = append(q.turns[i].tickets, joined)
	q.waiting++
	q.advance()
	return joined
}

// leave gives up a slot, or a place in the queue.
func (q *queue) leave(left *ticket) {
	if left.holds {
		q.running--
	} else {
		q.waiting--
		q.turns = slices.DeleteFunc(q.turns, func(line *callerLine) bool {
			line.tickets = slices.DeleteFunc(line.tickets, func(t *ticket) bool { return t == left })
			return len(line.tickets) == 0
		})
	}
	q.advance()
}

func (q *queue) resize(slots int) {
	q.slots = slots
	q.advance()
}

func (q *queue) advance() {
	for q.running < q.slots && len(q.turns) > 0 {
		line := q.turns[0]
		next := line.tickets[0]
		q.turns, line.tickets = q.turns[1:], line.tickets[1:]
		if len(line.tickets) > 0 {
			q.turns = append(q.turns, line)
		}
		q.waiting--
		q.running++
		next.holds = true
		close(next.granted)
	}
	q.full = q.load() >= q.capacity() || (q.full && q.waiting > q.length()/2)
}
