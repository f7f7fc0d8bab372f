package planner

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/proto"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // A default, which the command line overrides.
	m.Run()
}

var epoch = time.Unix(1_800_000_000, 0)

func submit(p *Planner, now time.Time, line string, options ...Option) *Request {
	r := &Request{Line: line, Notify: func() {}}
	p.Submit(r, options)
	p.Plan(now)
	return r
}

// measure runs one request on the option, which takes that long and ends at epoch.
func measure(p *Planner, option Option, took time.Duration) {
	r := submit(p, epoch.Add(-took), "", option)
	p.Finished(r, epoch, 0, epoch)
	p.Remove(r)
}

func TestALongLineDoesNotHoldUpAnother(t *testing.T) {
	p := New()
	for range 10 * lookahead {
		submit(p, epoch, "busy", Option{Provider: "a", Slots: 1, Places: 1})
	}
	if r := submit(p, epoch, "idle", Option{Provider: "b", Slots: 1}); r.State() != Running {
		t.Errorf("its state is %d", r.State())
	}
}

func TestWhatWasMeasuredOutranksDeclaredSlots(t *testing.T) {
	p, boaster, modest := New(), Option{Provider: "boaster", Slots: 100, Places: 1}, Option{Provider: "modest", Slots: 1, Places: 1}
	measure(p, boaster, 10*time.Second)
	measure(p, modest, time.Second)
	for i := range 9 {
		if r := submit(p, epoch, "", boaster, modest); r.State() != Waiting && r.Bound() != modest {
			t.Fatalf("request %d went to the slow provider", i)
		}
	}
}

func TestASlowProviderGetsAnotherTryInTime(t *testing.T) {
	p, slow, fast := New(), Option{Provider: "slow", Slots: 1}, Option{Provider: "fast", Slots: 1}
	measure(p, slow, time.Minute)
	for range 3 {
		measure(p, fast, time.Second)
	}
	for after, want := range map[time.Duration]Option{30 * time.Second: fast, 2 * time.Minute: slow} {
		r := submit(p, epoch.Add(after), "", slow, fast)
		if r.Bound() != want {
			t.Errorf("after %s it went to %s", after, r.Bound().Provider)
		}
		p.Remove(r)
	}
}

// Two providers that are both busy with other callers each look free from the other's queue.
func TestARequestDoesNotKeepLosingItsTurn(t *testing.T) {
	p, options := New(), []Option{{Provider: "a", Slots: 1, Places: 1}, {Provider: "b", Slots: 1, Places: 1}}
	r := submit(p, epoch, "", options...)
	p.Report(r, true, 1, epoch)
	moves := 0
	for now := epoch; now.Before(epoch.Add(10 * time.Minute)); now = now.Add(50 * time.Millisecond) {
		p.Plan(now)
		if r.State() == Recalled {
			moves++
			p.Remove(r)
			p.Submit(r, options)
			p.Plan(now)
			p.Report(r, true, 1, now)
		}
	}
	if moves == 0 || moves > 12 {
		t.Errorf("it moved %d times", moves)
	}
}

func TestAProviderGetsNoMoreThanItsSlotsAndPlacesAndEveryRequestIsServed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, now := New(), epoch
		options := make([]Option, rapid.IntRange(1, 4).Draw(t, "providers"))
		for i := range options {
			options[i] = Option{Provider: proto.DID(fmt.Sprint(i)), Slots: rapid.IntRange(1, 3).Draw(t, "slots")}
		}
		requests := make(map[int]*Request)
		for i := range rapid.IntRange(1, 150).Draw(t, "requests") {
			first := rapid.IntRange(0, len(options)-1).Draw(t, "first option")
			requests[i] = submit(p, now, fmt.Sprint(first), options[first:]...)
		}
		for len(requests) > 0 {
			running, oldest := make(map[Option]int), -1
			for i, r := range requests {
				if r.State() == Running {
					running[r.Bound()]++
					if running[r.Bound()] > r.Bound().Slots {
						t.Fatalf("too many run on %+v", r.Bound())
					}
					if oldest < 0 || i < oldest {
						oldest = i
					}
				}
			}
			if oldest < 0 {
				t.Fatalf("%d requests wait, and none runs", len(requests))
			}
			now = now.Add(time.Duration(rapid.IntRange(0, 5000).Draw(t, "ms")) * time.Millisecond)
			p.Finished(requests[oldest], now, 0, now)
			p.Remove(requests[oldest])
			delete(requests, oldest)
			p.Plan(now)
		}
		if p.Pending() != 0 || p.lines.Used() != 0 {
			t.Fatalf("%d are left pending", p.Pending())
		}
	})
}
