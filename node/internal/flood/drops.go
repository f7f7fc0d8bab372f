package flood

import (
	"maps"
	"sync"
)

// The reasons for which a message is dropped.
const (
	dropRate       = "rate"
	dropCongested  = "congested"
	DropInvalid    = "invalid"
	DropAuthor     = "wrong_author"
	DropNotAllowed = "not_allowed"
	DropClock      = "clock"
	DropStale      = "stale"
	DropRosterFull = "roster_full"
	dropTopic      = "other_topic"
	dropSlowPeer   = "slow_peer"
)

// Drops counts drops by their reason.
type Drops struct {
	mu     sync.Mutex
	counts map[string]uint64
}

// Add counts one.
func (d *Drops) Add(reason string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts == nil {
		d.counts = make(map[string]uint64)
	}
	d.counts[reason]++
}

// Counts returns a copy of the counts.
func (d *Drops) Counts() map[string]uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.counts)
}
