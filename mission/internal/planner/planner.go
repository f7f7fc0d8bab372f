// Package planner decides which provider each of a caller's requests goes to, and when.
//
// It forecasts when each provider's slots come free, and gives each request, oldest first, the slot in
// which it would finish soonest. A request is bound to a provider only when that slot is free or is
// about to be, so a wrong forecast costs little. The planner reads no clock and takes no lock.
package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// The forecast covers this many requests of each line beyond those that it can send. A provider that
	// is only worth using further back than that would add less than 2% to the rate.
	lookahead = 64
	// A request that waits at one provider moves to another only to finish in this share of the time.
	recallGain = 0.8
	// A request that moves loses its turn, so it stays twice as long as this before its second move, and so on.
	recallPause = 250 * time.Millisecond
	// A provider that has refused a request is sent no other for this long, unless one of ours ends there.
	refusalPause = 500 * time.Millisecond
	// A provider that has read the request's prefix wins a near tie. Measurements are not finer than this.
	warmTolerance = 100 * time.Millisecond
	remembered    = 8192
)

// Option is one way to serve a request.
type Option struct {
	Provider proto.DID
	// Work is the model or the tool. Speed is measured for each one at each provider.
	Work string
	// Group tells a provider's sets of slots apart, if it has several.
	Group string
	// Slots is how many missions the group runs at once, and Places how many more of ours may wait there.
	Slots, Places int
	// Delay passes before the work can start, as when a model must be loaded.
	Delay time.Duration
	// WarmBytes is how much of the request the provider need not read again.
	WarmBytes int
}

// State says how far a request has come.
type State int

// The states of a request.
const (
	// Idle is a request that the planner does not hold.
	Idle State = iota
	// Waiting is a request in the caller's own queue.
	Waiting
	// Queued is a request that waits in a provider's queue.
	Queued
	// Recalled is a Queued request that should be taken back, because another provider would be sooner.
	Recalled
	// Running is a request that holds a slot.
	Running
)

// Request is one mission. It keeps its place in the order of arrival through all its attempts.
type Request struct {
	// Line is the same for requests that need the same of a provider.
	Line string
	// Bytes is the size of the input. Writes is true if the output comes bit by bit, up to MaxOutputBytes if that is set.
	Bytes, MaxOutputBytes int
	Writes                bool
	// Notify is called when Plan binds the request or recalls it.
	Notify func()

	arrival uint64
	state   State
	choices []choice
	bound   choice
	// since is when the request was bound or started to run, and expected is how long it should run.
	since    time.Time
	expected time.Duration
	recalls  int
}

// State returns how far the request has come.
func (r *Request) State() State { return r.state }

// Bound returns the option that the request was last bound to.
func (r *Request) Bound() Option { return r.bound.Option }

// choice is an Option with what the planner knows of it.
type choice struct {
	Option
	group *group
	speed *speed
}

type key struct {
	provider proto.DID
	name     string
}

// Planner holds a caller's requests until each has a slot.
type Planner struct {
	// pending holds the requests that are not yet running, in the order of their arrival.
	pending []*Request
	// lines counts the pending requests of each line.
	lines    fair.Pool[string]
	arrivals uint64
	groups   *simplelru.LRU[key, *group]
	speeds   *simplelru.LRU[key, *speed]
	// usualOutput is the running average of the size of an answer.
	usualOutput float64
	plans       uint64
}

// New returns a Planner that has measured nothing.
func New() *Planner {
	groups, _ := simplelru.NewLRU[key, *group](remembered, nil) // It fails only for a size below one.
	speeds, _ := simplelru.NewLRU[key, *speed](remembered, nil)
	return &Planner{groups: groups, speeds: speeds}
}

func obtain[V any](known *simplelru.LRU[key, *V], name key) *V {
	value, ok := known.Get(name)
	if !ok {
		value = new(V)
		known.Add(name, value)
	}
	return value
}

// Pending is how many requests are not yet running.
func (p *Planner) Pending() int { return len(p.pending) }

// Submit makes an idle request wait for one of the options, or replaces the options of one that waits.
func (p *Planner) Submit(r *Request, options []Option) {
	r.choices = slices.Grow(r.choices[:0], len(options))
	for _, option := range options {
		slots := obtain(p.groups, key{option.Provider, option.Group})
		slots.slots, slots.places = max(1, option.Slots), option.Places
		r.choices = append(r.choices, choice{option, slots, obtain(p.speeds, key{option.Provider, option.Work})})
	}
	if r.arrival == 0 {
		p.arrivals++
		r.arrival = p.arrivals
	}
	if r.state == Idle {
		p.setState(r, Waiting)
	}
}

func (p *Planner) setState(r *Request, state State) {
	r.state = state
	i, listed := slices.BinarySearchFunc(p.pending, r.arrival, func(other *Request, arrival uint64) int { return cmp.Compare(other.arrival, arrival) })
	switch pending := state != Idle && state != Running; {
	case pending && !listed:
		p.pending = slices.Insert(p.pending, i, r)
		p.lines.Add(r.Line, 1)
	case listed && !pending:
		p.pending = slices.Delete(p.pending, i, i+1)
		p.lines.Release(r.Line, 1)
	}
}

