package schedule

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

const (
	maxJurors      = 5
	hearingTimeout = 30 * time.Second
	deadlockAdvice = "its vectors differ from another Satellite's although both pass the probes: start a third to decide, or --exclude one"
)

// dispute is a failed check. Its author and checker get no work until a hearing has settled it.
type dispute struct {
	author, checker string
	upTo            int
	// samples hold the author's vectors, and checked the checker's for the first of them.
	samples []Sample
	checked []space.Vector

	parties    []*member
	jury       []*member
	running    bool
	deadlocked bool
}

func (s *Scheduler) open(c *check, d *dispute) {
	for _, more := range s.sample(c.author, c.from, c.upTo, maxSamples) {
		if !slices.ContainsFunc(d.samples, func(have Sample) bool { return have.Item.Key == more.Item.Key }) {
			d.samples = append(d.samples, more)
		}
	}
	for _, m := range s.members {
		if m.id == d.author || m.id == d.checker {
			d.parties = append(d.parties, m)
			m.disputes++
		}
	}
	c.audit.dispute = d
}

func (s *Scheduler) deadlocked() bool {
	for _, a := range s.audits {
		if a.dispute != nil && a.dispute.deadlocked {
			return true
		}
	}
	return false
}

// hear asks both parties and a few others for the probes and the disputed inputs. After a deadlock
// it does so again when a party has gone or another worker has come.
func (s *Scheduler) hear(ctx context.Context, a *audit) {
	d := a.dispute
	jury := slices.DeleteFunc(slices.Clone(d.parties), func(m *member) bool { return m.standing == dismissed })
	for _, m := range s.members {
		if len(jury) < maxJurors && m.standing == admitted && !m.away && !slices.Contains(jury, m) {
			jury = append(jury, m)
		}
	}
	if d.running || d.deadlocked && slices.Equal(jury, d.jury) {
		return
	}
	d.jury, d.running, d.deadlocked = jury, true, false
	items := Choice{}.Items()
	for _, sample := range d.samples {
		items = append(items, sample.Item)
	}
	labels, limits := make([]space.Label, len(jury)), make([]time.Duration, len(jury))
	for i, m := range jury {
		labels[i], limits[i] = m.label, hearingTimeout+lateFactor*m.pace.timeFor(m.heldWeight()+weightOf(items))
	}
	s.spawn(func() func(time.Time) {
		heard := make([]testimony, len(jury))
		var asking sync.WaitGroup
		for i, m := range jury {
			asking.Go(func() { heard[i] = testify(ctx, m.worker, labels[i], items, limits[i]) })
		}
		asking.Wait()
		heard = slices.DeleteFunc(heard, func(t testimony) bool { return t.id == "" })
		return func(time.Time) {
			if ctx.Err() == nil {
				s.enforce(a, decide(d, s.ledger.Space(), s.centre, heard))
			}
		}
	})
}

// testify gives the zero testimony for a worker that does not answer in the space that it was admitted with.
func testify(ctx context.Context, worker Worker, label space.Label, items []wire.Item, limit time.Duration) testimony {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	reply, err := Collect(ctx, worker, items)
	probes := len(space.Probes())
	if err != nil || reply.Space != label || slices.ContainsFunc(reply.Results[:probes], func(r wire.Result) bool { return r.Err != nil }) {
		return testimony{}
	}
	vectors := make([]space.Vector, len(items))
	for i, result := range reply.Results {
		vectors[i] = result.Vector
	}
	return testimony{id: worker.ID(), probes: vectors[:probes], vectors: vectors[probes:]}
}

func (s *Scheduler) enforce(a *audit, v verdict) {
	d := a.dispute
	d.running = false
	for id, reason := range v.guilty {
		s.ban(id, reason)
	}
	switch v.outcome {
	case upheld, upheldAlone:
		s.pass(d.author, d.upTo, v.outcome == upheld)
	case forfeited:
		s.log.Warn("recomputing vectors that a second worker does not confirm", "worker", d.author)
		s.drop(d.author, s.ledger.Work(d.author).Witnessed)
	case deadlocked:
		s.log.Warn("two workers disagree, and both wait for a third to decide", "worker", d.author, "other", d.checker)
		s.drop(d.author, s.ledger.Work(d.author).Witnessed)
		s.drop(d.checker, s.ledger.Work(d.checker).Witnessed)
		d.deadlocked = true
		return
	case undecided:
		a.misses[d.checker]++
	}
	for _, m := range d.parties {
		m.disputes--
	}
	a.dispute = nil
}
