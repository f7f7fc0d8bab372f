package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	bolt "go.etcd.io/bbolt"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
)

// DamagedSuffix ends the name under which a damaged store is kept.
const DamagedSuffix = ".damaged"

// salvage replaces a store that has damaged records with a new one that holds all its sound records.
// Mending it in place would not do, since one damaged key hides its neighbours from a search.
func (s *Store) salvage() error {
	var report Report
	err := s.db.View(func(tx *bolt.Tx) error {
		report = checkRecords(tx, false)
		return nil
	})
	if err != nil || len(report.Problems) == 0 {
		return err
	}
	path := s.db.Path()
	replacement := path + ".new"
	defer os.Remove(replacement)
	if err := s.copySoundRecords(replacement); err != nil {
		return fmt.Errorf("it is damaged (%s), and its sound records could not be copied: %w", report.Problems[0], err)
	}
	if err := s.db.Close(); err != nil {
		return err
	}
	if err := os.Rename(path, path+DamagedSuffix); err != nil {
		return err
	}
	if err := os.Rename(replacement, path); err != nil {
		return errors.Join(err, os.Rename(path+DamagedSuffix, path))
	}
	s.Damage = report.Problems
	return s.open(path)
}

func (s *Store) copySoundRecords(path string) error {
	os.Remove(path) // An earlier attempt may have been killed.
	sound := &Store{pending: map[address]*write{}}
	err := sound.open(path)
	if sound.db != nil {
		defer sound.db.Close()
	}
	if err != nil {
		return err
	}
	err = s.db.View(func(tx *bolt.Tx) error {
		for id, raw := range records(tx, entryBucket) {
			stored, err := entry.Parse(copyValue(raw))
			if err != nil || !bytes.Equal(stored.ID[:], id) && stored.Verify() != nil {
				continue
			}
			sound.PutEntry(stored)
			var row pb.Row
			if protobuf.Unmarshal(copyValue(tx.Bucket([]byte(rowBucket)).Get(id)), &row) == nil {
				sound.PutRow(&pb.Row{Summary: stored.Summary(), Hits: row.GetHits(), LastHitMicros: row.GetLastHitMicros()})
			}
		}
		for _, raw := range records(tx, admissionBucket) {
			if record, err := trust.Parse(copyValue(raw)); err == nil && record.Verify() == nil {
				sound.PutAdmission(record.Pair(), record.Raw)
			}
		}
		for id, until := range records(tx, forgottenBucket) {
			if isBar(id, until) {
				sound.queue(id, byBucket{forgottenBucket: bytes.Clone(until)})
			}
		}
		return nil
	})
	return errors.Join(err, sound.Flush())
}
