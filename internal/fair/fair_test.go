package fair

import (
	"testing"
	"time"
)

func count(take func() bool) (taken int) {
	for take() {
		taken++
	}
	return taken
}

func TestAGreedyPeerLeavesRoomInAPool(t *testing.T) {
	pool := Pool[string]{Size: 90, SpareDivisor: 2}
	greedy := count(func() bool { return pool.Take("greedy", 1) })
	late := count(func() bool { return pool.Take("late", 1) })
	if greedy != 60 || late != 20 || pool.Free() != 10 || pool.Shortfall("new", 15) != 12 {
		t.Fatalf("greedy %d, late %d, free %d, shortfall %d", greedy, late, pool.Free(), pool.Shortfall("new", 15))
	}
	pool.Release("greedy", greedy)
	if pool.Holders() != 1 || pool.Used() != late || pool.Held("greedy") != 0 {
		t.Fatalf("after a release: %+v", pool)
	}
}

func TestEachPeerHasItsOwnRate(t *testing.T) {
	limit, now := NewRate[string](RateConfig{Each: Limit{PerSecond: 10, Burst: 20}, Peers: 8}), time.Now()
	for _, step := range []struct {
		peer  string
		after time.Duration
		want  int
	}{{"a", 0, 10}, {"b", 0, 10}, {"a", time.Second, 5}} {
		if got := count(func() bool { return limit.Take(step.peer, 2, now.Add(step.after)) }); got != step.want {
			t.Errorf("%+v: took %d", step, got)
		}
	}
}

func TestATotalRateRunsOutFirstForTheHeaviestUser(t *testing.T) {
	limit, now := NewRate[string](RateConfig{Total: Limit{PerSecond: 100, Burst: 1000}, Peers: 8}), time.Now()
	flooded := 0
	for range 600 {
		now = now.Add(100 * time.Millisecond)
		flooded += count(func() bool { return limit.Take("flood", 1, now) })
		if !limit.Take("quiet", 1, now) {
			t.Fatal("the quiet peer was refused")
		}
	}
	if flooded < 4000 || flooded > 6400 {
		t.Fatalf("the flood took %d in a minute", flooded)
	}
}
