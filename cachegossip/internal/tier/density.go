// Package tier decides what the cache keeps: the index of sealed entries, and the
// small tiers of opened ones. Its types read no clock and are not safe for concurrent use.
package tier

import (
	"math"
	"time"
)

// halfLife is how long an unused entry takes to lose half of its density.
const halfLife = 6 * time.Hour

// Usage is how an entry has been used on this node.
type Usage struct {
	Hits    uint32
	LastHit int64 // Unix microseconds
}

// density is the logarithm of length times hits, aged since the last use. All entries age at one
// rate, so crediting the time of use orders them as decay would, and no score ever needs refreshing.
func density(size int, created int64, usage Usage) float64 {
	return math.Log2(float64(size)*(1+float64(usage.Hits))) + float64(max(created, usage.LastHit))/float64(halfLife.Microseconds())
}
