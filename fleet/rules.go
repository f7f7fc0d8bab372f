package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// The kinds of Status.Stall. Test for them with errors.Is.
var (
	ErrNoWorker = errors.New("no Satellite was found")
	// ErrNoSpace means that the workers' spaces are the obstacle, which only an operator can mend.
	ErrNoSpace = errors.New("the vectors would not be of one space")
	// ErrSeveralSpaces is an ErrNoSpace that Choice.SpaceOf would end.
	ErrSeveralSpaces = fmt.Errorf("%w: the Satellites offer several spaces", ErrNoSpace)
)

// queue holds the items that a pool embeds, and takes their results. It is a ledger, or the requests of callers that wait.
type queue interface {
	// TakeDue returns the next run of items that have come to need a vector, or nil.
	TakeDue() []ledger.ID
	// Pending counts the items that have neither a vector nor a failure, and Needs reports whether one is such.
	Pending() int
	Needs(ledger.ID) bool
	Weight(ledger.ID) int
	Item(ledger.ID) wire.Item
	// Put stores a vector, unless the item has one already.
	Put(author string, id ledger.ID, result wire.Result) bool
	Fail(ledger.ID, error)
}

// rules decide what each worker is sent. They take events with the time, and have no clock, lock or goroutine.
// Admission is in admission.go, batches are in batches.go, and spot checks in audit.go.
type rules struct {
	Config
	queue queue
	// pinned is the space of all the vectors, or nil until it has been chosen.
	pinned *space.Space
	centre *centre
	audits map[string]*audit // by author

	members []*member
	backlog backlog
	// barred holds why each worker that gave wrong vectors is never used again.
	barred map[string]string
	// strikes counts the failed calls that were an item's own fault.
	strikes map[ledger.ID]int
	// starting holds the calls that the last plan has asked for.
	starting []*call
	// progressed is when the last result came, or when the present work began.
	progressed time.Time
	midway     bool
	err        error
}

func newPool(config Config, q queue, pinned *space.Space) *Pool {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	return &Pool{wake: make(chan struct{}, 1), rules: &rules{
		Config: config, queue: q, pinned: pinned, audits: map[string]*audit{}, barred: map[string]string{}, strikes: map[ledger.ID]int{},
	}}
}

// flush makes the results so far survive a kill, if the queue is a ledger.
func (r *rules) flush() error {
	if r.Ledger == nil {
		return nil
	}
	return r.Ledger.Flush()
}

func (r *rules) member(id string) *member {
	if i := slices.IndexFunc(r.members, func(m *member) bool { return m.ID == id }); i >= 0 {
		return r.members[i]
	}
	return nil
}

func (r *rules) anyMember(test func(*member) bool) bool { return slices.ContainsFunc(r.members, test) }

// readyMembers returns the members that can be called now and pass a test, the fastest first.
func (r *rules) readyMembers(test func(*member) bool) []*member {
	ready := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return !m.isReady() || !test(m) })
	slices.SortStableFunc(ready, func(a, b *member) int { return cmp.Compare(b.pace.rate(), a.pace.rate()) })
	return ready
}

// join reports whether it has changed anything.
func (r *rules) join(worker Worker, now time.Time) bool {
	m := r.member(worker.ID)
	if m == nil {
		r.members = append(r.members, newMember(worker, now, r.barred[worker.ID] != ""))
		return true
	}
	changed := m.away || m.isLate()
	m.away = false
	for _, c := range m.calls {
		c.setAside = c.late
	}
	return changed
}

func (r *rules) leave(id string) {
	if m := r.member(id); m != nil {
		m.dismiss()
		r.members = slices.DeleteFunc(r.members, func(other *member) bool { return other == m })
	}
}

func (r *rules) hasWork() bool { return r.queue.Pending() > 0 || r.hasChecksToDo() }

// plan puts the calls that can start now in r.starting.
func (r *rules) plan(now time.Time) Status {
	r.starting, r.err = nil, nil
	r.reviewCalls(now)
	var stall error
	if r.hasWork() {
		r.progressed = cmp.Or(r.progressed, now)
		stall = r.admit(now)
		if r.pinned != nil && r.Ledger != nil {
			r.advanceChecks(now)
		}
		if r.pinned != nil {
			r.dispatch(now)
		}
	}
	if !r.hasWork() {
		r.progressed, r.backlog = time.Time{}, nil
		clear(r.strikes)
		return Status{Idle: true}
	}
	status := Status{Stall: stall, quiet: now.Sub(r.progressed), hopeless: stall != nil, midway: r.midway}
	if stall == nil && !r.anyMember(r.isWorthWaitingFor) {
		status.Stall = r.explainStall(now)
		// Workers that do not reproduce a database, or our own engine, will not do so later either.
		status.hopeless = errors.Is(status.Stall, ErrNoSpace) && !r.midway && (r.Choice.Known != nil || r.Choice.SpaceOf == LocalID)
	}
	return status
}

func (r *rules) isWorthWaitingFor(m *member) bool {
	if m.state == probing {
		return m.isOnFirstProbes()
	}
	return len(m.calls) > 0 || m.state == candidate && r.Choice.SpaceOf == ""
}

func (r *rules) explainStall(now time.Time) error {
	if len(r.members) == 0 {
		return ErrNoWorker
	}
	text := "no Satellite can do the work"
	if r.pinned != nil {
		text += fmt.Sprintf(" in its space (%v)", r.pinned.Settings)
	}
	for _, m := range r.members {
		text += fmt.Sprintf("\n  %s: %s", m.ID, r.problem(m))
	}
	if r.hasSettled(r.members, now) && !r.anyMember(func(m *member) bool { return !m.leftOut || m.state == probing }) {
		return fmt.Errorf("%w: %s", ErrNoSpace, text)
	}
	return errors.New(text)
}

// problem says why a worker does no work.
func (r *rules) problem(m *member) string {
	switch {
	case r.isTied(m):
		return "its vectors differ from another Satellite's although both pass the probes: start a third to decide, or exclude one"
	case m.state == candidate:
		return "it waits for the Satellite that was named to choose the space, which has not answered"
	}
	return cmp.Or(r.barred[m.ID], m.problem, "it is starting, down or gone")
}
