package schedule

import (
	"slices"

	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// lot is a run of neighbouring keys with their history. Neighbours stay together because an engine
// computes a shared prefix once.
type lot struct {
	ids []ledger.ID
	// avoid is the worker that failed or refused these keys. Another should try them.
	avoid   string
	refused bool
	// strikes counts the calls that failed with this one key in them.
	strikes int
	// overdue is the call that still holds these keys.
	overdue *call
}

// backlog holds the keys that wait for a worker.
type backlog struct {
	ledger *ledger.Ledger
	fresh  []ledger.ID
	// again comes before fresh.
	again  []lot
	weight int
}

func (b *backlog) add(ids []ledger.ID) {
	b.weight += b.ledger.Weight(ids...)
	b.fresh = append(b.fresh, ids...)
}

func (b *backlog) putBack(l lot) {
	if len(l.ids) > 0 {
		b.weight += b.ledger.Weight(l.ids...)
		b.again = append(b.again, l)
	}
}

// recall takes out again what is left of an overdue call's keys, and returns them.
func (b *backlog) recall(c *call) (ids []ledger.ID) {
	if i := slices.IndexFunc(b.again, func(l lot) bool { return l.overdue == c }); i >= 0 {
		ids = b.again[i].ids
		b.again, b.weight = slices.Delete(b.again, i, i+1), b.weight-b.ledger.Weight(ids...)
	}
	return ids
}

func (b *backlog) empty() bool { return len(b.fresh) == 0 && len(b.again) == 0 }

// take returns the next keys that are still needed: at least one, and at most limit keys and budget
// weight. It returns none if the next key is under suspicion and must wait for an idle worker.
func (b *backlog) take(limit, budget int, idle bool, suits func(lot) bool) lot {
	for i := 0; i < len(b.again); {
		from := &b.again[i]
		if !suits(*from) {
			i++
			continue
		}
		if from.strikes > 0 && !idle {
			return lot{}
		}
		taken := *from
		if taken.ids = b.cut(&from.ids, limit, budget); len(from.ids) == 0 {
			b.again = slices.Delete(b.again, i, i+1)
		}
		if len(taken.ids) > 0 {
			return taken
		}
	}
	return lot{ids: b.cut(&b.fresh, limit, budget)}
}

func (b *backlog) cut(from *[]ledger.ID, limit, budget int) (ids []ledger.ID) {
	for len(*from) > 0 && len(ids) < limit {
		id := (*from)[0]
		weight := b.ledger.Weight(id)
		if b.ledger.Needs(id) {
			if budget -= weight; budget < 0 && len(ids) > 0 {
				break
			}
			ids = append(ids, id)
		}
		*from, b.weight = (*from)[1:], b.weight-weight
	}
	return ids
}
