package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

const (
	// A call is reissued when it takes lateFactor times as long as expected, and lateGrace more.
	lateFactor = 3
	lateGrace  = 3 * time.Second
	// callTimeout after it was due, a call is given up.
	callTimeout = 2 * time.Minute
	// maxWeight keeps the keys of a call, and again its samples, well inside a frame.
	maxWeight = wire.MaxTokens
	// llama-server takes passItems inputs at a time, and is a tenth slower on calls that leave a pass part empty.
	passItems = 64
	// maxStrikes failed calls with one key alone in them make that key fail.
	maxStrikes = 3
)

// call is one batch at a worker: the keys of its lot, then the samples of its checks.
type call struct {
	label   space.Label // what its worker was admitted with
	lot     lot
	checks  []*check
	weight  int
	started time.Time
	due     time.Time
	late    bool
	cancel  context.CancelFunc

	sampled  []wire.Result
	refused  []ledger.ID
	changed  bool
	answered bool
}

func (s *Scheduler) dispatch(ctx context.Context, m *member, now time.Time) {
	limit, budget := s.batchSize(m)
	c := &call{label: m.label, checks: s.takeChecks(m, limit/4, budget/4, now), started: now}
	var samples []wire.Item
	for _, check := range c.checks {
		for _, sample := range check.samples {
			samples = append(samples, sample.Item)
		}
	}
	c.lot = s.backlog.take(limit-len(samples), budget, len(m.calls) == 0, func(l lot) bool {
		return !slices.Contains(m.aside, l.overdue) && (l.avoid != m.id || !s.hasOther(m.id, now))
	})
	if len(c.lot.ids)+len(samples) == 0 {
		return
	}
	items := make([]wire.Item, len(c.lot.ids))
	for i, id := range c.lot.ids {
		var err error
		if items[i], err = s.ledger.Item(id); err != nil {
			s.err = err
			return
		}
	}
	items = slices.Concat(items, samples)
	c.weight, c.sampled = weightOf(items), make([]wire.Result, len(samples))
	m.calls = append(m.calls, c)
	c.due = now.Add(lateFactor*m.pace.timeFor(m.heldWeight()) + lateGrace)
	ctx, c.cancel = context.WithDeadline(ctx, c.due.Add(callTimeout))
	s.spawn(func() func(time.Time) {
		defer c.cancel()
		err := m.worker.Embed(ctx, items, func(first int, reply wire.Reply) { s.deliver(m, c, first, reply) })
		if errors.Is(ctx.Err(), context.Canceled) {
			err = context.Canceled
		}
		return func(now time.Time) { s.finish(m, c, err, now) }
	})
}

// batchSize is the most items and weight of a member's next batch. Batches shrink near the end, so that all finish together.
func (s *Scheduler) batchSize(m *member) (limit, budget int) {
	rate, total := m.pace.rate(), 0.0
	for _, other := range s.members {
		if other.usable() {
			total += other.pace.rate()
		}
	}
	seconds, nearEnd := m.pace.batchTime().Seconds(), math.Inf(1)
	if total > rate {
		nearEnd = max(float64(s.backlog.weight)/total/(minDepth+1), tick.Seconds())
	}
	limit, budget = wire.BatchLimit(s.ledger.Space().Dim), int(min(rate*min(seconds, nearEnd), maxWeight))
	passes := math.Round(float64(budget) * float64(len(s.backlog.fresh)) / float64(s.backlog.weight+1) / passItems)
	if passes > 0 && 2*seconds <= nearEnd {
		return min(limit, int(passes)*passItems), min(2*budget, maxWeight)
	}
	return limit, budget
}

func (s *Scheduler) hasOther(id string, now time.Time) bool {
	return slices.ContainsFunc(s.members, func(m *member) bool { return m.id != id && m.expected(now) })
}

func (s *Scheduler) deliver(m *member, c *call, first int, reply wire.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.changed = c.changed || reply.Space != c.label || m.leftOut; c.changed || m.standing == dismissed {
		return
	}
	c.answered = true
	now, pinned := time.Now(), s.ledger.Space()
	for i, result := range reply.Results {
		at := first + i
		result.Err = cmp.Or(result.Err, CheckVector(pinned, result.Vector))
		if at >= len(c.lot.ids) {
			c.sampled[at-len(c.lot.ids)] = result
			continue
		}
		id := c.lot.ids[at]
		s.progressed = now
		switch {
		case result.Err == nil:
			if s.ledger.Put(m.id, id, result.Vector) && s.centre.isOdd(result.Vector) {
				s.audit(m.id).noteOdd(s.ledger.Work(m.id).Made - 1)
			}
		case c.lot.refused || !s.hasOther(m.id, now):
			s.ledger.Fail(id, Printable(result.Err.Error()))
		default:
			c.refused = append(c.refused, id)
		}
	}
	if m.id == s.config.Trusted {
		s.ledger.Vouch(m.id, s.ledger.Work(m.id).Made)
	}
	if s.err = cmp.Or(s.err, s.ledger.Flush()); s.err != nil {
		s.Wake()
	}
}

