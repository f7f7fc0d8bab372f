package beacon

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	maxTTL = 120 * time.Second
	// Two adverts of a node whose clock is behind arrive equally late, give or take this.
	lagTolerance = 5 * time.Second
	// The roster holds this many DIDs, and this much memory.
	maxRosterPeers  = 4096
	maxRosterMemory = 32 << 20
	// A peer that has left is remembered for this long, while the roster has room to spare.
	departedMemory = 10 * time.Minute
	// To make room it looks at this many entries, at random.
	evictionSample = 16
)

// Why an advert does not enter the roster or, for ErrRosterFull, must not be passed on.
var (
	errStale      = errors.New("a later advert of that node is known")
	ErrExpired    = errors.New("the advert had expired when it arrived: it is a replay, or one of the two clocks is wrong")
	ErrRosterFull = errors.New("the roster is full, and mostly of what that neighbour has brought")
)

// Roster lists the nodes that are alive. The zero value is an empty roster.
type Roster struct {
	mu      sync.Mutex
	entries map[proto.DID]rosterEntry
	// brought is the memory of the entries that came by each neighbour.
	brought fair.Pool[peer.ID]
	// order spares each auction a sort. It is nil after a newcomer, and may name those that have gone.
	order   []proto.DID
	swept   time.Time
	changed chan struct{}
}

// rosterEntry outlives its advert, so that an older one cannot be replayed over a withdrawal.
type rosterEntry struct {
	Peer
	timestamp int64
	// lag is how late the advert was by its own time.
	lag time.Duration
	// joined and via are of the node's first advert.
	joined time.Time
	via    peer.ID
	memory int
}

// Observe takes in an advert whose signature has been checked, and which takes that much memory,
// from the connected peer via. It reports whether its signer is new to the swarm and would like to
// hear from providers.
func (r *Roster) Observe(advert *proto.NodeAdvertiseMessage, memory int, via peer.ID, now time.Time) (newcomer bool, err error) {
	entry, err := entryFor(advert, now)
	if err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sweep(now)
	old, known := r.entries[entry.DID]
	if known && advert.Timestamp <= old.timestamp {
		return false, errStale
	}
	if r.entries == nil {
		r.entries = make(map[proto.DID]rosterEntry)
	}
	entry.memory, entry.via, entry.joined = max(memory, maxRosterMemory/maxRosterPeers), via, now
	greets, withdrawn := slices.Contains(advert.GetBeacon().GetProvider().GetTags(), helloTag), entry.Beacon == nil
	entry.inherit(old, greets, now)
	if known {
		entry.via, entry.joined = old.via, old.joined
		r.remove(old)
	} else {
		r.order = nil
	}
	for len(r.entries) > 0 && r.brought.Used()+entry.memory > maxRosterMemory {
		evicted := r.nextToEvict()
		if r.brought.Held(via) >= r.brought.Held(evicted.via)/2 {
			err = ErrRosterFull
		}
		r.remove(evicted)
	}
	if !withdrawn && entry.lag > old.lag-lagTolerance {
		// A replay repeats an advert. A later one that is just as late shows a clock that is behind.
		entry.Expires = entry.Expires.Add(min(entry.lag, old.lag))
	}
	r.entries[entry.DID] = entry
	r.brought.Add(entry.via, entry.memory)
	if old.Expires.After(now) || entry.Expires.After(now) {
		r.notify()
	}
	if err == nil && !withdrawn && !entry.Expires.After(now) {
		err = ErrExpired
	}
	return now.Sub(old.LastSeen) > maxTTL || greets, err
}

// inherit keeps what still holds of the node's earlier entry. greets is true if the node has just joined.
func (e *rosterEntry) inherit(old rosterEntry, greets bool, now time.Time) {
	wasAlive := old.Expires.After(now)
	switch {
	case old.Beacon == nil:
	case e.Beacon == nil:
		e.Peer, e.memory = old.Peer, old.memory
		if wasAlive {
			e.Expires, e.LastSeen = now, now
		}
	case !e.State.Serving() && len(e.Models)+len(e.Beacon.ToolNames()) == 0:
		// A provider that has just restarted may not know yet what it serves. It is taken to serve what it did.
		e.Beacon, e.Models, e.memory = old.Beacon, old.Models, max(e.memory, old.memory)
	case wasAlive && old.State.Serving() && !old.Lost && !greets:
		e.ServingSince = old.ServingSince
	}
}

