package fleet

import (
	"slices"

	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// key is an item of the queue, with its weight: an estimate of its tokens.
type key struct {
	id     ledger.ID
	weight int32
}

// batch is a run of neighbouring keys. Neighbours stay together because an engine computes a shared prefix once.
type batch struct {
	keys   []key
	weight int

	// The other fields are the history of keys that have been handed out before.
	retried   bool
	refusedBy []string
	failedOn  string
	// suspect says that the batch is one key, which may be what breaks its workers.
	suspect bool
	// heldBy is a late call that still has these keys.
	heldBy *call
}

// with returns a batch of other keys with the same history.
func (b batch) with(keys []key) batch {
	b.keys, b.weight = keys, 0
	for _, k := range keys {
		b.weight += int(k.weight)
	}
	return b
}

// backlog holds the batches that wait for a worker, in the order that they are to be served.
type backlog []*batch

// retry puts keys that have been handed out before at the front.
func (b *backlog) retry(again batch) {
	if len(again.keys) > 0 {
		again.retried = true
		*b = slices.Insert(*b, 0, &again)
	}
}

// take cuts keys that are still needed from the first batch that suits: at least one, and at most limit
// keys and budget weight. New batches that fit whole are added to a new one, so that small requests share a call.
func (b *backlog) take(limit, budget int, suits func(*batch) bool, needed func(key) bool) (taken batch) {
	var keys []key
	for _, from := range *b {
		if len(keys) > 0 && (taken.retried || from.retried || from.weight > budget || len(keys)+len(from.keys) > limit) {
			break
		}
		if !suits(from) {
			continue
		}
		taken = *from
		for len(from.keys) > 0 && len(keys) < limit && (len(keys) == 0 || int(from.keys[0].weight) <= budget) {
			next := from.keys[0]
			from.keys, from.weight = from.keys[1:], from.weight-int(next.weight)
			if needed(next) {
				keys, budget = append(keys, next), budget-int(next.weight)
			}
		}
		if len(from.keys) > 0 {
			break
		}
	}
	*b = slices.DeleteFunc(*b, func(from *batch) bool { return len(from.keys) == 0 })
	return taken.with(keys)
}
