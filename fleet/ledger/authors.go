package ledger

import "github.com/fhsnode/fhsnode/embedsat/wire"

type author struct {
	Work
	keys []ID // in the order that their vectors were stored
}

// Work counts an author's vectors in the order that they were stored: Confirmed ≤ Checked ≤ Made.
type Work struct {
	Author string
	Made   int
	// Checked is how many have passed a check, if only on their own author. Lists show no others.
	Checked int
	// Confirmed is how many have passed a check on another worker.
	Confirmed int
}

// Put stores a vector of the pinned space, unless the key has one already.
func (l *Ledger) Put(author string, id ID, result wire.Result) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[id].vectorAt != 0 {
		return false
	}
	if _, known := l.authorIndex[author]; !known {
		l.record(append(l.begin(kindAuthor, 0, 0), author...))
	}
	l.record(result.Vector.AppendBytes(l.begin(kindVector, int(id), l.authorIndex[author])))
	return true
}

// Redo makes a key due again, so that the next Put replaces its vector.
func (l *Ledger) Redo(id ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[id].vectorAt != 0 {
		l.forget(id)
		l.due = append(l.due, id)
	}
}

// Works lists every author's work.
func (l *Ledger) Works() (works []Work) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.authors {
		works = append(works, a.Work)
	}
	return works
}

// Work returns one author's work.
func (l *Ledger) Work(author string) Work {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index, known := l.authorIndex[author]; known {
		return l.authors[index].Work
	}
	return Work{Author: author}
}

// Made returns the key of the vector at a place in an author's work, unless another has replaced it.
func (l *Ledger) Made(author string, place int) (ID, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.made(l.authorIndex[author], place)
}

func (l *Ledger) made(author, place int) (ID, bool) {
	if place >= l.authors[author].Made {
		return 0, false
	}
	id := l.authors[author].keys[place]
	e := &l.entries[id]
	return id, e.vectorAt != 0 && int(e.author) == author && int(e.place) == place
}

// MarkChecked records that an author's first count vectors have passed a check on no other worker.
func (l *Ledger) MarkChecked(author string, count int) { l.recordOn(kindChecked, author, count) }

// Confirm records that an author's first count vectors have passed a check on another worker.
func (l *Ledger) Confirm(author string, count int) { l.recordOn(kindConfirm, author, count) }

// Drop forgets all but the first keep of an author's vectors. Their keys become due again.
func (l *Ledger) Drop(author string, keep int) { l.recordOn(kindDrop, author, keep) }

func (l *Ledger) recordOn(kind byte, author string, count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index, known := l.authorIndex[author]; known {
		l.record(l.begin(kind, index, count))
	}
}

func (l *Ledger) applyVector(id ID, author int, at int64) {
	l.forget(id)
	l.clearFailure(id)
	a, e := l.authors[author], &l.entries[id]
	e.vectorAt, e.author, e.place = at, int32(author), int32(a.Made)
	a.keys, a.Made = append(a.keys, id), a.Made+1
	if e.wanted {
		l.tally.Stored++
	}
}

func (l *Ledger) markChecked(author, count int) {
	for a := l.authors[author]; a.Checked < count; a.Checked++ {
		if id, current := l.made(author, a.Checked); current {
			l.eachList(id, func(list *list) { list.add(id) })
		}
	}
}

func (l *Ledger) isChecked(id ID) bool {
	e := &l.entries[id]
	return e.vectorAt != 0 && int(e.place) < l.authors[e.author].Checked
}

func (l *Ledger) applyDrop(author, keep int) {
	a := l.authors[author]
	for place := keep; place < a.Made; place++ {
		if id, current := l.made(author, place); current {
			l.forget(id)
			if l.entries[id].wanted {
				l.due = append(l.due, id)
			}
		}
	}
	a.keys, a.Work = a.keys[:keep], Work{a.Author, keep, min(a.Checked, keep), min(a.Confirmed, keep)}
}

// forget takes away a key's vector, if it has one.
func (l *Ledger) forget(id ID) {
	if l.isChecked(id) {
		l.eachList(id, func(list *list) { list.done-- })
	}
	e := &l.entries[id]
	if e.vectorAt != 0 && e.wanted {
		l.tally.Stored--
	}
	e.vectorAt = 0
}
