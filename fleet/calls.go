package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

const (
	// A call is late when it takes lateFactor times as long as expected, and lateGrace more.
	lateFactor = 3
	lateGrace  = 3 * time.Second
	// A call is given up callTimeout after it was due.
	callTimeout = 2 * time.Minute
)

var errChanged = errors.New("its space has changed")

// call is one request to a worker: a batch of the queue, the probes, or a spot check.
type call struct {
	member *member
	items  []wire.Item
	// batch has a key for each item, or none if the items are not the queue's.
	batch batch
	// express marks a short batch that was sent although the worker had no room.
	express bool
	onEnd   func(c *call, err error, now time.Time)
	cancel  context.CancelFunc

	started, due time.Time
	// A late call is set aside when its worker asks for other work.
	late, setAside bool

	// label is the space that every part of the reply must name. changed says that one has not.
	label    space.Label
	changed  bool
	results  []wire.Result
	answered int
	// vote holds the vectors of a spot check, once it has ended with some.
	vote []space.Vector
}

func weightOf(items []wire.Item) (sum int) {
	for _, item := range items {
		sum += ledger.Weight(item)
	}
	return sum
}

func (r *rules) start(c *call, now time.Time) *call {
	m := c.member
	m.calls, r.starting = append(m.calls, c), append(r.starting, c)
	c.label, c.results, c.cancel = m.label, make([]wire.Result, len(c.items)), func() {}
	c.started, c.due = now, now.Add(lateFactor*m.pace.timeFor(m.heldWeight())+lateGrace)
	return c
}

// reviewCalls offers the keys of late calls to other workers, and ends the calls that nobody waits for any more.
func (r *rules) reviewCalls(now time.Time) {
	for _, m := range r.members {
		for _, c := range m.calls {
			switch {
			case c.late:
			case !now.Before(c.due):
				c.late = true
				rest := r.unanswered(c)
				rest.heldBy = c
				r.backlog.retry(rest)
			case c.batch.keys != nil && c.answered == 0 && !slices.ContainsFunc(c.batch.keys, r.isNeeded):
				c.cancel()
			}
		}
	}
}

// deliver takes a part of a call's reply.
func (r *rules) deliver(c *call, first int, reply wire.Reply, now time.Time) {
	m := c.member
	c.label = cmp.Or(c.label, reply.Space)
	c.changed = c.changed || reply.Space != c.label || m.leftOut && c.batch.keys != nil
	if c.changed || m.state == dismissed {
		return
	}
	c.answered += copy(c.results[first:], reply.Results)
	if c.batch.keys != nil {
		r.storeResults(c, first, first+len(reply.Results))
		r.progressed, r.midway = now, true
		_ = r.flush() // The ledger keeps the error, and the next tick stops the pool with it.
	}
}

// finish takes the end of a call. A worker whose call has failed gets no work until it passes the probes again.
func (r *rules) finish(c *call, err error, now time.Time) {
	m, overtook := c.member, slices.Index(c.member.activeCalls(), c) > 0
	m.calls = slices.DeleteFunc(m.calls, func(other *call) bool { return other == c })
	if c.changed {
		err = errChanged
	}
	switch {
	case m.state == dismissed:
	case err == nil:
		m.pace.observe(weightOf(c.items), c.started, now, overtook)
	case errors.Is(err, ErrAway):
		m.away = true
	case !errors.Is(err, context.Canceled):
		r.noteFailure(m, err, now)
	}
	c.onEnd(c, err, now)
}

func (r *rules) noteFailure(m *member, err error, now time.Time) {
	m.failures, m.problem, m.retryAt = m.failures+1, Printable(err.Error()), now.Add(m.afterFailure.Next())
	if m.state == admitted {
		m.state = unproven
		r.Log.Warn("a worker has failed, and gets work again once it passes the probes", "worker", m.ID, "reason", m.problem)
	}
}
