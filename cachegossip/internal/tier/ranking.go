package tier

import (
	"bytes"
	"cmp"
)

// newcomerShare is the part of the capacity, as a divisor, that the newest entries hold whatever their density.
const newcomerShare = 8

// Limits caps a set of entries.
type Limits struct {
	Entries int
	Bytes   int64
}

// ranking says which entry goes next. Its answer depends on the set alone and never on the
// order of arrival, so nodes that hold the same entries, unread, evict the same ones.
// It keeps heaps, since sorted lists would make each change cost more the larger the cache is.
type ranking struct {
	limits        Limits
	bytes         int64
	newcomerBytes int64
	newcomers     queue // oldest first
	settledByAge  queue // newest first, to refill newcomers
	settled       queue // least dense first
}

func newRanking(limits Limits) ranking {
	byAge := func(item *Item) *int { return &item.agePosition }
	return ranking{
		limits:       limits,
		newcomers:    queue{before: older, position: byAge},
		settledByAge: queue{before: func(a, b *Item) bool { return older(b, a) }, position: byAge},
		settled:      queue{before: sparser, position: func(item *Item) *int { return &item.densityPosition }},
	}
}

func older(a, b *Item) bool {
	return cmp.Or(cmp.Compare(a.Created, b.Created), bytes.Compare(a.ID[:], b.ID[:])) < 0
}

func sparser(a, b *Item) bool {
	if a.density != b.density {
		return a.density < b.density
	}
	return older(a, b)
}

func (r *ranking) add(item *Item) {
	r.bytes += int64(item.Size)
	if r.newcomers.Len() > 0 && older(item, r.newcomers.first()) {
		r.settle(item)
	} else {
		r.welcome(item)
	}
	r.balance()
}

func (r *ranking) remove(item *Item) {
	r.bytes -= int64(item.Size)
	r.detach(item)
	r.balance()
}

func (r *ranking) rescore(item *Item) {
	item.density = density(item.Size, item.Created, item.Usage)
	if !item.newcomer {
		r.settled.fix(item)
	}
}

// victim is the entry to evict, or nil while the set is within its limits.
func (r *ranking) victim() *Item {
	switch {
	case r.newcomers.Len()+r.settled.Len() <= r.limits.Entries && r.bytes <= r.limits.Bytes:
		return nil
	case r.settled.Len() > 0:
		return r.settled.first()
	}
	return r.newcomers.first()
}

// balance makes newcomers the longest run of newest entries that fits their share, and at least one.
func (r *ranking) balance() {
	fits := func(count int, bytes int64) bool {
		return count <= 1 || count <= r.limits.Entries/newcomerShare && bytes <= r.limits.Bytes/newcomerShare
	}
	for !fits(r.newcomers.Len(), r.newcomerBytes) {
		oldest := r.newcomers.first()
		r.detach(oldest)
		r.settle(oldest)
	}
	for r.settled.Len() > 0 {
		newest := r.settledByAge.first()
		if !fits(r.newcomers.Len()+1, r.newcomerBytes+int64(newest.Size)) {
			return
		}
		r.detach(newest)
		r.welcome(newest)
	}
}

func (r *ranking) welcome(item *Item) {
	item.newcomer = true
	r.newcomerBytes += int64(item.Size)
	r.newcomers.add(item)
}

func (r *ranking) settle(item *Item) {
	item.newcomer = false
	r.settledByAge.add(item)
	r.settled.add(item)
}

func (r *ranking) detach(item *Item) {
	if item.newcomer {
		r.newcomerBytes -= int64(item.Size)
		r.newcomers.remove(item)
		return
	}
	r.settledByAge.remove(item)
	r.settled.remove(item)
}
