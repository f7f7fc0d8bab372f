package fleet

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Two batches keep a worker busy while a reply travels. One that is too fast for two full ones gets more.
	minDepth, maxDepth = 2, 4
	// Express batches may bring a worker to maxCalls, which is half of a Satellite's usual slots.
	maxCalls = 8
	// maxWeight keeps a call well inside a frame.
	maxWeight = wire.MaxTokens
	// llama-server takes passItems inputs at a time, and is a tenth slower on calls that leave a pass part empty.
	passItems = 64
	// A caller's request of up to wholeWeight is not split for a lone worker. Short calls are mostly overhead, so after
	// a few the worker seems slower than it is, and each further call would cost the engine another pass over its weights.
	wholeWeight = 1024
	// A key fails when maxStrikes calls have failed that can only be blamed on it.
	maxStrikes = 3
)

func (r *rules) isNeeded(k key) bool { return r.queue.Needs(k.id) }

// dispatch gives every worker its first batch before any gets its second, the fastest first.
// A worker with no room left still takes a whole short request, which then need not wait behind long ones.
func (r *rules) dispatch(now time.Time) {
	for due := r.queue.TakeDue(); len(due) > 0; due = r.queue.TakeDue() {
		keys := make([]key, len(due))
		for i, id := range due {
			keys[i] = key{id, int32(r.queue.Weight(id))}
		}
		r.backlog = append(r.backlog, new(batch{}.with(keys)))
	}
	// While nobody can work, callers that have given up must not pile up.
	for len(r.backlog) > 0 && !slices.ContainsFunc(r.backlog[0].keys, r.isNeeded) {
		r.backlog = r.backlog[1:]
	}
	usable := r.readyMembers(func(m *member) bool { return !r.isTied(m) })
	if len(usable) == 0 { // Long inputs make a worker late, and it can still take express batches.
		usable = slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.state != admitted || m.away || r.isTied(m) })
	}
	for depth := range maxDepth + 1 {
		for _, m := range usable {
			held := slices.DeleteFunc(m.activeCalls(), func(c *call) bool { return c.batch.keys == nil || c.express })
			switch {
			case len(r.backlog) == 0:
				return
			case len(held) > 0 && (held[0].batch.suspect || r.backlog[0].suspect):
				// A suspect key runs alone, so that it takes no other down with it.
			case depth == maxDepth && len(m.activeCalls()) < maxCalls:
				r.sendBatch(&call{member: m, express: true}, usable, now)
			case m.isLate():
			case depth == len(held) && depth < maxDepth && (depth < minDepth || m.pace.timeFor(m.heldWeight()) < m.pace.batchTime()):
				r.sendBatch(&call{member: m}, usable, now)
			}
		}
	}
}

func (r *rules) sendBatch(c *call, usable []*member, now time.Time) {
	m := c.member
	limit, budget := r.batchSize(m, usable)
	if first := r.backlog[0]; r.Ledger == nil && len(usable) == 1 && !c.express && first.weight <= wholeWeight {
		limit, budget = max(limit, min(len(first.keys), wire.BatchLimit(r.pinned.Dim))), max(budget, first.weight)
	}
	c.batch = r.backlog.take(limit, budget, func(b *batch) bool {
		if c.express {
			return !b.retried && b.weight <= budget && len(b.keys) <= limit
		}
		hadIt := b.failedOn == m.ID || slices.Contains(b.refusedBy, m.ID)
		return !slices.Contains(m.calls, b.heldBy) && (!hadIt || !r.hasOther(m, b.refusedBy))
	}, r.isNeeded)
	for _, k := range c.batch.keys {
		c.items = append(c.items, r.queue.Item(k.id))
	}
	if len(c.items) > 0 {
		c.onEnd = r.endBatch
		r.start(c, now)
	}
}

