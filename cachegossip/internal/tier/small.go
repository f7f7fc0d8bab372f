package tier

import "maps"

// Small is a tier of a few values that each belong to an Item and rank by its density.
type Small[K comparable, V any] struct {
	capacity int
	slots    map[K]slot[V]
}

type slot[V any] struct {
	item  *Item
	value V
}

// NewSmall makes an empty tier. Eviction scans it, so keep capacity in the hundreds.
func NewSmall[K comparable, V any](capacity int) *Small[K, V] {
	return &Small[K, V]{capacity: capacity, slots: map[K]slot[V]{}}
}

// Get finds a value.
func (s *Small[K, V]) Get(key K) (V, bool) {
	found, ok := s.slots[key]
	return found.value, ok
}

// Insert stores a value, in place of the least dense one if the tier is full.
func (s *Small[K, V]) Insert(key K, item *Item, value V) {
	if rivalKey, rival := s.rival(key); rival != nil {
		delete(s.slots, rivalKey)
	}
	s.slots[key] = slot[V]{item, value}
}

// Promote is Insert, unless everything in a full tier is denser than item.
func (s *Small[K, V]) Promote(key K, item *Item, value V) {
	if _, rival := s.rival(key); rival == nil || sparser(rival, item) {
		s.Insert(key, item, value)
	}
}

// rival is what would have to make room for key, if anything.
func (s *Small[K, V]) rival(key K) (rivalKey K, rival *Item) {
	if _, held := s.slots[key]; held || len(s.slots) < s.capacity {
		return rivalKey, nil
	}
	for k, candidate := range s.slots {
		if rival == nil || sparser(candidate.item, rival) {
			rivalKey, rival = k, candidate.item
		}
	}
	return rivalKey, rival
}

// Drop removes the values of an item that has left the index.
func (s *Small[K, V]) Drop(item *Item) {
	maps.DeleteFunc(s.slots, func(_ K, held slot[V]) bool { return held.item == item })
}

// Len counts the values.
func (s *Small[K, V]) Len() int { return len(s.slots) }
