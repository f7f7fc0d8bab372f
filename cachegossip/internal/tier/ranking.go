package tier

import (
	"bytes"
	"cmp"
	"slices"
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
type ranking struct {
	limits    Limits
	bytes     int64
	byAge     []*Item // oldest first
	byDensity []*Item // least dense first
}

func compareAge(a, b *Item) int {
	if a.Created != b.Created {
		return cmp.Compare(a.Created, b.Created)
	}
	return bytes.Compare(a.ID[:], b.ID[:])
}

func compareDensity(a, b *Item) int {
	if a.density != b.density {
		return cmp.Compare(a.density, b.density)
	}
	return compareAge(a, b)
}

func sparser(a, b *Item) bool { return compareDensity(a, b) < 0 }

func insertSorted(items []*Item, item *Item, compare func(a, b *Item) int) []*Item {
	at, _ := slices.BinarySearchFunc(items, item, compare)
	return slices.Insert(items, at, item)
}

func deleteSorted(items []*Item, item *Item, compare func(a, b *Item) int) []*Item {
	at, _ := slices.BinarySearchFunc(items, item, compare)
	return slices.Delete(items, at, at+1)
}

func (r *ranking) add(item *Item) {
	r.bytes += int64(item.Size)
	r.byAge, r.byDensity = insertSorted(r.byAge, item, compareAge), insertSorted(r.byDensity, item, compareDensity)
}

func (r *ranking) remove(item *Item) {
	r.bytes -= int64(item.Size)
	r.byAge, r.byDensity = deleteSorted(r.byAge, item, compareAge), deleteSorted(r.byDensity, item, compareDensity)
}

func (r *ranking) rescore(item *Item) {
	r.byDensity = deleteSorted(r.byDensity, item, compareDensity)
	item.density = density(item.Size, item.Created, item.Usage)
	r.byDensity = insertSorted(r.byDensity, item, compareDensity)
}

// victim is the entry to evict, or nil while the set is within its limits.
func (r *ranking) victim() *Item {
	if len(r.byAge) <= r.limits.Entries && r.bytes <= r.limits.Bytes {
		return nil
	}
	oldestNewcomer := r.oldestNewcomer()
	for _, item := range r.byDensity {
		if compareAge(item, oldestNewcomer) < 0 {
			return item
		}
	}
	return oldestNewcomer
}

// oldestNewcomer ends the longest run of newest entries that fits their share. The newest one is always in it.
func (r *ranking) oldestNewcomer() *Item {
	oldest, size := r.byAge[len(r.byAge)-1], int64(0)
	for i, item := range slices.Backward(r.byAge) {
		size += int64(item.Size)
		if len(r.byAge)-i > r.limits.Entries/newcomerShare || size > r.limits.Bytes/newcomerShare {
			break
		}
		oldest = item
	}
	return oldest
}
