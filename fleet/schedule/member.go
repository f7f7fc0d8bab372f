package schedule

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

type standing int

const (
	unproven  standing = iota // must pass the probes, once retryAt has come
	probing                   // has the probes
	candidate                 // has answered them, and waits for a space to be pinned
	admitted
	dismissed // has left, or is banned
)

const (
	// A batch should take about batchTime, or longer on a link so slow that this would be mostly travel.
	batchTime    = 500 * time.Millisecond
	maxBatchTime = 5 * time.Second
	// Two calls keep a worker busy while a reply travels. One that is too fast for two full ones gets more.
	minDepth, maxDepth = 2, 4

	minBackoff, maxBackoff = 100 * time.Millisecond, 2 * time.Second
	// unreliableAfter failures in a row, nothing waits for a worker.
	unreliableAfter = 3
)

// member is a worker with what is known of it.
type member struct {
	worker Worker
	id     string
	joined time.Time

	standing standing
	away     bool
	leftOut  bool // its last probes were of another space
	mismatch bool // and that was by the Known vectors
	disputes int
	problem  string
	failures int
	retryAt  time.Time

	probedAt    time.Time
	cancelProbe context.CancelFunc
	label       space.Label
	space       space.Space

	calls []*call
	// aside are overdue calls of a worker that has since asked for other work.
	aside []*call
	pace  pace
}

func (m *member) late() bool {
	return slices.ContainsFunc(m.calls, func(c *call) bool { return c.late })
}

func (m *member) setAsideLate() {
	for _, c := range m.calls {
		if c.late {
			m.aside = append(m.aside, c)
		}
	}
	m.calls = slices.DeleteFunc(m.calls, func(c *call) bool { return c.late })
}

func (m *member) onFirstProbes() bool { return m.standing == probing && m.failures == 0 && !m.leftOut }

func (m *member) usable() bool {
	return m.standing == admitted && !m.away && m.disputes == 0 && !m.late()
}

// expected reports whether the member is usable, or likely to be so soon.
func (m *member) expected(now time.Time) bool {
	if m.standing == dismissed || m.away || m.leftOut || m.failures >= unreliableAfter || m.late() {
		return false
	}
	return m.standing != probing || now.Sub(m.probedAt) < probePatience
}

func (m *member) hasRoom(now time.Time) bool {
	if now.Before(m.retryAt) || slices.ContainsFunc(m.calls, func(c *call) bool { return c.lot.strikes > 0 }) {
		return false
	}
	return len(m.calls) < minDepth || m.pace.timeFor(m.heldWeight()) < m.pace.batchTime()
}

func (m *member) heldWeight() (sum int) {
	for _, c := range m.calls {
		sum += c.weight
	}
	return sum
}

func (m *member) backOff(now time.Time, err error) {
	m.retryAt = now.Add(min(minBackoff<<min(m.failures, 8), maxBackoff))
	m.failures++
	m.problem = Printable(err.Error())
}

func (m *member) dismiss() {
	m.standing = dismissed
	if m.cancelProbe != nil {
		m.cancelProbe()
	}
	for _, c := range slices.Concat(m.calls, m.aside) {
		c.cancel()
	}
}

// pace measures a worker's speed, with recent calls counting most.
type pace struct {
	weight, seconds float64
	shortest        time.Duration
	lastDone        time.Time
}

// observe takes a finished call. Time that it spent behind the worker's other calls is not counted.
func (p *pace) observe(weight int, started, now time.Time) {
	const memory = 0.75
	took := now.Sub(started)
	if p.lastDone.IsZero() || took < p.shortest {
		p.shortest = took
	}
	p.weight = memory*p.weight + float64(weight)
	p.seconds = memory*p.seconds + min(took, now.Sub(p.lastDone)).Seconds()
	p.lastDone = now
}

// rate is weight a second.
func (p *pace) rate() float64 { return max(p.weight, 1) / max(p.seconds, 1e-6) }

func (p *pace) timeFor(weight int) time.Duration {
	return time.Duration(float64(weight) / p.rate() * float64(time.Second))
}

func (p *pace) batchTime() time.Duration { return min(max(batchTime, 2*p.shortest), maxBatchTime) }

// Printable makes a peer's words safe for a terminal, and short.
func Printable(text string) string {
	const limit = 600
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), limit)])
}
