package node

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

// GossipSub remembers each new message's id for up to three minutes, so the faster the machine,
// the more memory a long flood would take.
const (
	newGossipPerSecond = 2000
	newGossipBurst     = 60_000
	// A sender's use is about what it has brought in this long.
	useMemory = 10 * time.Second
)

// allowance shares one rate of new messages among senders. Each must leave as much of it as it has
// used lately, so it runs out first for those that bring the most.
type allowance struct {
	left *rate.Limiter
	uses *simplelru.LRU[peer.ID, use]
}

type use struct {
	count float64
	at    time.Time
}

func (u use) fadedTo(now time.Time) float64 {
	return u.count * math.Exp(u.at.Sub(now).Seconds()/useMemory.Seconds())
}

func newAllowance() allowance {
	uses, _ := simplelru.NewLRU[peer.ID, use](maxConnections, nil) // It fails only for a size below one.
	return allowance{rate.NewLimiter(newGossipPerSecond, newGossipBurst), uses}
}

func (a allowance) admits(sender peer.ID, now time.Time) bool {
	used, _ := a.uses.Peek(sender)
	return a.left.TokensAt(now) > used.fadedTo(now)
}

// charge is for a message that was admitted and has turned out to be new.
func (a allowance) charge(sender peer.ID, now time.Time) {
	used, _ := a.uses.Peek(sender)
	a.uses.Add(sender, use{used.fadedTo(now) + 1, now})
	a.left.ReserveN(now, 1)
}
