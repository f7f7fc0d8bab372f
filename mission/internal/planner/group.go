package planner

import (
	"slices"
	"time"
)

const (
	// Missions that share an engine slow each other, so the last free slot counts as this much slower than the first.
	crowding = 0.25
	// What a provider said of other callers' missions holds for at least this long.
	reportLife = time.Second
	// A report of more missions than this for each slot changes no choice.
	maxOthersPerSlot = 16
)

// group is a set of slots at one provider.
type group struct {
	slots, places int
	// missions are ours that are bound here.
	missions []*Request
	// others is how many missions of other callers were ahead of a new one at the time reported.
	others      int
	reported    time.Time
	pausedUntil time.Time

	// The rest is the forecast of one plan. free holds, sorted, how long each slot stays busy.
	plan       uint64
	free       []time.Duration
	openPlaces int
	longestRun time.Duration
}

func (g *group) report(queued bool, others int, now time.Time) {
	if queued { // Whatever the provider declares, each slot that we do not hold is taken.
		others = max(others, g.slots-g.count(Running))
	}
	g.others, g.reported = min(others, maxOthersPerSlot*g.slots), now
}

func (g *group) count(state State) (count int) {
	for _, r := range g.missions {
		if r.state == state {
			count++
		}
	}
	return count
}

// remaining is how long a mission still needs. The longer one has run, the longer it is likely to go on.
func remaining(expected, elapsed time.Duration) time.Duration {
	return max(expected-elapsed, elapsed/2, 1)
}

// forecast starts the plan's forecast from the missions that run now. Other callers' missions are taken to last the usual time.
func (g *group) forecast(plan uint64, usual time.Duration, now time.Time) {
	if g.plan == plan {
		return
	}
	g.plan, g.free, g.longestRun = plan, append(g.free[:0], make([]time.Duration, g.slots)...), 0
	queued := len(g.missions) - g.count(Running)
	g.openPlaces = g.places - queued
	for _, r := range g.missions {
		if r.state == Running {
			g.occupy(remaining(r.expected, now.Sub(r.since)))
			g.longestRun = max(g.longestRun, now.Sub(r.since))
		}
	}
	age := now.Sub(g.reported)
	if queued == 0 && age > max(reportLife, usual) {
		g.others = 0
	}
	for range g.others {
		g.occupy(remaining(usual, age))
	}
}

// occupy adds work to the slot that comes free first.
func (g *group) occupy(duration time.Duration) {
	until := g.free[0] + max(1, duration)
	after, _ := slices.BinarySearch(g.free, until)
	copy(g.free, g.free[1:after])
	g.free[after-1] = until
}

func (g *group) hasFreeSlot() bool { return g.free[0] == 0 }

// accepts reports whether a request can be sent now, to run or to wait.
func (g *group) accepts(now time.Time) bool {
	return !now.Before(g.pausedUntil) && (g.hasFreeSlot() || g.openPlaces > 0)
}

// finish is how long from now work of that duration would end.
func (g *group) finish(duration time.Duration, now time.Time) time.Duration {
	idle, _ := slices.BinarySearch(g.free, 1)
	if idle > 0 {
		duration += time.Duration(crowding * float64(duration) * float64(len(g.free)-idle) / float64(len(g.free)))
	}
	if now.Before(g.pausedUntil) {
		return max(g.free[0], g.pausedUntil.Sub(now)) + duration
	}
	return g.free[0] + duration
}
