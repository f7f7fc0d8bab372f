package tier

import (
	"crypto/subtle"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/proto"
)

// Item is an entry in the Index.
type Item struct {
	entry.Meta
	Usage    Usage
	Sequence uint64 // its place in the order of arrival

	density                      float64
	newcomer                     bool
	agePosition, densityPosition int // in the ranking's queues
}

// Change is what left the Index to let an entry in. Gone holds the Evicted, and the entry that was superseded, if any.
type Change struct{ Gone, Evicted []*Item }

// Index is the replicated set of sealed entries, without their bytes: it merges and it evicts.
type Index struct {
	ranking  ranking
	byID     map[entry.ID]*Item
	byFiling map[entry.Filing][]*Item // in read order
	byWriter map[proto.DID]int
	arrivals []*Item // by Sequence; removed items linger until they are half of it
	sequence uint64
	digest   entry.ID
}

// NewIndex makes an empty index.
func NewIndex(limits Limits) *Index {
	return &Index{ranking: newRanking(limits), byID: map[entry.ID]*Item{}, byFiling: map[entry.Filing][]*Item{}, byWriter: map[proto.DID]int{}}
}

// Wants returns nil if Add would take the entry, so that one which would be evicted at once is never fetched.
func (x *Index) Wants(meta entry.Meta) error {
	item := newItem(meta, Usage{})
	change, err := x.rank(item)
	if err == nil {
		x.unrank(item, change)
	}
	return err
}

// Add merges an entry in, or says why it lost.
func (x *Index) Add(meta entry.Meta, usage Usage) (Change, error) {
	item := newItem(meta, usage)
	change, err := x.rank(item)
	if err != nil {
		return Change{}, err
	}
	for _, gone := range change.Gone {
		x.unlink(gone)
	}
	x.sequence++
	item.Sequence = x.sequence
	x.arrivals = append(x.arrivals, item)
	x.byID[item.ID] = item
	x.byWriter[item.Origin().Writer]++
	rivals := x.byFiling[item.Filing]
	at, _ := slices.BinarySearchFunc(rivals, item, func(a, b *Item) int { return entry.ReadOrder(&a.Meta, &b.Meta) })
	x.byFiling[item.Filing] = slices.Insert(rivals, at, item)
	subtle.XORBytes(x.digest[:], x.digest[:], item.ID[:])
	return change, nil
}

func newItem(meta entry.Meta, usage Usage) *Item {
	return &Item{Meta: meta, Usage: usage, density: density(meta.Size, meta.Created, usage)}
}

// rank puts item in the ranking and takes out what must make way. If item itself would go, nothing changes.
func (x *Index) rank(item *Item) (Change, error) {
	var change Change
	if x.byID[item.ID] != nil {
		return change, entry.ErrDuplicate
	}
	for _, rival := range x.byFiling[item.Filing] {
		if rival.SameSlot(&item.Meta) {
			if entry.MergeOrder(&rival.Meta, &item.Meta) < 0 {
				return change, entry.ErrSuperseded
			}
			change.Gone = append(change.Gone, rival)
			x.ranking.remove(rival)
		}
	}
	x.ranking.add(item)
	for victim := x.ranking.victim(); victim != nil; victim = x.ranking.victim() {
		if victim == item {
			x.unrank(item, change)
			return Change{}, entry.ErrFull
		}
		x.ranking.remove(victim)
		change.Gone, change.Evicted = append(change.Gone, victim), append(change.Evicted, victim)
	}
	return change, nil
}

func (x *Index) unrank(item *Item, change Change) {
	x.ranking.remove(item)
	for _, gone := range change.Gone {
		x.ranking.add(gone)
	}
}

// Remove takes an item of the index out.
func (x *Index) Remove(item *Item) {
	x.ranking.remove(item)
	x.unlink(item)
}

func (x *Index) unlink(item *Item) {
	delete(x.byID, item.ID)
	x.byWriter[item.Origin().Writer]--
	if rest := slices.DeleteFunc(x.byFiling[item.Filing], func(other *Item) bool { return other == item }); len(rest) > 0 {
		x.byFiling[item.Filing] = rest
	} else {
		delete(x.byFiling, item.Filing)
	}
	subtle.XORBytes(x.digest[:], x.digest[:], item.ID[:])
	if len(x.arrivals) > 2*len(x.byID) {
		x.arrivals = slices.DeleteFunc(x.arrivals, func(other *Item) bool { return x.byID[other.ID] != other })
	}
}

// Hit raises the density of an item of the index.
func (x *Index) Hit(item *Item, nowMicros int64) {
	item.Usage = Usage{Hits: min(item.Usage.Hits, math.MaxUint32-1) + 1, LastHit: nowMicros}
	x.ranking.rescore(item)
}

// Get finds an entry, or nil.
func (x *Index) Get(id entry.ID) *Item { return x.byID[id] }

// Filed lists the entries of one question in read order. The next change invalidates the list.
func (x *Index) Filed(filing entry.Filing) []*Item { return x.byFiling[filing] }

// All yields every entry. The loop may remove entries.
func (x *Index) All() iter.Seq[*Item] { return maps.Values(x.byID) }

// Since lists up to limit entries that arrived after sequence, earliest first.
func (x *Index) Since(sequence uint64, limit int) []*Item {
	start := sort.Search(len(x.arrivals), func(i int) bool { return x.arrivals[i].Sequence > sequence })
	var items []*Item
	for _, item := range x.arrivals[start:] {
		if len(items) == limit {
			break
		}
		if x.byID[item.ID] == item {
			items = append(items, item)
		}
	}
	return items
}

// Sequence is that of the latest arrival.
func (x *Index) Sequence() uint64 { return x.sequence }

// Digest is equal for equal sets.
func (x *Index) Digest() entry.ID { return x.digest }

// Len counts the entries.
func (x *Index) Len() int { return len(x.byID) }

// Bytes is the size of all entries.
func (x *Index) Bytes() int64 { return x.ranking.bytes }

// WrittenBy counts the entries of one writer.
func (x *Index) WrittenBy(writer proto.DID) int { return x.byWriter[writer] }
