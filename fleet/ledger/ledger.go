// Package ledger is the memory of an embedding job or queue: its keys and inputs, its space, each
// vector with its author, and how much of each author's work has been checked. All of it goes to
// one journal, so a kill loses nothing that was flushed; memory holds a small fixed entry per key.
package ledger

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// maxKeyBytes bounds a key. In a plain list a whole passage is its own key.
const maxKeyBytes = wire.MaxTextBytes

// ErrConflict means that a key was added twice with different inputs.
var ErrConflict = errors.New("the key was given before with another input, and the first is kept")

// ID numbers the keys of a ledger in the order that they were first added.
type ID int32

type entry struct {
	itemAt, vectorAt int64 // vectorAt is zero without a vector
	itemSum          uint64
	itemBytes        int32
	weight           int32
	author, place    int32 // the vector is authors[author].keys[place]
	membership       int32 // one more than the index of the first of the entry's memberships
	wanted           bool  // added since Open
}

// Tally counts the keys that were added since Open.
type Tally struct{ Keys, Stored, Failed int }

// Ledger is safe for concurrent use. A read that fails gives a zero value. That failure, like a failed
// write, is reported by every later Flush, so flush before relying on what was read.
type Ledger struct {
	dir  string
	lock *flock.Flock
	seed maphash.Seed

	mu             sync.Mutex
	journal        journal
	scratch        []byte
	items, vectors window
	space          *space.Space
	entries        []entry
	ids            map[keyDigest]ID
	failures       map[ID]string
	due            []ID
	tally          Tally
	authors        []*author
	authorIndex    map[string]int
	lists          []*list
	listIndex      map[string]int
	memberships    []membership
}

// Open opens or creates the ledger in a folder, which one process can hold at a time.
// It warns of damage that it has repaired or set aside, since the disk may do more. log may be nil.
func Open(dir string, log *slog.Logger) (*Ledger, error) {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	l := &Ledger{
		dir: dir, lock: flock.New(filepath.Join(dir, "lock")), seed: maphash.MakeSeed(),
		ids: map[keyDigest]ID{}, failures: map[ID]string{}, authorIndex: map[string]int{}, listIndex: map[string]int{},
	}
	if locked, err := l.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another fhsnode is using %s: wait for it, or stop it", dir)
	}
	file, err := os.OpenFile(filepath.Join(dir, "journal"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, errors.Join(err, l.lock.Unlock())
	}
	l.journal = journal{file: file, log: cmp.Or(log, slog.New(slog.DiscardHandler))}
	if err := l.journal.replay(l.apply); err != nil {
		return nil, errors.Join(err, file.Close(), l.lock.Unlock())
	}
	return l, nil
}

// Flush makes every change so far survive a kill.
func (l *Ledger) Flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.journal.flush()
}

// Sync makes every change so far survive a power cut.
func (l *Ledger) Sync() error {
	if err := l.Flush(); err != nil {
		return err
	}
	err := l.journal.file.Sync() // Without the lock, as it can take seconds.
	l.mu.Lock()
	defer l.mu.Unlock()
	// The system reports a lost write once, and a later sync succeeds without it.
	l.journal.err = cmp.Or(l.journal.err, err)
	return l.journal.err
}

// Close syncs and releases the ledger.
func (l *Ledger) Close() error {
	return errors.Join(l.Sync(), l.journal.file.Close(), l.lock.Unlock())
}

// Remove releases the ledger and deletes it, with its folder if that holds nothing else.
func (l *Ledger) Remove() error {
	err := errors.Join(l.journal.file.Close(), os.Remove(l.journal.file.Name()), l.lock.Unlock())
	os.Remove(l.lock.Path())
	os.Remove(l.dir)
	return err
}

// Space returns the pinned space, or nil. It must not be changed.
func (l *Ledger) Space() *space.Space {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.space
}

// Pin fixes the space of all vectors. It is called once in a ledger's life.
func (l *Ledger) Pin(s space.Space) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.record(append(l.begin(kindSpace, 0, 0), text...))
	return l.journal.flush()
}

