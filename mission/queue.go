package mission

import (
	"slices"

	"github.com/fhsnode/fhsnode/proto"
)

const minQueueLength = 8

// queue hands out a provider's slots. Callers that wait take turns, so one cannot starve the others.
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

func (q *queue) length() int   { return max(minQueueLength, 2*q.slots) }
func (q *queue) capacity() int { return q.slots + q.length() }
func (q *queue) load() int     { return q.running + q.waiting }

// join returns nil if there is no room.
func (q *queue) join(caller proto.DID) *ticket {
	if q.load() >= q.capacity() {
		return nil
	}
	joined := &ticket{granted: make(chan struct{})}
	i := slices.IndexFunc(q.turns, func(line *callerLine) bool { return line.caller == caller })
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