func (r *Roster) notify() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// SetConnected notes that this node has gained its first connection to a peer, or lost its last.
func (r *Roster) SetConnected(did proto.DID, connected bool, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, known := r.entries[did]
	if !known || entry.Lost != connected {
		return
	}
	entry.Lost = !connected
	if connected {
		entry.ServingSince = now
	}
	r.entries[did] = entry
	r.notify()
}

// nextToEvict picks the entry that makes way. Anyone can make up DIDs, so refusing newcomers would let
// one peer close the roster. It is a recent one, from the neighbour that has brought the most.
func (r *Roster) nextToEvict() (pick rosterEntry) {
	seen := 0
	for _, entry := range r.entries {
		if seen == 0 || cmp.Or(cmp.Compare(r.brought.Held(entry.via), r.brought.Held(pick.via)), entry.joined.Compare(pick.joined)) > 0 {
			pick = entry
		}
		seen++
		if seen == evictionSample {
			break
		}
	}
	return pick
}

func (r *Roster) remove(entry rosterEntry) {
	delete(r.entries, entry.DID)
	r.brought.Release(entry.via, entry.memory)
}

func entryFor(advert *proto.NodeAdvertiseMessage, now time.Time) (rosterEntry, error) {
	if err := proto.CheckClock(advert.Timestamp, now); err != nil {
		return rosterEntry{}, err
	}
	entry := rosterEntry{Peer: Peer{DID: advert.Signer(), LastSeen: now, ServingSince: now}, timestamp: advert.Timestamp, lag: max(0, now.Sub(time.UnixMilli(advert.Timestamp)))}
	if advert.TtlSeconds <= 0 || !entry.describe(advert.Beacon) {
		return entry, nil // A withdrawal.
	}
	ttl := advert.TtlSeconds
	if entry.State != Ready {
		ttl = advertTTL // Its own TTL is for Navigators.
	}
	// Expiry counts from the signed time, so a replay buys nothing; nor does a clock that runs ahead.
	entry.Expires = now.Add(min(time.Duration(ttl)*time.Second, maxTTL) - entry.lag)
	var err error
	entry.Addrs, err = AddrInfo(entry.DID, advert.Multiaddrs)
	return entry, err
}

// sweep forgets those whose adverts have expired, and would be refused by the clock check alone.
func (r *Roster) sweep(now time.Time) {
	if now.Sub(r.swept).Abs() < time.Second {
		return
	}
	r.swept = now
	memory := departedMemory
	if r.brought.Used() > maxRosterMemory/4 {
		memory = maxTTL
	}
	for _, entry := range r.entries {
		if now.Sub(entry.LastSeen) > memory && proto.CheckClock(entry.timestamp, now) != nil {
			r.remove(entry)
		}
	}
}

// Peers returns the nodes that are alive now, whatever their State, in the order of their DIDs.
func (r *Roster) Peers() []Peer {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.order == nil {
		r.order = slices.Sorted(maps.Keys(r.entries))
	}
	peers := make([]Peer, 0, len(r.order))
	for _, did := range r.order {
		if entry := r.entries[did]; entry.Expires.After(now) {
			peers = append(peers, entry.Peer)
		}
	}
	return peers
}

// Departed returns the nodes that have withdrawn or expired in about the last ten minutes, in the
// order of their DIDs. Each is as it last advertised, but its State is Gone, and Expires is when it left.
func (r *Roster) Departed() (departed []Peer) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range r.entries {
		if entry.Beacon != nil && !entry.Expires.After(now) && now.Sub(entry.LastSeen) < departedMemory {
			entry.State = Gone
			departed = append(departed, entry.Peer)
		}
	}
	slices.SortFunc(departed, func(a, b Peer) int { return cmp.Compare(a.DID, b.DID) })
	return departed
}

// Peer returns one node, if it is alive.
func (r *Roster) Peer(did proto.DID) (Peer, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.entries[did]
	return entry.Peer, entry.Expires.After(time.Now())
}

// Changed returns a channel that is closed when an advert next adds, renews or withdraws a peer,
// or a peer is lost or reached again.
// Expiry does not close it.
func (r *Roster) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}