// Plan binds and recalls the requests that are due. Call it after each event, and now and then while
// any are pending, since a mission that runs over its time changes the forecast.
func (p *Planner) Plan(now time.Time) {
	p.plans++
	var started []*Request
	// For each line, seen counts the requests that this plan has placed, and left those of them that still wait.
	seen, left, unseen := make(map[string]int), make(map[string]int), len(p.pending)
	for _, r := range p.pending {
		if unseen == 0 {
			break
		}
		if left[r.Line] == lookahead {
			continue
		}
		p.place(r, now)
		unseen--
		seen[r.Line]++
		if r.state == Running {
			started = append(started, r)
		}
		if r.state == Waiting {
			left[r.Line]++
		}
		if left[r.Line] == lookahead {
			unseen -= p.lines.Held(r.Line) - seen[r.Line]
		}
	}
	for _, r := range started {
		p.setState(r, Running)
	}
}

// place enters the request in the forecast, and acts if its turn has come.
func (p *Planner) place(r *Request, now time.Time) {
	best, current := p.compare(r, now)
	if best.group == nil {
		return
	}
	if r.state == Queued && current.group != nil {
		settled := r.recalls == 0 || now.Sub(r.since) >= recallPause<<min(r.recalls, 16)
		if !settled || !best.group.accepts(now) || best.group == current.group || float64(best.finish) > recallGain*float64(current.finish) {
			current.group.occupy(current.duration)
			return
		}
		r.state, r.recalls = Recalled, r.recalls+1
		r.Notify()
	}
	if r.state == Waiting && best.group.accepts(now) {
		r.state = Queued
		if best.group.hasFreeSlot() {
			r.state = Running
		}
		r.bind(best.choice, now)
		r.expected = best.duration
		r.Notify()
	}
	if r.state != Running && !best.group.hasFreeSlot() {
		best.group.openPlaces-- // A later request must not take the place ahead of this one.
	}
	best.group.occupy(best.duration)
}

func (r *Request) bind(to choice, now time.Time) {
	r.bound, r.since = to, now
	to.group.missions = append(to.group.missions, r)
}

func (r *Request) unbind() {
	r.bound.group.missions = slices.DeleteFunc(r.bound.group.missions, func(other *Request) bool { return other == r })
}

// estimate is how long a request would run on a choice, and how long from now it would finish.
type estimate struct {
	choice
	duration, finish time.Duration
}

// compare returns the request's best estimate, and the one for the provider where it is queued.
func (p *Planner) compare(r *Request, now time.Time) (best, current estimate) {
	guess := p.guess(r, now)
	for _, c := range r.choices {
		duration, measured := p.duration(r, c, now)
		c.group.forecast(p.plans, cmp.Or(duration, guess), now)
		if !measured {
			duration = max(guess, c.group.longestRun)
		}
		e := estimate{c, duration + c.Delay, c.group.finish(duration+c.Delay, now)}
		if c.WarmBytes > 0 {
			e.finish -= warmTolerance
		}
		if best.group == nil || e.finish < best.finish {
			best = e
		}
		if r.state == Queued && c.Option == r.bound.Option {
			current = e
		}
	}
	return best, current
}

// Report takes in what a provider says in a reply to the request: whether the request waits for a
// slot there, and how many missions of other callers are ahead of a new one.
func (p *Planner) Report(r *Request, queued bool, others int, now time.Time) {
	if r.state == Idle {
		return
	}
	switch {
	case queued && r.state == Running:
		p.setState(r, Queued)
	case !queued && r.state != Running:
		p.setState(r, Running)
		r.since = now
	}
	r.bound.group.report(queued, others, now)
}

// Refused notes that the request's provider had no room for it. Call Remove after it.
func (p *Planner) Refused(r *Request, now time.Time) {
	if r.state != Idle {
		r.bound.group.pausedUntil = now.Add(refusalPause)
	}
}

// Finished measures the request's provider by a mission that succeeded. Call Remove after it.
func (p *Planner) Finished(r *Request, firstOutput time.Time, outputBytes int, now time.Time) {
	if r.state == Idle {
		return
	}
	r.bound.group.pausedUntil = time.Time{}
	if r.bound.Delay > 0 {
		return // The time went into loading the model.
	}
	r.bound.speed.observe(r.Bytes-r.bound.WarmBytes, outputBytes, max(0, firstOutput.Sub(r.since)), now.Sub(firstOutput), now)
	if outputBytes > 0 {
		p.usualOutput += (float64(outputBytes) - p.usualOutput) / min(8, float64(r.bound.speed.samples))
	}
}

// Remove makes the request idle.
func (p *Planner) Remove(r *Request) {
	if r.state > Waiting {
		r.unbind()
	}
	p.setState(r, Idle)
}
