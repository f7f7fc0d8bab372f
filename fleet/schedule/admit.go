package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// ProbePrefix starts the key of every probe.
const ProbePrefix = "fhsnode/probe/"

const (
	// probePatience is how long a check or a retry waits for a worker that has the probes.
	probePatience = 20 * time.Second
	// reprobeAfter gives a worker that was left out another chance: it may have been restarted.
	reprobeAfter = 30 * time.Second
)

// ErrMismatch means that a source does not give the vectors that a database already holds.
var ErrMismatch = errors.New("it does not reproduce the vectors that are already there")

// Choice says which space to pin.
type Choice struct {
	Want space.Want
	// Known are vectors of a database with no recorded space. They decide, rather than Want's defaults.
	Known []Sample
	// SpaceOf is the ID of the worker whose space is taken, rather than Want's defaults.
	SpaceOf string
}

// Items returns what a source must embed for Judge: the probes, then the Known inputs.
func (c Choice) Items() []wire.Item {
	var items []wire.Item
	for i, text := range space.Probes() {
		items = append(items, wire.Item{Key: ProbePrefix + strconv.Itoa(i), Text: text})
	}
	for _, known := range c.Known {
		items = append(items, known.Item)
	}
	return items
}

// Judge returns the space of a source that gave this reply for Items, or why it may not be used.
// pinned is nil while the choice is open.
func (c Choice) Judge(pinned *space.Space, reply wire.Reply) (space.Space, error) {
	vectors := make([]space.Vector, len(reply.Results))
	probes := len(space.Probes())
	for i, result := range reply.Results {
		if vectors[i] = result.Vector; i < probes && result.Err != nil {
			return space.Space{}, fmt.Errorf("it refuses a probe: %w", result.Err)
		}
	}
	found, err := space.New(reply.Space.Settings, vectors[:probes])
	want := c.Want
	if c.Known == nil && c.SpaceOf == "" {
		want = want.WithDefaults()
	}
	switch {
	case err != nil:
	case pinned != nil:
		err = pinned.Match(found)
	default:
		err = want.Check(found.Settings)
	}
	if err == nil && c.Known != nil {
		if err = space.Compare(vectorsOf(c.Known), vectors[probes:]); err != nil {
			err = fmt.Errorf("%w (%v): %w", ErrMismatch, found.Settings, err)
		}
	}
	return found, err
}

func vectorsOf(samples []Sample) []space.Vector {
	vectors := make([]space.Vector, len(samples))
	for i, sample := range samples {
		vectors[i] = sample.Vector
	}
	return vectors
}

// Collect runs one call and gathers its parts.
func Collect(ctx context.Context, worker Worker, items []wire.Item) (wire.Reply, error) {
	var mu sync.Mutex
	var mixed bool
	whole := wire.Reply{Results: make([]wire.Result, len(items))}
	err := worker.Embed(ctx, items, func(first int, part wire.Reply) {
		mu.Lock()
		defer mu.Unlock()
		mixed = mixed || whole.Space != space.Label{} && whole.Space != part.Space
		whole.Space = part.Space
		copy(whole.Results[first:], part.Results)
	})
	if err == nil && mixed {
		err = errChanged
	}
	return whole, err
}

var errChanged = errors.New("its space has changed")

// admit probes the workers that need it, and pins a space once that is safe.
func (s *Scheduler) admit(ctx context.Context, now time.Time) {
	for _, m := range s.members {
		if _, banned := s.banned[m.id]; banned {
			m.standing = dismissed
		}
		if m.standing == unproven && !m.away && !now.Before(m.retryAt) && len(m.calls) == 0 {
			s.probe(ctx, m, now)
		}
	}
	if s.ledger.Space() == nil {
		s.pin(now)
	} else if s.progressed.IsZero() {
		s.refuseOnMismatch(now)
	}
	pinned := s.ledger.Space()
	for _, m := range s.members {
		if pinned != nil && m.standing == candidate {
			s.judged(m, pinned.Match(m.space), now)
		}
	}
}

func (s *Scheduler) probe(ctx context.Context, m *member, started time.Time) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	m.standing, m.probedAt, m.cancelProbe = probing, started, cancel
	items := s.config.Choice.Items()
	s.spawn(func() func(time.Time) {
		defer cancel()
		reply, err := Collect(ctx, m.worker, items)
		return func(now time.Time) {
			if m.standing == dismissed {
				return
			}
			if m.standing = unproven; err != nil {
				s.failed(m, err, now)
				return
			}
			m.label, m.pace = reply.Space, pace{}
			m.pace.observe(weightOf(items), started, now)
			m.space, err = s.config.Choice.Judge(s.ledger.Space(), reply)
			m.mismatch = errors.Is(err, ErrMismatch)
			s.judged(m, err, now)
		}
	})
}