// Add asks for an item's vector, and reports whether its key is new since Open. A vector from an
// earlier run is kept only if the input is the same. Adding a key that has failed tries it again.
func (l *Ledger) Add(item wire.Item) (id ID, first bool, err error) {
	if err := cmp.Or(item.Err, item.Check()); err != nil {
		return 0, false, err
	} else if item.Key == "" || len(item.Key) > maxKeyBytes {
		return 0, false, fmt.Errorf("a key has 1 to %d bytes", maxKeyBytes)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	digest, body := digestOf([]byte(item.Key)), l.itemBody(item)
	id, known := l.ids[digest]
	if !known || l.entries[id].itemSum != maphash.Bytes(l.seed, body) {
		if known && l.entries[id].wanted {
			return id, false, ErrConflict
		}
		l.record(body)
		id = l.ids[digest]
	}
	if l.clearFailure(id) {
		l.due = append(l.due, id)
	}
	return id, l.want(id), nil
}

// WantAll asks again for every key of earlier runs, as a queue does when it restarts.
func (l *Ledger) WantAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range l.entries {
		l.want(ID(id))
	}
}

func (l *Ledger) want(id ID) bool {
	e := &l.entries[id]
	if e.wanted {
		return false
	}
	e.wanted = true
	l.tally.Keys++
	if e.vectorAt != 0 {
		l.tally.Stored++
	} else {
		l.due = append(l.due, id)
	}
	return true
}

// TakeDue returns the keys that have come to need a vector since it was last called.
func (l *Ledger) TakeDue() []ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := l.due
	l.due = nil
	return due
}

// Needs reports whether a key has neither a vector nor a failure.
func (l *Ledger) Needs(id ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.needs(id)
}

func (l *Ledger) needs(id ID) bool {
	_, failed := l.failures[id]
	return l.entries[id].vectorAt == 0 && !failed
}

// Leftovers returns the keys that have a vector from an earlier run and were not added in this one.
func (l *Ledger) Leftovers() (ids []ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, e := range l.entries {
		if e.vectorAt != 0 && !e.wanted {
			ids = append(ids, ID(id))
		}
	}
	return ids
}

// Tally returns the counts.
func (l *Ledger) Tally() Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	tally := l.tally
	tally.Failed = len(l.failures)
	return tally
}

// Pending counts the keys that have neither a vector nor a failure.
func (l *Ledger) Pending() int {
	tally := l.Tally()
	return tally.Keys - tally.Stored - tally.Failed
}

// Weight is the [Weight] of a key's item.
func (l *Ledger) Weight(id ID) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int(l.entries[id].weight)
}

// Find returns a key's id.
func (l *Ledger) Find(key string) (ID, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id, known := l.ids[digestOf([]byte(key))]
	return id, known
}

// Item reads a key and its input.
func (l *Ledger) Item(id ID) wire.Item {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.item(id)
}

func (l *Ledger) item(id ID) wire.Item {
	return parseItem(l.journal.read(&l.items, l.entries[id].itemAt, int(l.entries[id].itemBytes)))
}

// Vector reads a key's vector. It is nil if there is none.
func (l *Ledger) Vector(id ID) space.Vector {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.vector(id)
}

func (l *Ledger) vector(id ID) (v space.Vector) {
	if l.entries[id].vectorAt == 0 {
		return nil
	}
	if _, _, data, ok := splitBody(l.journal.read(&l.vectors, l.entries[id].vectorAt, dataStart+4*l.space.Dim)); ok {
		v, _ = space.FromBytes(data) // The length is a multiple of four.
	}
	return v
}

// Fail gives up on a key that needs a vector. Failures are not stored: the next run tries again.
func (l *Ledger) Fail(id ID, reason error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.needs(id) {
		l.failures[id] = reason.Error()
		l.eachList(id, func(list *list) { list.failed[id] = true })
	}
}

// Failure returns why a key has failed, or "".
func (l *Ledger) Failure(id ID) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures[id]
}

func (l *Ledger) clearFailure(id ID) bool {
	_, failed := l.failures[id]
	if failed {
		delete(l.failures, id)
		l.eachList(id, func(list *list) { delete(list.failed, id) })
	}
	return failed
}
