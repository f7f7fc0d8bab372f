// Package trust decides whose cache entries a node takes, from its operator's
// list and from signed admission records.
package trust

import (
	"maps"
	"slices"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// MaxListed bounds the operator's list.
	MaxListed = 64
	// MaxWriters bounds the writers on which one admitter may have records.
	MaxWriters = 1024
)

// Table holds the winning record of each admitter and writer. It is not safe for concurrent use.
type Table struct {
	// TrustsUnlisted makes a writer trusted although no one has admitted it.
	TrustsUnlisted bool

	self    proto.DID
	records map[proto.DID]map[proto.DID]*Record // by admitter: the node and those listed
	changes uint64
}

// NewTable trusts self and the listed DIDs, both as writers and as admitters.
func NewTable(self proto.DID, listed []proto.DID) *Table {
	t := &Table{self: self, records: map[proto.DID]map[proto.DID]*Record{self: {}}}
	for _, did := range listed {
		t.records[did] = map[proto.DID]*Record{}
	}
	return t
}

// Check returns nil for a trusted writer. The operator's own records come first, then the
// operator's list, then the listed admitters, among whom one revocation outweighs any admission.
func (t *Table) Check(writer proto.DID) error {
	if writer == t.self {
		return nil
	}
	if own := t.records[t.self][writer]; own != nil {
		if own.Admitted {
			return nil
		}
		return entry.ErrRevoked
	}
	if _, listed := t.records[writer]; listed {
		return nil
	}
	var verdict error = entry.ErrUnadmitted
	if t.TrustsUnlisted {
		verdict = nil
	}
	for admitter, records := range t.records {
		switch record := records[writer]; {
		case record == nil:
		case !record.Admitted:
			return entry.ErrRevoked
		case t.Check(admitter) == nil:
			verdict = nil
		}
	}
	return verdict
}

// Wants returns nil if Merge would take the record.
func (t *Table) Wants(r *Record) error {
	records, listed := t.records[r.Admitter]
	switch held := records[r.Writer]; {
	case !listed:
		return entry.ErrUnadmitted
	case held == nil && len(records) >= MaxWriters:
		return entry.ErrFull
	case held == nil || r.beats(held):
		return nil
	case held.beats(r):
		return entry.ErrSuperseded
	}
	return entry.ErrDuplicate
}

// Merge takes a verified record if it wins.
func (t *Table) Merge(r *Record) error {
	if err := t.Wants(r); err != nil {
		return err
	}
	t.records[r.Admitter][r.Writer] = r
	t.changes++
	return nil
}

// Changes counts the records that Merge has taken.
func (t *Table) Changes() uint64 { return t.changes }

// NextNumber numbers the node's next record on writer. Starting from the clock
// keeps numbers rising even after the node has lost its store.
func (t *Table) NextNumber(writer proto.DID, clock uint64) uint64 {
	if held := t.records[t.self][writer]; held != nil {
		return max(clock, held.Number+1)
	}
	return clock
}

// Records lists the winning records in a fixed order.
func (t *Table) Records() []*Record {
	var all []*Record
	for _, admitter := range slices.Sorted(maps.Keys(t.records)) {
		for _, writer := range slices.Sorted(maps.Keys(t.records[admitter])) {
			all = append(all, t.records[admitter][writer])
		}
	}
	return all
}

// Writers lists, in order, every DID that the list or a record names.
func (t *Table) Writers() []proto.DID {
	all := slices.Collect(maps.Keys(t.records))
	for _, records := range t.records {
		all = slices.AppendSeq(all, maps.Keys(records))
	}
	slices.Sort(all)
	return slices.Compact(all)
}
