package mission

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A bid can be assigned, and an assignment used, for this long.
	assignmentLife = 60 * time.Second
	// No offer passes the clock check for longer than this, so a replay is recognised until then.
	replayWindow = 2 * proto.MaxClockSkew
	// The table forgets its oldest bids beyond this many. A replay of one of those offers could give a
	// new assignment only to the caller that made it.
	maxBids = 16384
	// When bids run short, the more open ones a caller has, up to this many, the sooner it goes without.
	manyOpenBids = 64
)

type missionKey struct {
	caller proto.DID
	id     string
}

// bidTable remembers the offers that a provider has bid on, and what became of each.
type bidTable struct {
	bids *simplelru.LRU[missionKey, *madeBid]
	// open counts each caller's bids that no mission has used yet, and served counts the others.
	open, served fair.Pool[proto.DID]
	// pace keeps bids within the rate that other nodes accept. Above it they would drop bids at random.
	pace *rate.Limiter
}

type madeBid struct {
	made, expires time.Time
	// assigned is closed when the assignment arrives.
	assigned         chan struct{}
	isAssigned, used bool
}

func newBidTable() *bidTable {
	t := &bidTable{pace: rate.NewLimiter(OffersPerSecond*0.95, OfferBurst)}
	t.bids, _ = simplelru.NewLRU(maxBids, func(key missionKey, forgotten *madeBid) { // It fails only for a size below one.
		if forgotten.used {
			t.served.Release(key.caller, 1)
		} else {
			t.open.Release(key.caller, 1)
		}
	})
	return t
}

// affords takes one bid from the provider's allowance. The last part of that is kept for callers
// with few open bids, and for those that have been served.
func (t *bidTable) affords(caller proto.DID, now time.Time) bool {
	reserved := float64(min(t.open.Held(caller), manyOpenBids)) * OfferBurst / 8 / manyOpenBids
	if t.served.Held(caller) == 0 {
		reserved += OfferBurst / 8
	}
	return t.pace.TokensAt(now) > reserved && t.pace.AllowN(now, 1)
}

// add records a bid, and reports false for an offer that was seen before.
func (t *bidTable) add(key missionKey, now time.Time) bool {
	for _, oldest, ok := t.bids.GetOldest(); ok && now.Sub(oldest.made) > replayWindow; _, oldest, ok = t.bids.GetOldest() {
		t.bids.RemoveOldest()
	}
	if t.bids.Contains(key) {
		return false
	}
	t.bids.Add(key, &madeBid{made: now, expires: now.Add(assignmentLife), assigned: make(chan struct{})})
	t.open.Add(key.caller, 1)
	return true
}

// find returns the mission's bid, or nil if there is none, or it has expired or been used.
func (t *bidTable) find(key missionKey, now time.Time) *madeBid {
	bid, ok := t.bids.Peek(key)
	if !ok || bid.used || now.After(bid.expires) {
		return nil
	}
	return bid
}

// assign records an assignment, which counts only for a bid that is still open.
func (t *bidTable) assign(key missionKey, now time.Time) {
	if bid := t.find(key, now); bid != nil && !bid.isAssigned {
		bid.isAssigned, bid.expires = true, now.Add(assignmentLife)
		close(bid.assigned)
	}
}

// use spends the mission's assignment, and reports whether it had one.
func (t *bidTable) use(key missionKey, now time.Time) bool {
	bid := t.find(key, now)
	if bid == nil || !bid.isAssigned {
		return false
	}
	bid.used = true
	t.open.Release(key.caller, 1)
	t.served.Add(key.caller, 1)
	return true
}
