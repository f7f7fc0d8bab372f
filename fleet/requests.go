package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/proto"
)

// Result is the answer to a request: a vector for each item, and the Satellites that computed them.
type Result struct {
	Vectors    [][]float32
	Satellites []proto.DID
	// Tokens is how many the model read. Satellites of the first release do not count them.
	Tokens int
}

// ItemError is why one item, and so its whole request, got no vector.
type ItemError struct {
	Index int
	Cause error
}

func (e *ItemError) Error() string { return fmt.Sprintf("item %d: %v", e.Index, e.Cause) }

// request is the items of a caller that waits.
type request struct {
	items    []wire.Item
	arrived  time.Time
	ids      []ledger.ID
	result   Result
	answered int
	// wake ends the caller's wait. Its error is errFinished if the result is whole.
	wake context.CancelCauseFunc
}

// slot is one item of a request.
type slot struct {
	*request
	index int
}

// requests is the queue, in memory, of callers that wait for their vectors. Its pool's lock guards it.
type requests struct {
	nextID ledger.ID
	// waiting holds every request that has not ended, and due those that the pool has not seen.
	waiting map[*request]bool
	due     []*request
	needed  map[ledger.ID]slot
}

func (q *requests) add(r *request) {
	for index := range r.items {
		r.ids, q.needed[q.nextID] = append(r.ids, q.nextID), slot{r, index}
		q.nextID++
	}
	// The longest item goes first. If it is too long, the request is then refused before the rest is computed.
	longest := slices.MaxFunc(r.ids, func(a, b ledger.ID) int { return q.Weight(a) - q.Weight(b) })
	r.ids[q.needed[longest].index], r.ids[0] = r.ids[0], longest
	q.due, q.waiting[r], r.result.Vectors = append(q.due, r), true, make([][]float32, len(r.items))
}

// end takes a request out of the queue, and wakes its caller.
func (q *requests) end(r *request, outcome error) {
	for _, id := range r.ids {
		delete(q.needed, id)
	}
	q.due = slices.DeleteFunc(q.due, func(other *request) bool { return other == r })
	delete(q.waiting, r)
	r.wake(outcome)
}

func (q *requests) TakeDue() (ids []ledger.ID) {
	if len(q.due) > 0 {
		ids, q.due = q.due[0].ids, q.due[1:]
	}
	return ids
}

func (q *requests) Pending() int { return len(q.needed) }

func (q *requests) Needs(id ledger.ID) bool { return q.needed[id].request != nil }

func (q *requests) Weight(id ledger.ID) int { return ledger.Weight(q.Item(id)) }

func (q *requests) Item(id ledger.ID) wire.Item { return q.needed[id].items[q.needed[id].index] }

func (q *requests) Put(author string, id ledger.ID, result wire.Result) bool {
	s, needed := q.needed[id]
	if !needed {
		return false
	}
	delete(q.needed, id)
	s.result.Vectors[s.index] = result.Vector
	if !slices.Contains(s.result.Satellites, proto.DID(author)) {
		s.result.Satellites = append(s.result.Satellites, proto.DID(author))
	}
	s.answered, s.result.Tokens = s.answered+1, s.result.Tokens+result.Tokens
	if s.answered == len(s.items) {
		q.end(s.request, errFinished)
	}
	return true
}

func (q *requests) Fail(id ledger.ID, err error) {
	if s, needed := q.needed[id]; needed && proto.CodeOf(err) == proto.UpstreamUnavailable {
		q.end(s.request, err) // The Satellites have failed, rather than refused the item.
	} else if needed {
		q.end(s.request, &ItemError{s.index, err})
	}
}
