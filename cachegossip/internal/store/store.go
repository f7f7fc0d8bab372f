// Package store keeps sealed entries, admission records and bars in one bbolt file.
// Writes wait in memory and go to disk together, which spares SD cards.
package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/internal/boltfile"
)

const (
	formatKey     = "format"
	formatVersion = "1"
	lockWait      = 2 * time.Second
	growthStep    = 1 << 20

	metaBucket       = "meta"
	entryBucket      = "entries"    // ID to entry
	rowBucket        = "rows"       // ID to pb.Row
	admissionBucket  = "admissions" // admitter and writer to record
	forgottenBucket  = "forgotten"  // ID to when its bar ends, in Unix microseconds
	forgottenRowSize = 8
)

// Store is safe for concurrent use.
type Store struct {
	// Damage lists the damaged records that Open found and left out.
	Damage []string

	db *bolt.DB

	flushing sync.Mutex
	mu       sync.Mutex
	pending  map[address]*write
	backlog  int
}

// Open opens or creates the store at path.
func Open(path string) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("creating its folder: %w", err)
	}
	_, statErr := os.Stat(path)
	s := &Store{pending: map[address]*write{}}
	err := boltfile.Guard(func() error {
		if err := s.open(path); err != nil {
			return err
		}
		return s.salvage()
	})
	if err == nil {
		return s, nil
	}
	if s.db != nil {
		s.db.Close()
	}
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("another process is using %s; give each node its own Config.DataDir", path)
	case errors.Is(statErr, fs.ErrNotExist):
		os.Remove(path) // Half of a new file would look like damage next time.
		return nil, fmt.Errorf("creating %s: %w", path, err)
	}
	return nil, unreadable(path, err)
}

// open may fail after it has set s.db, which the caller must then close.
func (s *Store) open(path string) error {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return err
	}
	s.db, db.AllocSize = db, growthStep
	if err := boltfile.CheckPages(s.db); err != nil {
		return err
	}
	return s.prepare()
}

func unreadable(path string, cause error) error {
	return fmt.Errorf("cannot open %s: %w; move the file away to start an empty cache", path, cause)
}

// prepare writes only to a new file, so that an existing one opens on a full disk.
func (s *Store) prepare() error {
	empty := false
	err := s.db.View(func(tx *bolt.Tx) error {
		if name, _ := tx.Cursor().First(); name == nil {
			empty = true
			return nil
		}
		meta := tx.Bucket([]byte(metaBucket))
		if meta == nil {
			return errors.New("it is not an answer cache")
		}
		if format := string(meta.Get([]byte(formatKey))); format != formatVersion {
			return fmt.Errorf("it has format %.20q and this build reads format %s", format, formatVersion)
		}
		return nil
	})
	if err != nil || !empty {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{entryBucket, rowBucket, admissionBucket, forgottenBucket, metaBucket} {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte(formatVersion))
	})
}

func (s *Store) view(read func(*bolt.Tx) error) error {
	return boltfile.Guard(func() error { return s.db.View(read) })
}

// Close writes what is waiting and closes the file.
func (s *Store) Close() error { return errors.Join(s.Flush(), s.db.Close()) }

// Entry returns an entry's bytes, or nil if it is not stored.
func (s *Store) Entry(id entry.ID) ([]byte, error) {
	s.mu.Lock()
	waiting := s.pending[address{entryBucket, string(id[:])}]
	s.mu.Unlock()
	if waiting != nil {
		return waiting.value, nil
	}
	var raw []byte
	err := s.view(func(tx *bolt.Tx) error {
		raw = copyValue(tx.Bucket([]byte(entryBucket)).Get(id[:]))
		return nil
	})
	return raw, err
}

// copyValue stops just past the largest valid size, since a damaged page can claim gigabytes.
func copyValue(value []byte) []byte { return bytes.Clone(value[:min(len(value), entry.MaxSize+1)]) }

// Load hands over each admission record, then fills bars with their ends in Unix microseconds, and then hands
// over the row of each entry. Open has checked them for damage, but has not checked the entries' signatures.
func (s *Store) Load(takeAdmission func([]byte), bars map[entry.ID]int64, takeRow func(entry.ID, *pb.Row)) error {
	err := s.view(func(tx *bolt.Tx) error {
		for _, raw := range records(tx, admissionBucket) {
			takeAdmission(copyValue(raw))
		}
		for id, until := range records(tx, forgottenBucket) {
			if isBar(id, until) {
				bars[entry.ID(id)] = int64(binary.BigEndian.Uint64(until))
			}
		}
		for id, encoded := range records(tx, rowBucket) {
			row := new(pb.Row)
			if err := protobuf.Unmarshal(encoded, row); err != nil {
				return err
			}
			takeRow(entry.ID(id), row)
		}
		return nil
	})
	if err != nil {
		return unreadable(s.db.Path(), err)
	}
	return nil
}

func records(tx *bolt.Tx, bucket string) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		cursor := tx.Bucket([]byte(bucket)).Cursor()
		for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
			if !yield(key, value) {
				return
			}
		}
	}
}
