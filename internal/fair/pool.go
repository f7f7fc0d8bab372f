// Package fair shares a limited resource among peers, so that a greedy one runs out before the others do.
//
// Its types read no clock and take no lock: the owner passes the time and guards them.
package fair

// Pool counts how much of a fixed resource, such as memory or places in a queue, each peer holds.
// The zero value has no room, and serves as a plain count for each peer.
type Pool[Peer comparable] struct {
	// Size is how much there is. It may be changed at any time.
	Size int
	// SpareDivisor makes a peer leave free that fraction of what it holds, so that there is room for
	// a newcomer. With 2, one peer alone gets two thirds of the pool. With 0 it can get everything.
	SpareDivisor int

	held map[Peer]int
	used int
}

// Shortfall is how much must be freed before the peer may take the amount. It is zero if the amount fits.
func (p *Pool[Peer]) Shortfall(peer Peer, amount int) int {
	needed := amount
	if p.SpareDivisor > 0 {
		needed += (p.held[peer] + amount - 1) / p.SpareDivisor
	}
	return max(0, needed-p.Free())
}

// Take gives the peer the amount if that stays within its share, and reports whether it did.
func (p *Pool[Peer]) Take(peer Peer, amount int) bool {
	if p.Shortfall(peer, amount) > 0 {
		return false
	}
	p.Add(peer, amount)
	return true
}

// Add counts the amount against the peer whether or not it fits.
func (p *Pool[Peer]) Add(peer Peer, amount int) {
	if p.held == nil {
		p.held = make(map[Peer]int)
	}
	p.used += amount
	p.held[peer] += amount
	if p.held[peer] == 0 {
		delete(p.held, peer)
	}
}

// Release gives back an amount that the peer holds.
func (p *Pool[Peer]) Release(peer Peer, amount int) { p.Add(peer, -amount) }

// Held is how much the peer holds.
func (p *Pool[Peer]) Held(peer Peer) int { return p.held[peer] }

// Holders is how many peers hold anything.
func (p *Pool[Peer]) Holders() int { return len(p.held) }

// Used is how much all peers hold together.
func (p *Pool[Peer]) Used() int { return p.used }

// Free is how much no one holds. It is negative while the pool is overdrawn.
func (p *Pool[Peer]) Free() int { return p.Size - p.used }
