// Package schedule fills a ledger from many workers of unequal speed and honesty. It admits only
// workers of one space, sizes each one's batches by its measured speed, reissues what a dead or
// slow one holds, and recomputes samples elsewhere, dropping the work of one that returns wrong vectors.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// Worker computes vectors: a Satellite, an HTTP agent, or an engine in this process.
type Worker interface {
	// ID names the worker for good, also in the ledger. It must be safe to print.
	ID() string
	// Embed passes results to deliver, at once or in parts, and returns when it has no more.
	// Several calls run at a time. Probes have keys that start with ProbePrefix, and keys may repeat.
	Embed(ctx context.Context, items []wire.Item, deliver Deliver) error
}

// Deliver takes the results of items[first:first+len(reply.Results)]. When it returns they survive a kill.
type Deliver func(first int, reply wire.Reply)

// Errors of Embed that are no fault of the items or of the worker.
var (
	// ErrBusy means that the worker should be asked again shortly.
	ErrBusy = errors.New("it is busy")
	// ErrAway means that the worker should not be asked again until the next Join.
	ErrAway = errors.New("it has stopped asking for work")
)

// Config sets up a Scheduler.
type Config struct {
	Ledger *ledger.Ledger
	// Choice picks the space if the ledger has none.
	Choice Choice
	// Settle is how long to wait for other workers before the first one's space is taken.
	Settle time.Duration
	// Trusted is the ID of a worker whose vectors need no check.
	Trusted string
	Log     *slog.Logger
}

// Scheduler hands a ledger's keys to workers. Its methods are safe for concurrent use.
type Scheduler struct {
	config Config
	ledger *ledger.Ledger
	log    *slog.Logger
	wake   chan struct{}
	tasks  sync.WaitGroup

	mu         sync.Mutex
	members    []*member
	backlog    backlog
	audits     map[string]*audit
	banned     map[string]string
	lapses     map[ledger.ID]int
	centre     *centre
	progressed time.Time
	// obstacle is why no space can be pinned, when waiting would not help.
	obstacle error
	err      error
}

// New returns a scheduler, which starts with Run or Finish.
func New(config Config) *Scheduler {
	return &Scheduler{
		config: config, ledger: config.Ledger, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		wake: make(chan struct{}, 1), backlog: backlog{ledger: config.Ledger},
		audits: map[string]*audit{}, banned: map[string]string{}, lapses: map[ledger.ID]int{},
	}
}

// Join offers a worker. Offering it again says that it asks for work: it is not away, and its
// overdue calls no longer keep it from getting more.
func (s *Scheduler) Join(worker Worker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.member(worker.ID())
	switch {
	case m == nil:
		s.members = append(s.members, &member{worker: worker, id: worker.ID(), joined: time.Now()})
	case !m.away && !m.late():
		return
	default:
		m.away = false
		m.setAsideLate()
	}
	s.Wake()
}

// Leave withdraws a worker and reissues what it holds.
func (s *Scheduler) Leave(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.member(id); m != nil {
		m.dismiss()
		s.members = slices.DeleteFunc(s.members, func(other *member) bool { return other == m })
		s.Wake()
	}
}

