package fleet

import (
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

type memberState int

const (
	unproven  memberState = iota // must pass the probes, once retryAt has come
	probing                      // has been sent the probes
	candidate                    // has answered them, and waits for a space to be pinned
	admitted
	dismissed // has left, or is barred
)

const (
	// A batch should take about batchTime, or longer on a link so slow that this would be mostly travel.
	batchTime    = 500 * time.Millisecond
	maxBatchTime = 5 * time.Second
	// After unreliableAfter failures in a row, nothing waits for a worker.
	unreliableAfter = 3
)

// member is a worker with what is known of it.
type member struct {
	Worker
	joined time.Time
	state  memberState
	away   bool
	// leftOut says that its last probes were of another space, or that it is barred.
	leftOut bool
	problem string

	failures                  int
	retryAt                   time.Time
	afterFailure, afterMisfit backoff.Backoff

	label space.Label
	space space.Space
	calls []*call // oldest first
	pace  pace
}

func newMember(worker Worker, now time.Time, barred bool) *member {
	m := &member{Worker: worker, joined: now, leftOut: barred}
	m.afterFailure = backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	// A worker of another space gets more chances, since it may be restarted with other settings.
	m.afterMisfit = backoff.Backoff{Min: 5 * time.Second, Max: 30 * time.Second}
	if barred {
		m.state = dismissed
	}
	return m
}

// activeCalls returns the calls that the worker is taken to be busy with.
func (m *member) activeCalls() []*call {
	return slices.DeleteFunc(slices.Clone(m.calls), func(c *call) bool { return c.setAside })
}

func (m *member) heldWeight() (sum int) {
	for _, c := range m.activeCalls() {
		sum += weightOf(c.items)
	}
	return sum
}

func (m *member) isLate() bool {
	return slices.ContainsFunc(m.calls, func(c *call) bool { return c.late && !c.setAside })
}

func (m *member) isOnFirstProbes() bool { return m.state == probing && m.failures == 0 && !m.leftOut }

// isExpected reports whether the member is ready, or likely to be so soon.
func (m *member) isExpected() bool {
	return m.state != dismissed && !m.away && !m.leftOut && m.failures < unreliableAfter && !m.isLate()
}

func (m *member) isReady() bool { return m.state == admitted && !m.away && !m.isLate() }

func (m *member) dismiss() {
	m.state = dismissed
	for _, c := range m.calls {
		c.cancel()
	}
}

// pace measures a worker's speed, with recent calls counting most.
type pace struct {
	weight, seconds float64
	// overtaken is the weight of calls that have ended before an earlier one.
	overtaken int
	shortest  time.Duration
	lastDone  time.Time
}

// observe takes a finished call. Time that it spent behind the worker's earlier calls is not counted.
// If it has overtaken an earlier call, it is counted together with that one.
func (p *pace) observe(weight int, started, now time.Time, overtook bool) {
	const memory = 0.75
	took := now.Sub(started)
	if p.lastDone.IsZero() || took < p.shortest {
		p.shortest = took
	}
	if overtook {
		p.overtaken += weight
		return
	}
	p.weight = memory*p.weight + float64(weight+p.overtaken)
	p.seconds = memory*p.seconds + min(took, now.Sub(p.lastDone)).Seconds()
	p.lastDone, p.overtaken = now, 0
}

// rate is in weight a second.
func (p *pace) rate() float64 { return max(p.weight, 1) / max(p.seconds, 1e-6) }

func (p *pace) timeFor(weight int) time.Duration {
	return time.Duration(float64(weight) / p.rate() * float64(time.Second))
}

func (p *pace) batchTime() time.Duration { return min(max(batchTime, 2*p.shortest), maxBatchTime) }
