package search

import (
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// documentMemory holds about 10 MB of text with its index.
	documentMemory = 32 << 20
	// A collection that has been neither added to nor searched for this long is forgotten.
	collectionLifetime = 6 * time.Hour
)

// collectionID names what one query searches. It includes the caller, so that knowing or guessing
// another's conversation id is of no use.
type collectionID struct {
	caller                 proto.DID
	conversation, document string
}

type collection struct {
	documents []*document
	bytes     int
	lastUsed  time.Time
}

// collectionTable holds the collections of all callers within one capacity. It has no lock and no clock.
type collectionTable struct {
	capacity    int
	collections map[collectionID]*collection
	held        fair.Pool[proto.DID]
}

// memoryOf estimates the bytes that a document takes once it has its vectors.
func memoryOf(d *document, dim int) int {
	const perDocument, perChunk = 2048, 64
	size := perDocument + len(d.source) + 8*len(d.words.postings) + len(d.keys)*(len(partKey{})+packedSize(dim))
	for _, c := range d.chunks {
		size += perChunk + len(c.text) + len(c.section)
	}
	return size
}

// use returns a collection's documents, and keeps it for another lifetime.
func (t *collectionTable) use(id collectionID, now time.Time) []*document {
	c := t.collections[id]
	if c == nil {
		return nil
	}
	c.lastUsed = now
	return slices.Clip(c.documents)
}

// add makes room at the cost of the caller that holds the most, whose least recently used collection goes first.
// So one caller cannot push out the documents of another that holds less.
func (t *collectionTable) add(id collectionID, d *document, size int, now time.Time) error {
	c := t.collections[id]
	if c == nil {
		c = &collection{}
	}
	full := proto.Errorf(proto.InvalidArguments, "this conversation holds as much text as the Satellite can keep for it: start another")
	if c.bytes+size > t.capacity/2 {
		return full
	}
	for t.held.Used()+size > t.capacity {
		victim, found := t.nextToEvict(id, size)
		if !found {
			return full
		}
		t.remove(victim)
	}
	if t.collections == nil {
		t.collections = make(map[collectionID]*collection)
	}
	c.documents, c.bytes, c.lastUsed = append(c.documents, d), c.bytes+size, now
	t.collections[id] = c
	t.held.Add(id.caller, size)
	return nil
}

// nextToEvict counts the size that is being added to the growing collection as its caller's, and never picks that collection.
func (t *collectionTable) nextToEvict(growing collectionID, size int) (victim collectionID, found bool) {
	most := t.held.Held(growing.caller) + size
	for id, c := range t.collections {
		held := t.held.Held(id.caller)
		if id.caller == growing.caller {
			held += size
		}
		if id != growing && (held > most || held == most && (!found || c.lastUsed.Before(t.collections[victim].lastUsed))) {
			victim, most, found = id, held, true
		}
	}
	return victim, found
}

func (t *collectionTable) remove(id collectionID) {
	t.held.Release(id.caller, t.collections[id].bytes)
	delete(t.collections, id)
}

func (t *collectionTable) expire(now time.Time) {
	for id, c := range t.collections {
		if now.Sub(c.lastUsed) >= collectionLifetime {
			t.remove(id)
		}
	}
}
