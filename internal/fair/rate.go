package fair

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// A peer's recent use is about what it has spent in this long.
const useMemory = 10 * time.Second

// Limit is a token bucket. The zero value is no limit.
type Limit struct {
	PerSecond float64
	Burst     int
}

func (l Limit) bucket() *rate.Limiter {
	if l == (Limit{}) {
		return nil
	}
	return rate.NewLimiter(rate.Limit(l.PerSecond), l.Burst)
}

// RateConfig sets up a Rate.
type RateConfig struct {
	// Each limits every peer by itself.
	Each Limit
	// Total limits all peers together. A peer must leave as much of it as it has used lately, so
	// the total runs out first for those that use the most.
	Total Limit
	// Peers is how many peers are remembered. The one that has been quiet for longest is forgotten first.
	Peers int
}

// Rate limits how fast each peer may spend something, such as messages or bytes.
type Rate[Peer comparable] struct {
	each     Limit
	total    *rate.Limiter
	accounts *simplelru.LRU[Peer, *account]
}

type account struct {
	bucket *rate.Limiter
	used   float64
	usedAt time.Time
}

func (a *account) recentUse(now time.Time) float64 {
	return a.used * math.Exp(min(0, a.usedAt.Sub(now).Seconds())/useMemory.Seconds())
}

// NewRate returns a Rate in which every bucket is full.
func NewRate[Peer comparable](config RateConfig) *Rate[Peer] {
	accounts, _ := simplelru.NewLRU[Peer, *account](max(1, config.Peers), nil) // It fails only for a size below one.
	return &Rate[Peer]{each: config.Each, total: config.Total.bucket(), accounts: accounts}
}

// Take charges the peer if it can afford the cost, and reports whether it could.
func (r *Rate[Peer]) Take(peer Peer, cost int, now time.Time) bool {
	if !r.Affords(peer, cost, now) {
		return false
	}
	r.Charge(peer, cost, now)
	return true
}

// Affords reports whether the peer may spend the cost now. It charges nothing.
func (r *Rate[Peer]) Affords(peer Peer, cost int, now time.Time) bool {
	own := r.account(peer)
	if own.bucket != nil && own.bucket.TokensAt(now) < float64(cost) {
		return false
	}
	return r.total == nil || r.total.TokensAt(now) >= float64(cost)+own.recentUse(now)
}

// Charge spends the cost whether or not the peer can afford it. It is for a cost that is known only afterwards.
func (r *Rate[Peer]) Charge(peer Peer, cost int, now time.Time) {
	own := r.account(peer)
	if own.bucket != nil {
		own.bucket.ReserveN(now, min(cost, own.bucket.Burst()))
	}
	if r.total != nil {
		r.total.ReserveN(now, min(cost, r.total.Burst()))
		own.used, own.usedAt = own.recentUse(now)+float64(cost), now
	}
}

func (r *Rate[Peer]) account(peer Peer) *account {
	own, known := r.accounts.Get(peer)
	if !known {
		own = &account{bucket: r.each.bucket()}
		r.accounts.Add(peer, own)
	}
	return own
}
