package ledger

import (
	"maps"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// maxPageBytes ends a page early when keys or vectors are long.
const maxPageBytes = 2 << 20

// list is a named set of keys whose results someone collects.
type list struct {
	total, done int
	// log only grows, and replays in the same order, so a reader's place in it survives a restart.
	// A key whose vector was dropped and made again is in it twice.
	log    []ID
	failed map[ID]bool
}

func (list *list) add(id ID) {
	list.log = append(list.log, id)
	list.done++
}

// membership is a link in the chain of the lists that hold one key.
type membership struct{ list, next int32 }

// Row is a key with its vector, or with why it has none.
type Row struct {
	Key     string
	Vector  space.Vector
	Failure string
}

// Page is a part of a list's results.
type Page struct {
	Results []Row
	// Next is where the following page starts.
	Next                int
	Done, Failed, Total int
	// Failures names failed keys, up to the page's limit, once every other key is done.
	Failures []Row
}

// Enlist puts a key on a list, making the list if need be.
func (l *Ledger) Enlist(name string, id ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.listIndex[name]; !known {
		l.record(append(l.begin(kindList, 0, 0), name...))
	}
	if !l.holds(name, id) {
		l.record(l.begin(kindMember, int(id), l.listIndex[name]))
	}
}

func (l *Ledger) holds(name string, id ID) (held bool) {
	if index, known := l.listIndex[name]; known {
		l.eachList(id, func(list *list) { held = held || list == l.lists[index] })
	}
	return held
}

// ListedWith counts the lists and their members together, as they would be once these keys were on a list.
// That is what Enlist makes memory grow by. It also returns how many of the keys would be new on the list.
func (l *Ledger) ListedWith(name string, items []wire.Item) (total, added int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, item := range items {
		if id, known := l.ids[digestOf([]byte(item.Key))]; !known || !l.holds(name, id) {
			added++
		}
	}
	return len(l.lists) + len(l.memberships) + added, added
}

// Page reads at most limit of a list's checked results, from a place in the order that they came.
// An unknown list is empty.
func (l *Ledger) Page(name string, since, limit int) (Page, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	index, known := l.listIndex[name]
	if !known {
		return Page{}, nil
	}
	list := l.lists[index]
	page := Page{Next: min(since, len(list.log)), Done: list.done, Failed: len(list.failed), Total: list.total}
	listed := map[ID]bool{}
	for size := 0; page.Next < len(list.log) && len(listed) < limit && size < maxPageBytes; page.Next++ {
		if id := list.log[page.Next]; l.isChecked(id) && !listed[id] {
			listed[id], size = true, size+int(l.entries[id].itemBytes)+4*l.space.Dim
			page.Results = append(page.Results, l.row(id))
		}
	}
	if page.Done+page.Failed == page.Total {
		for _, id := range slices.Sorted(maps.Keys(list.failed))[:min(page.Failed, limit)] {
			page.Failures = append(page.Failures, l.row(id))
		}
	}
	return page, l.journal.err
}

func (l *Ledger) row(id ID) Row { return Row{l.item(id).Key, l.vector(id), l.failures[id]} }

func (l *Ledger) applyMember(id ID, index int) {
	e, list := &l.entries[id], l.lists[index]
	l.memberships = append(l.memberships, membership{list: int32(index), next: e.membership})
	e.membership = int32(len(l.memberships))
	list.total++
	if l.isChecked(id) {
		list.add(id)
	} else if _, failed := l.failures[id]; failed {
		list.failed[id] = true
	}
}

func (l *Ledger) eachList(id ID, visit func(*list)) {
	for at := l.entries[id].membership; at != 0; at = l.memberships[at-1].next {
		visit(l.lists[l.memberships[at-1].list])
	}
}
