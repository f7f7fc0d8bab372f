package embedder

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// leader is the member that the calling goroutine plays.
	leader = 0
	// spinTime is how long a thread polls before it sleeps. The loops of a one-word pass
	// are shorter than a sleep and its wake-up.
	spinTime = 100 * time.Microsecond
	// yieldInterval is how often a busy thread lets other goroutines, such as Pulse, run.
	yieldInterval = time.Millisecond
)

// team is a pool of threads, its members, that runs parallel loops on two levels. The outer one
// gives members whole lanes, so that their data stays in their own caches. Each lane is a series
// of inner loops, and a member without a lane helps with those.
//
// Whoever starts a loop works on it too, and never waits for a member that has not taken a
// task, so a busy machine slows the team only by the cores that it takes away.
type team struct {
	members   []member
	lanes     atomic.Pointer[loop]
	published atomic.Uint64 // changes whenever there is something new to look at
	stopped   atomic.Bool
}

type member struct {
	inner   atomic.Pointer[loop]
	asleep  atomic.Bool
	wakeup  chan struct{}
	yielded time.Time
	_       [64]byte // members write to different cache lines
}

// loop gives each member a range of tasks. Neighbouring tasks read neighbouring memory, so a
// member turns to others' ranges only after its own.
type loop struct {
	owner  int
	task   func(member, index int)
	ranges []taskRange
	left   atomic.Int32
}

type taskRange struct {
	next atomic.Int32
	end  int32
	_    [56]byte
}

func newTeam(size int) *team {
	t := &team{members: make([]member, size)}
	for i := range t.members {
		t.members[i].wakeup = make(chan struct{}, 1)
	}
	return t
}

// startHelpers starts a goroutine for each member but the leader. They run until stop is called.
func (t *team) startHelpers() (stop func()) {
	t.stopped.Store(false)
	var helpers sync.WaitGroup
	for id := 1; id < len(t.members); id++ {
		helpers.Go(func() { t.helpUntil(id, t.stopped.Load) })
	}
	return func() {
		t.stopped.Store(true)
		t.announce()
		helpers.Wait()
	}
}

// eachLane runs an outer loop, whose tasks may call each. Only the leader calls it.
func (t *team) eachLane(count int, task func(member, lane int)) {
	if l := t.start(&t.lanes, leader, count, task); l != nil {
		t.helpUntil(leader, l.finished)
	}
}

// each runs task for every index below count, on the calling member and any that are free.
func (t *team) each(member, count int, task func(member, index int)) {
	m := &t.members[member]
	if l := t.start(&m.inner, member, count, task); l != nil {
		t.work(member, l)
		m.await(l.finished)
	}
}

// start publishes a loop, or runs it at once if it has a single task.
func (t *team) start(slot *atomic.Pointer[loop], owner, count int, task func(member, index int)) *loop {
	if count == 1 {
		task(owner, 0)
		return nil
	}
	size := len(t.members)
	l := &loop{owner: owner, task: task, ranges: make([]taskRange, size)}
	l.left.Store(int32(count))
	for i := range l.ranges {
		l.ranges[i].next.Store(int32(divideUp(i*count, size)))
		l.ranges[i].end = int32(divideUp((i+1)*count, size))
	}
	slot.Store(l)
	t.announce()
	return l
}

func (l *loop) finished() bool { return l.left.Load() == 0 }

func (t *team) announce() {
	t.published.Add(1)
	for id := range t.members {
		t.members[id].wake()
	}
}

func (t *team) helpUntil(id int, done func() bool) {
	for !done() {
		seen := t.published.Load()
		t.work(id, t.lanes.Load())
		for i := range t.members {
			t.work(id, t.members[(id+i)%len(t.members)].inner.Load())
		}
		t.members[id].await(func() bool { return t.published.Load() != seen || done() })
	}
}

func (t *team) work(id int, l *loop) {
	if l == nil || l.finished() {
		return
	}
	var done int32
	for i := range l.ranges {
		r := &l.ranges[(id+i)%len(l.ranges)]
		for r.next.Load() < r.end {
			if next := r.next.Add(1); next <= r.end {
				l.task(id, int(next-1))
				done++
			}
		}
	}
	if done > 0 && l.left.Add(-done) == 0 {
		t.members[l.owner].wake()
	}
	if m := &t.members[id]; time.Since(m.yielded) > yieldInterval {
		runtime.Gosched()
		m.yielded = time.Now()
	}
}

// await returns once ready holds. Whoever makes it hold calls wake afterwards.
func (m *member) await(ready func() bool) {
	for start := time.Now(); time.Since(start) < spinTime; {
		for range 200 {
			if ready() {
				return
			}
		}
		if time.Since(start) == 0 {
			break // a coarse or simulated clock
		}
	}
	for !ready() {
		// QEMU's ARM on an x86 host lets the next load overtake a Store, which loses the wake-up. A Swap keeps the order.
		m.asleep.Swap(true)
		if ready() && m.asleep.CompareAndSwap(true, false) {
			return
		}
		<-m.wakeup
	}
}

func (m *member) wake() {
	if m.asleep.Load() && m.asleep.CompareAndSwap(true, false) {
		m.wakeup <- struct{}{}
	}
}