func weightOf(items []wire.Item) (sum int) {
	for _, item := range items {
		sum += ledger.Weight(item)
	}
	return sum
}

func (s *Scheduler) judged(m *member, err error, now time.Time) {
	m.leftOut = err != nil
	switch {
	case err != nil:
		if problem := Printable(err.Error()); problem != m.problem {
			m.problem = problem
			s.log.Warn("leaving out a worker", "worker", m.id, "reason", problem)
		}
		m.standing, m.retryAt = unproven, now.Add(reprobeAfter)
	case s.ledger.Space() == nil:
		m.standing = candidate
	default:
		if m.failures == 0 {
			m.problem = ""
			s.log.Debug("a worker has passed the probes", "worker", m.id)
		}
		m.standing = admitted
	}
}

// failed takes a call that ended in an error.
func (s *Scheduler) failed(m *member, err error, now time.Time) {
	switch {
	case m.standing == dismissed || errors.Is(err, context.Canceled):
	case errors.Is(err, ErrAway):
		m.away = true
	case errors.Is(err, ErrBusy) && m.failures == 0:
		m.backOff(now, err)
	default:
		if m.backOff(now, err); m.standing == admitted {
			m.standing = unproven
			s.log.Warn("a worker has failed, and gets work again once it passes the probes", "worker", m.id, "reason", m.problem)
		}
	}
}

// settled reports whether there has been time to hear from everyone since the first of these joined.
func (s *Scheduler) settled(among []*member, now time.Time) bool {
	// However slow its first probes are, a worker may be of another space than the quick ones.
	undecided := func(m *member) bool {
		return m.standing < candidate && m.expected(now) || m.onFirstProbes()
	}
	return !slices.ContainsFunc(s.members, undecided) &&
		slices.ContainsFunc(among, func(m *member) bool { return now.Sub(m.joined) >= s.config.Settle })
}

func (s *Scheduler) pin(now time.Time) {
	var candidates []*member
	for _, m := range s.members {
		if m.standing == candidate && !m.away && cmp.Or(s.config.Choice.SpaceOf, m.id) == m.id {
			candidates = append(candidates, m)
		}
	}
	if len(candidates) == 0 {
		s.refuseOnMismatch(now)
		return
	}
	if s.config.Choice.SpaceOf == "" && !s.settled(candidates, now) {
		return
	}
	slices.SortFunc(candidates, func(a, b *member) int { return strings.Compare(a.id, b.id) })
	groups := groupBySpace(candidates)
	if len(groups) == 1 {
		s.obstacle, s.err = nil, cmp.Or(s.err, s.ledger.Pin(candidates[0].space))
		s.log.Info("pinned the space", "space", candidates[0].space.String())
		return
	}
	text := fmt.Sprintf("the Satellites offer %d spaces; choose one with --space-of ID", len(groups))
	for _, group := range groups {
		text += fmt.Sprintf("\n  %v", group[0].space.Settings)
		if err := groups[0][0].space.Match(group[0].space); err != nil {
			text += fmt.Sprintf("\n  (against the first, %v)", err)
		}
		for _, m := range group {
			text += "\n    " + m.id
		}
	}
	s.obstacle = errors.New(text)
}

func groupBySpace(members []*member) (groups [][]*member) {
	for _, m := range members {
		i := slices.IndexFunc(groups, func(group []*member) bool { return group[0].space.Match(m.space) == nil })
		if i < 0 {
			groups = append(groups, []*member{m})
		} else {
			groups[i] = append(groups[i], m)
		}
	}
	return groups
}

// refuseOnMismatch gives up early when all workers are left out, one for the Known vectors or although it is Trusted.
func (s *Scheduler) refuseOnMismatch(now time.Time) {
	s.obstacle = nil
	if s.settled(s.members, now) &&
		!slices.ContainsFunc(s.members, func(m *member) bool { return !m.leftOut }) &&
		slices.ContainsFunc(s.members, func(m *member) bool { return m.mismatch || m.id == s.config.Trusted }) {
		s.obstacle = s.stuck()
	}
}

// promising reports whether it is worth waiting for a member after patience has run out.
func (s *Scheduler) promising(m *member) bool {
	if m.standing == candidate {
		return s.config.Choice.SpaceOf == ""
	}
	return len(m.calls)+len(m.aside) > 0 || m.onFirstProbes() || m.disputes > 0 && !s.deadlocked()
}
