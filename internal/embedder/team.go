package embedder

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// spinTime is how long a thread polls before it sleeps. The loops of a one-word pass
	// are shorter than a sleep and its wake-up.
	spinTime = 100 * time.Microsecond
	// yieldInterval is how often a busy thread lets other goroutines, such as Pulse, run.
	yieldInterval = time.Millisecond
)

// team runs parallel loops. Its leader takes part, and never waits for a helper that has not
// taken a task, so a busy machine slows a loop only by the cores that it takes away.
type team struct {
	members []member // the leader first
	current atomic.Pointer[loop]
}

type member struct {
	asleep  atomic.Bool
	alarm   chan struct{}
	yielded time.Time
	_       [64]byte // members write to different cache lines
}

// loop gives each member a range of tasks. Neighbouring tasks read neighbouring memory, so a
// member helps with others' ranges only after its own.
type loop struct {
	task   func(member, index int) // nil dismisses the helpers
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
		t.members[i].alarm = make(chan struct{}, 1)
	}
	return t
}

// assemble starts the helpers, which stay until dismiss.
func (t *team) assemble() (dismiss func()) {
	t.current.Store(nil)
	var helpers sync.WaitGroup
	for id := 1; id < len(t.members); id++ {
		helpers.Go(func() { t.help(id) })
	}
	return func() {
		t.publish(&loop{})
		helpers.Wait()
	}
}

// each runs task for every index below count, and returns when all are done.
func (t *team) each(count int, task func(member, index int)) {
	if count == 1 {
		task(0, 0)
		return
	}
	size := len(t.members)
	l := &loop{task: task, ranges: make([]taskRange, size)}
	l.left.Store(int32(count))
	for i := range l.ranges {
		l.ranges[i].next.Store(int32(i * count / size))
		l.ranges[i].end = int32((i + 1) * count / size)
	}
	t.publish(l)
	t.work(0, l)
	t.members[0].await(func() bool { return l.left.Load() == 0 })
}

func (t *team) publish(l *loop) {
	t.current.Store(l)
	for id := 1; id < len(t.members); id++ {
		t.members[id].wake()
	}
}

func (t *team) help(id int) {
	var l *loop
	for {
		t.members[id].await(func() bool { return t.current.Load() != l })
		if l = t.current.Load(); l.task == nil {
			return
		}
		t.work(id, l)
	}
}

func (t *team) work(id int, l *loop) {
	var done int32
	for i := range l.ranges {
		r := &l.ranges[(id+i)%len(l.ranges)]
		for next := r.next.Add(1); next <= r.end; next = r.next.Add(1) {
			l.task(id, int(next-1))
			done++
		}
	}
	if done > 0 && l.left.Add(-done) == 0 && id != 0 {
		t.members[0].wake()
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
		m.asleep.Store(true)
		if ready() && m.asleep.CompareAndSwap(true, false) {
			return
		}
		<-m.alarm
	}
}

func (m *member) wake() {
	if m.asleep.Load() && m.asleep.CompareAndSwap(true, false) {
		m.alarm <- struct{}{}
	}
}
