package store

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/internal/boltfile"
)

// writeOverhead is roughly the memory of a waiting write besides its value. It makes deletions count too.
const writeOverhead = 128

type address struct{ bucket, key string }

type write struct{ value []byte } // nil deletes

func (w *write) cost() int {
	if w == nil {
		return 0
	}
	return writeOverhead + len(w.value)
}

// PutEntry queues an entry with its row. They reach the disk together.
func (s *Store) PutEntry(e *entry.Entry) {
	s.queue(e.ID[:], byBucket{entryBucket: e.Raw, rowBucket: encodeRow(&pb.Row{Summary: e.Summary()})})
}

// PutRow queues a new row for a stored entry.
func (s *Store) PutRow(row *pb.Row) {
	s.queue(row.GetSummary().GetId(), byBucket{rowBucket: encodeRow(row)})
}

// DeleteEntry queues the removal of an entry and its row.
func (s *Store) DeleteEntry(id entry.ID) { s.queue(id[:], byBucket{entryBucket: nil, rowBucket: nil}) }

// PutAdmission queues the record of an admitter and writer.
func (s *Store) PutAdmission(pair string, raw []byte) {
	s.queue([]byte(pair), byBucket{admissionBucket: raw})
}

// PutForgotten queues a bar on an entry, or lifts it if untilMicros is zero.
func (s *Store) PutForgotten(id entry.ID, untilMicros int64) {
	var value []byte
	if untilMicros != 0 {
		value = binary.BigEndian.AppendUint64(nil, uint64(untilMicros))
	}
	s.queue(id[:], byBucket{forgottenBucket: value})
}

func encodeRow(row *pb.Row) []byte {
	encoded, _ := protobuf.Marshal(row) // It holds no string that could be invalid.
	return encoded
}

// byBucket holds the values of one key.
type byBucket map[string][]byte

// queue adds writes that reach the disk together.
func (s *Store) queue(key []byte, values byBucket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for bucket, value := range values {
		at, next := address{bucket, string(key)}, &write{value}
		s.backlog += next.cost() - s.pending[at].cost()
		s.pending[at] = next
	}
}

// Backlog is the memory that waiting writes take.
func (s *Store) Backlog() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog
}

// Flush commits the waiting writes in one transaction. If it fails they go on waiting.
func (s *Store) Flush() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	batch := maps.Clone(s.pending)
	s.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	if err := boltfile.Guard(func() error { return s.db.Update(func(tx *bolt.Tx) error { return apply(tx, batch) }) }); err != nil {
		return fmt.Errorf("writing the cache: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for at, written := range batch {
		if s.pending[at] == written {
			s.backlog -= written.cost()
			delete(s.pending, at)
		}
	}
	return nil
}

// apply writes in key order: bbolt splits pages only at commit, so any other order shifts ever longer ones.
func apply(tx *bolt.Tx, batch map[address]*write) error {
	for _, at := range slices.SortedFunc(maps.Keys(batch), func(a, b address) int { return strings.Compare(a.key, b.key) }) {
		var err error
		if bucket, value := tx.Bucket([]byte(at.bucket)), batch[at].value; value == nil {
			err = bucket.Delete([]byte(at.key))
		} else {
			err = bucket.Put([]byte(at.key), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
