package search

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/boltfile"
)

var (
	recordBucket = []byte("record")
	recordKey    = []byte("record")
	// A new way to pack vectors needs a new name here.
	vectorBucket = []byte("vectors-1")
)

// vectorStore keeps packed vectors on disk by the hash of their text, so that a part is embedded once
// however its file is edited or moved. It is only a cache, and holds no text. A nil store keeps nothing.
type vectorStore struct {
	db *bolt.DB
	// damaged counts the vectors that load passed over.
	damaged int
}

// storeRecord says how the stored vectors were made.
type storeRecord struct {
	Space  space.Space `json:"space"`
	Prompt string      `json:"prompt"`
}

// openStore starts afresh if the file is unreadable or holds the vectors of another space.
func openStore(path string, e *encoder) (*vectorStore, error) {
	if path == "" {
		return nil, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	options := &bolt.Options{Timeout: time.Second}
	var db *bolt.DB
	err := boltfile.Guard(func() (err error) {
		db, err = bolt.Open(path, 0o600, options)
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errors.New("another process is using it")
	}
	if err == nil {
		if boltfile.CheckPages(db) == nil && holdsSpace(db, e) {
			return &vectorStore{db: db}, nil
		}
		_ = db.Close() // The file is about to go.
	}
	if err := os.Remove(path); err != nil {
		return nil, err
	}
	db, err = bolt.Open(path, 0o600, options)
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		record, _ := json.Marshal(storeRecord{e.space, e.documentPrompt}) // It holds only text and whole numbers.
		records, err := tx.CreateBucket(recordBucket)
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket(vectorBucket)
		return errors.Join(err, records.Put(recordKey, record))
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &vectorStore{db: db}, nil
}

// guarded runs work in a transaction, and fails with [boltfile.ErrDamaged] where bbolt would panic.
func guarded(transaction func(func(*bolt.Tx) error) error, work func(*bolt.Tx) error) error {
	return boltfile.Guard(func() error { return transaction(work) })
}

func holdsSpace(db *bolt.DB, e *encoder) bool {
	var record storeRecord
	err := guarded(db.View, func(tx *bolt.Tx) error {
		if tx.Bucket(recordBucket) == nil || tx.Bucket(vectorBucket) == nil {
			return bolterrors.ErrBucketNotFound
		}
		return json.Unmarshal(tx.Bucket(recordBucket).Get(recordKey), &record)
	})
	return err == nil && record.Prompt == e.documentPrompt && record.Space.Match(e.space) == nil
}

// load copies each key's vector to its place, and returns the positions of the keys that have no sound one.
func (s *vectorStore) load(keys []partKey, vectorOf func(int) []byte) (missing []int, err error) {
	if s == nil {
		for i := range keys {
			missing = append(missing, i)
		}
		return missing, nil
	}
	err = guarded(s.db.View, func(tx *bolt.Tx) error {
		vectors := tx.Bucket(vectorBucket)
		for i := range keys {
			stored, place := vectors.Get(keys[i][:]), vectorOf(i)
			if len(stored) == len(place) && isIntact(stored) {
				copy(place, stored)
				continue
			}
			missing = append(missing, i)
			if stored != nil {
				s.damaged++
			}
		}
		return nil
	})
	return missing, err
}

// save stores the vectors of the keys at these positions.
func (s *vectorStore) save(keys []partKey, positions []int, vectorOf func(int) []byte) error {
	if s == nil {
		return nil
	}
	return guarded(s.db.Update, func(tx *bolt.Tx) error {
		for _, i := range positions {
			if err := tx.Bucket(vectorBucket).Put(keys[i][:], vectorOf(i)); err != nil {
				return err
			}
		}
		return nil
	})
}

// keepOnly deletes the vectors that none of the documents uses.
func (s *vectorStore) keepOnly(documents []*document) error {
	if s == nil {
		return nil
	}
	used := make(map[partKey]bool)
	for _, d := range documents {
		for _, key := range d.keys {
			used[key] = true
		}
	}
	return guarded(s.db.Update, func(tx *bolt.Tx) error {
		vectors := tx.Bucket(vectorBucket)
		var unused []partKey
		err := vectors.ForEach(func(key, _ []byte) error {
			if len(key) == len(partKey{}) && !used[partKey(key)] {
				unused = append(unused, partKey(key))
			}
			return nil
		})
		for i := range unused {
			err = errors.Join(err, vectors.Delete(unused[i][:]))
		}
		return err
	})
}

func (s *vectorStore) close() {
	if s != nil {
		_ = s.db.Close() // Each write was complete when it returned.
	}
}
