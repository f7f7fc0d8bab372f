package store

import (
	"bytes"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
	"github.com/fhsnode/fhsnode/internal/boltfile"
)

const maxProblems = 100

// Report is the outcome of Check.
type Report struct {
	Entries, Admissions int
	Problems            []string
}

func (r *Report) note(what string, err error) {
	if err != nil && len(r.Problems) < maxProblems {
		r.Problems = append(r.Problems, fmt.Sprintf("%s: %v", what, err))
	}
}

// Check tests what must hold on disk after any crash: the pages are sound, each entry has its own CID,
// a good signature and a row that describes it, no row lacks its entry, and each record is signed.
func (s *Store) Check() Report {
	var report Report
	s.flushing.Lock() // bbolt's check reads the free list, which a commit changes.
	defer s.flushing.Unlock()
	err := s.view(func(tx *bolt.Tx) error {
		if err := boltfile.CheckPages(s.db); err != nil {
			return err
		}
		report = checkRecords(tx, true)
		// bbolt's own check runs on a goroutine that boltfile.Guard cannot protect, so it gets only pages that have read well.
		if len(report.Problems) > 0 {
			return nil
		}
		for err := range tx.Check() {
			report.note("pages", err)
		}
		return nil
	})
	report.note("store", err)
	return report
}

// checkRecords finds the records that are damaged. An entry's CID already shows that; its signature costs far more.
func checkRecords(tx *bolt.Tx, verifyEntries bool) Report {
	var report Report
	rows, entries := tx.Bucket([]byte(rowBucket)), tx.Bucket([]byte(entryBucket))
	for id, raw := range records(tx, entryBucket) {
		report.Entries++
		report.note(entryName(id), checkEntry(id, raw, rows.Get(id), verifyEntries))
	}
	for id := range records(tx, rowBucket) {
		if entries.Get(id) == nil {
			report.note(entryName(id), errors.New("it is listed but not stored"))
		}
	}
	for pair, raw := range records(tx, admissionBucket) {
		report.Admissions++
		report.note(fmt.Sprintf("admission %.120q", pair), checkAdmission(pair, raw))
	}
	for id, until := range records(tx, forgottenBucket) {
		if !isBar(id, until) {
			report.note("bar on "+entryName(id), entry.ErrMalformed)
		}
	}
	return report
}

func isBar(id, until []byte) bool {
	return len(id) == len(entry.ID{}) && len(until) == forgottenRowSize
}

func entryName(id []byte) string {
	if len(id) != len(entry.ID{}) {
		return fmt.Sprintf("entry %.40x", id)
	}
	return "entry " + entry.ID(id).String()
}

func checkEntry(id, raw, encodedRow []byte, verify bool) error {
	stored, err := entry.Parse(raw)
	if err != nil {
		return err
	}
	if !bytes.Equal(stored.ID[:], id) {
		return errors.New("its bytes do not match its CID")
	}
	var row pb.Row
	if protobuf.Unmarshal(encodedRow, &row) != nil || !protobuf.Equal(row.GetSummary(), stored.Summary()) {
		return errors.New("it is not listed as it is stored")
	}
	if !verify {
		return nil
	}
	return stored.Verify()
}

func checkAdmission(pair, raw []byte) error {
	record, err := trust.Parse(raw)
	if err != nil {
		return err
	}
	if record.Pair() != string(pair) {
		return errors.New("it is filed under another admitter or writer")
	}
	return record.Verify()
}