// Wake tells the scheduler that keys were added to the ledger.
func (s *Scheduler) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run serves the ledger as a queue until ctx ends or the ledger fails.
func (s *Scheduler) Run(ctx context.Context) error {
	err := s.loop(ctx, func(time.Time) (bool, error) { return false, nil })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Patience is how long Finish goes on with no worker at work.
type Patience struct{ AtStart, Midway time.Duration }

// Finish returns nil once every key has a checked vector or has failed.
func (s *Scheduler) Finish(ctx context.Context, patience Patience) error {
	started := time.Now()
	return s.loop(ctx, func(now time.Time) (bool, error) {
		if !s.hasWork(now) {
			return true, nil
		}
		if s.obstacle != nil {
			return true, s.obstacle
		}
		deadline := cmp.Or(s.progressed, started).Add(patience.AtStart)
		if !s.progressed.IsZero() && s.ledger.Tally().Stored > 0 && !s.deadlocked() {
			deadline = s.progressed.Add(patience.Midway)
		}
		if now.Before(deadline) || slices.ContainsFunc(s.members, s.promising) {
			return false, nil
		}
		return true, s.stuck()
	})
}

// tick is how often deadlines are looked at while there is work.
const tick = 100 * time.Millisecond

func (s *Scheduler) loop(ctx context.Context, done func(now time.Time) (bool, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer s.tasks.Wait()
	defer cancel()
	for ctx.Err() == nil {
		now := time.Now()
		s.mu.Lock()
		busy := s.plan(ctx, now)
		over, err := done(now)
		err = cmp.Or(s.err, s.ledger.Flush(), err)
		s.mu.Unlock()
		if over || err != nil {
			return err
		}
		var ticked <-chan time.Time
		if busy {
			ticked = time.After(tick)
		}
		select {
		case <-s.wake:
		case <-ticked:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// plan starts whatever can start now, and reports whether there is work.
func (s *Scheduler) plan(ctx context.Context, now time.Time) bool {
	s.backlog.add(s.ledger.TakeDue())
	if !s.hasWork(now) {
		return false
	}
	s.admit(ctx, now)
	if s.ledger.Space() == nil {
		return true
	}
	if s.centre == nil {
		s.centre = centreOf(s.ledger.Space().Probes)
	}
	s.reissueOverdue(now)
	s.tendAudits(ctx, now)
	// Every worker gets its first call before any gets its second.
	for depth := range maxDepth {
		for _, m := range s.members {
			if len(m.calls) == depth && m.usable() && m.hasRoom(now) {
				s.dispatch(ctx, m, now)
			}
		}
	}
	return true
}

func (s *Scheduler) hasWork(now time.Time) bool {
	tally := s.ledger.Tally()
	return tally.Stored+tally.Failed < tally.Keys || s.auditing(now)
}

// spawn runs slow work without the lock, and then what it returns with the lock.
func (s *Scheduler) spawn(work func() (finish func(now time.Time))) {
	s.tasks.Go(func() {
		finish := work()
		s.mu.Lock()
		defer s.mu.Unlock()
		finish(time.Now())
		s.Wake()
	})
}

func (s *Scheduler) member(id string) *member {
	if i := slices.IndexFunc(s.members, func(m *member) bool { return m.id == id }); i >= 0 {
		return s.members[i]
	}
	return nil
}

// ErrNoWorker is what Finish returns when no worker has been seen.
var ErrNoWorker = errors.New("no Satellite was found")

func (s *Scheduler) stuck() error {
	if len(s.members) == 0 {
		return ErrNoWorker
	}
	var text strings.Builder
	text.WriteString("no Satellite can do the work")
	if pinned := s.ledger.Space(); pinned != nil {
		fmt.Fprintf(&text, " in its space (%v)", pinned.Settings)
	}
	for _, m := range s.members {
		fmt.Fprintf(&text, "\n  %s: %s", m.id, cmp.Or(s.problem(m), "it does not answer"))
	}
	return errors.New(text.String())
}

// Prospect reports whether work may come to a worker soon, and the reason if it is barred from all.
func (s *Scheduler) Prospect(id string) (likely bool, barred string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.member(id); m != nil && (m.leftOut || s.banned[id] != "" || m.disputes > 0 && s.deadlocked()) {
		return false, s.problem(m)
	}
	return s.hasWork(time.Now()), ""
}

func (s *Scheduler) problem(m *member) string {
	if s.deadlocked() && m.disputes > 0 {
		return deadlockAdvice
	}
	if m.standing == candidate {
		return "it waits for the one that --space-of names, which has not answered"
	}
	return cmp.Or(s.banned[m.id], m.problem)
}

// Obstacle is why there is work that nobody does, or nil.
func (s *Scheduler) Obstacle() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	switch {
	case !s.hasWork(now):
		return nil
	case s.obstacle != nil:
		return s.obstacle
	case slices.ContainsFunc(s.members, func(m *member) bool { return m.usable() || s.promising(m) }):
		return nil
	}
	return s.stuck()
}

// Sample is an input with the vector that it should give.
type Sample struct {
	Item   wire.Item
	Vector space.Vector
}