// batchSize is the most keys and weight of a member's next batch. Batches shrink near the end, so that all finish together.
func (r *rules) batchSize(m *member, usable []*member) (limit, budget int) {
	var totalRate, keys, weight float64
	for _, other := range usable {
		totalRate += other.pace.rate()
	}
	for _, b := range r.backlog {
		keys, weight = keys+float64(len(b.keys)), weight+float64(b.weight)
	}
	seconds, nearEnd := m.pace.batchTime().Seconds(), math.Inf(1)
	if len(usable) > 1 {
		nearEnd = max(weight/totalRate/(minDepth+1), tick.Seconds())
	}
	limit, budget = wire.BatchLimit(r.pinned.Dim), int(min(m.pace.rate()*min(seconds, nearEnd), maxWeight))
	if m != usable[0] && m.pace.timeFor(m.heldWeight()).Seconds() > (minDepth+1)*nearEnd {
		return 0, 0 // The others will be done before it is through what it holds.
	}
	if passes := int(math.Round(float64(budget) * keys / (weight + 1) / passItems)); passes > 0 && 2*seconds <= nearEnd {
		return min(limit, passes*passItems), min(2*budget, maxWeight)
	}
	return limit, budget
}

// hasOther reports whether a worker other than m, and than those that have refused, can be expected to take a key.
func (r *rules) hasOther(m *member, refusedBy []string) bool {
	return r.anyMember(func(other *member) bool {
		return other != m && other.isExpected() && !slices.Contains(refusedBy, other.ID)
	})
}

// storeResults puts results in the queue. A key that is refused fails only when no other worker could take it.
func (r *rules) storeResults(c *call, from, to int) {
	m, refused := c.member, c.batch.with(nil)
	for i, k := range c.batch.keys[from:to] {
		result := c.results[from+i]
		switch err := cmp.Or(result.Err, CheckVector(r.pinned, result.Vector)); {
		case err == nil:
			delete(r.strikes, k.id)
			if r.queue.Put(m.ID, k.id, result) && r.Ledger != nil {
				r.noteVector(m.ID, result.Vector)
			}
		case r.hasOther(m, c.batch.refusedBy):
			refused.keys = append(refused.keys, k)
		default:
			r.queue.Fail(k.id, errors.New(Printable(err.Error())))
		}
	}
	refused.refusedBy = append(slices.Clip(refused.refusedBy), m.ID)
	r.backlog.retry(refused.with(refused.keys))
}

// unanswered returns the keys of a call that have had no result, and are still needed.
func (r *rules) unanswered(c *call) batch {
	var keys []key
	for i, k := range c.batch.keys {
		if result := c.results[i]; result.Vector == nil && result.Err == nil && r.isNeeded(k) {
			keys = append(keys, k)
		}
	}
	return c.batch.with(keys)
}

// endBatch puts back what a call has left undone. A batch that fails whole is halved, so that a key
// which breaks the engine ends up alone and costs no other.
func (r *rules) endBatch(c *call, err error, _ time.Time) {
	if err == nil {
		c.member.failures, c.member.problem = 0, ""
		c.member.afterFailure.Reset()
	}
	r.backlog = slices.DeleteFunc(r.backlog, func(b *batch) bool { return b.heldBy == c })
	rest := r.unanswered(c)
	if err == nil || c.changed || errors.Is(err, ErrBusy) || errors.Is(err, ErrAway) || errors.Is(err, context.Canceled) {
		r.backlog.retry(rest)
		return
	}
	rest.failedOn = c.member.ID
	if half := len(rest.keys) / 2; half > 0 && c.answered == 0 {
		r.backlog.retry(rest.with(rest.keys[half:]))
		r.backlog.retry(rest.with(rest.keys[:half]))
		return
	}
	for _, k := range rest.keys {
		r.strikes[k.id]++
		if r.strikes[k.id] == maxStrikes {
			delete(r.strikes, k.id)
			r.queue.Fail(k.id, proto.Errorf(proto.UpstreamUnavailable, "%d calls for one input have failed: %s", maxStrikes, Printable(err.Error())))
		}
	}
	rest.suspect = !c.late
	r.backlog.retry(rest)
}
