package mission

import (
	"container/list"
	"time"

	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A bid can be assigned, and an assignment used, for this long.
	assignmentLife = 60 * time.Second
	// No offer passes the clock check for longer than this, so a replay is known until then.
	replayWindow = 2 * proto.MaxClockSkew
	// The book forgets its oldest missions beyond this many. A replay of one of those could give a
	// new assignment only to the caller that it belongs to.
	maxBookEntries = 16384
	// When bids run short, the more open ones a caller has, up to this many, the sooner it goes without.
	manyOpenBids = 64
)

type missionKey struct {
	caller proto.DID
	id     string
}

type bookState int

const (
	unknown bookState = iota
	bidOn
	assigned
	used
)

// book remembers the offers that a provider has bid on, and what became of each.
type book struct {
	entries map[missionKey]*bookEntry
	byAge   list.List
	// open counts, by caller, the entries that are not yet used.
	open map[proto.DID]int
	// served counts, by caller, the entries that have been used.
	served map[proto.DID]int
	// pace keeps bids within what the swarm takes from one node, which would drop any of them.
	pace *rate.Limiter
}

type bookEntry struct {
	key           missionKey
	state         bookState
	opened, moved time.Time
}

func newBook() *book {
	return &book{
		entries: make(map[missionKey]*bookEntry), open: make(map[proto.DID]int), served: make(map[proto.DID]int),
		pace: rate.NewLimiter(OffersPerSecond*0.95, OfferBurst),
	}
}

// affords takes one bid from the provider's allowance. The last part of that is kept for callers
// with few open bids, and for those that have been served.
func (b *book) affords(caller proto.DID, now time.Time) bool {
	reserved := float64(min(b.open[caller], manyOpenBids)) * OfferBurst / 8 / manyOpenBids
	if b.served[caller] == 0 {
		reserved += OfferBurst / 8
	}
	return b.pace.TokensAt(now) > reserved && b.pace.AllowN(now, 1)
}

// bid records a bid, and reports false for an offer that was seen before.
func (b *book) bid(key missionKey, now time.Time) bool {
	for oldest := b.byAge.Front(); oldest != nil; oldest = b.byAge.Front() {
		entry, _ := oldest.Value.(*bookEntry)
		if b.byAge.Len() < maxBookEntries && now.Sub(entry.opened) <= replayWindow {
			break
		}
		if entry.state == used {
			countDown(b.served, entry.key.caller)
		} else {
			countDown(b.open, entry.key.caller)
		}
		b.byAge.Remove(oldest)
		delete(b.entries, entry.key)
	}
	if b.entries[key] != nil {
		return false
	}
	entry := &bookEntry{key: key, state: bidOn, opened: now, moved: now}
	b.entries[key] = entry
	b.byAge.PushBack(entry)
	b.open[key.caller]++
	return true
}

func (b *book) state(key missionKey, now time.Time) bookState {
	entry := b.entries[key]
	if entry == nil || (entry.state != used && now.Sub(entry.moved) > assignmentLife) {
		return unknown
	}
	return entry.state
}

// assign records an assignment, which counts only for a bid that is still open.
func (b *book) assign(key missionKey, now time.Time) {
	if b.state(key, now) == bidOn {
		b.entries[key].state, b.entries[key].moved = assigned, now
	}
}

// claim uses up the mission's assignment if it has one, and returns the state that it found.
func (b *book) claim(key missionKey, now time.Time) bookState {
	state := b.state(key, now)
	if state == assigned {
		b.entries[key].state = used
		countDown(b.open, key.caller)
		b.served[key.caller]++
	}
	return state
}

func countDown(counts map[proto.DID]int, did proto.DID) {
	if counts[did]--; counts[did] == 0 {
		delete(counts, did)
	}
}