// CheckVector refuses a vector that cannot be of the pinned space.
func CheckVector(pinned *space.Space, v space.Vector) error {
	if pinned.Raw || pinned.Pooling == space.Unknown {
		return v.Check(pinned.Dim)
	}
	if len(v) == pinned.Dim && math.Abs(v.Length()-1) <= space.MaxLengthError {
		return nil
	}
	return cmp.Or(v.Check(pinned.Dim), errors.New("the vector is not scaled to length 1"))
}

func (s *Scheduler) finish(m *member, c *call, err error, now time.Time) {
	same := func(other *call) bool { return other == c }
	m.calls, m.aside = slices.DeleteFunc(m.calls, same), slices.DeleteFunc(m.aside, same)
	if c.changed {
		err = errChanged
	}
	if err != nil {
		s.failed(m, err, now)
	} else if m.failures, m.problem = 0, ""; len(c.lot.ids) > 0 {
		m.pace.observe(c.weight, c.started, now)
	}
	for _, check := range c.checks {
		s.conclude(m, check, c.sampled[:len(check.samples)], err)
		c.sampled = c.sampled[len(check.samples):]
	}
	s.backlog.putBack(lot{ids: c.refused, avoid: m.id, refused: true})
	rest := s.unanswered(c)
	blameless := err == nil || c.changed || errors.Is(err, ErrBusy) || errors.Is(err, ErrAway) || errors.Is(err, context.Canceled)
	if c.late && !blameless && (len(rest.ids) == 1 || c.answered) {
		s.countLapses(rest.ids, err)
		blameless = true
	}
	if c.late {
		waiting := s.backlog.recall(c) // Another worker has the others.
		rest.ids = slices.DeleteFunc(rest.ids, func(id ledger.ID) bool { return !slices.Contains(waiting, id) })
	}
	if blameless {
		s.backlog.putBack(rest)
		return
	}
	rest.avoid = m.id
	s.blame(rest, len(c.lot.ids) == 1, err)
}

// countLapses fails the keys that have too often been held to the end, alone or when the rest of their batch came.
func (s *Scheduler) countLapses(ids []ledger.ID, err error) {
	for _, id := range ids {
		if s.lapses[id]++; s.lapses[id] == maxStrikes {
			delete(s.lapses, id)
			s.ledger.Fail(id, Printable(fmt.Sprintf("it was handed out %d times and never answered: %v", maxStrikes, err)))
		}
	}
}

// unanswered returns the part of a call's lot that is still needed.
func (s *Scheduler) unanswered(c *call) lot {
	rest := c.lot
	rest.overdue = nil
	rest.ids = slices.DeleteFunc(slices.Clone(rest.ids), func(id ledger.ID) bool {
		return !s.ledger.Needs(id) || slices.Contains(c.refused, id)
	})
	return rest
}

// blame halves a failed batch, so that a key which breaks the engine ends up alone and costs no other.
func (s *Scheduler) blame(l lot, alone bool, err error) {
	if len(l.ids) > 1 {
		half := l
		half.ids, l.ids = l.ids[:len(l.ids)/2], l.ids[len(l.ids)/2:]
		s.backlog.putBack(half)
	} else if alone {
		l.strikes++
	}
	if l.strikes == maxStrikes && len(l.ids) == 1 {
		s.ledger.Fail(l.ids[0], Printable(fmt.Sprintf("%d calls for this key alone have failed: %v", maxStrikes, err)))
		return
	}
	s.backlog.putBack(l)
}

// reissueOverdue offers a slow worker's keys to the others. Whoever answers first counts.
func (s *Scheduler) reissueOverdue(now time.Time) {
	for _, m := range s.members {
		for _, c := range m.calls {
			if c.late || now.Before(c.due) {
				continue
			}
			c.late = true
			rest := s.unanswered(c)
			rest.overdue = c
			s.backlog.putBack(rest)
			for _, check := range c.checks {
				check.withdraw()
			}
		}
	}
}
