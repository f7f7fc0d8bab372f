package fleet

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

const (
	// One worker recomputes one in sampleEvery of an author's new vectors, and at least fewestSamples.
	// If it disagrees, up to maxVoters recompute allSamples.
	sampleEvery               = 256
	fewestSamples, allSamples = 2, 16
	maxVoters                 = 5
	// Even a small check costs an engine a pass over its weights, so a fast author's samples gather for minCheckGap.
	minCheckGap, maxCheckGap = 500 * time.Millisecond, 5 * time.Second
	// A worker that could not compute maxMisses checks on an author in a row is not asked about it again.
	maxMisses = 3
)

// audit is the state of the spot checks on one author's vectors in a ledger. At most one check is under way.
// A queue in memory hands its vectors out at once, and so has no audits.
type audit struct {
	author    string
	check     *check
	checkedAt time.Time
	// lastOdd is the place of the author's latest vector that is unlike the probes.
	lastOdd int
	misses  map[string]int // by checker
}

// check recomputes samples of an author's first upTo vectors.
type check struct {
	upTo    int
	samples Samples
	calls   map[*member]*call
	// A check is disputed once its first answer has differed, and tied while the votes do not decide it.
	disputed, tied bool
}

func (r *rules) auditOf(author string) *audit {
	if r.audits[author] == nil {
		r.audits[author] = &audit{author: author, misses: map[string]int{}}
	}
	return r.audits[author]
}

func (r *rules) noteVector(author string, v space.Vector) {
	if author == LocalID {
		r.Ledger.Confirm(author, r.Ledger.Work(author).Made)
	} else if r.centre.isOdd(v) {
		r.auditOf(author).lastOdd = r.Ledger.Work(author).Made - 1
	}
}

func (r *rules) hasChecksToDo() bool {
	return r.Ledger != nil && slices.ContainsFunc(r.Ledger.Works(), func(w ledger.Work) bool {
		a := r.auditOf(w.Author)
		return a.check != nil || w.Checked < w.Made || w.Confirmed < w.Made && r.expectsChecker(a)
	})
}

func (r *rules) expectsChecker(a *audit) bool {
	return r.anyMember(func(m *member) bool { return m.ID != a.author && m.isExpected() && a.misses[m.ID] < maxMisses })
}

// isTied reports whether a worker is on one side of a vote that a further worker must decide. It gets no batches meanwhile.
func (r *rules) isTied(m *member) bool {
	for _, a := range r.audits {
		if a.check != nil && a.check.tied && a.check.calls[m] != nil {
			return true
		}
	}
	return false
}

func (r *rules) advanceChecks(now time.Time) {
	if r.centre == nil {
		r.centre = centreOf(r.pinned.Probes)
	}
	for _, w := range r.Ledger.Works() {
		if a := r.auditOf(w.Author); a.check == nil {
			r.beginCheck(a, now)
		} else {
			r.advanceCheck(a, now)
		}
	}
}

// beginCheck has the fastest other worker check an author's new vectors. An author that works alone checks itself.
func (r *rules) beginCheck(a *audit, now time.Time) {
	author, work, alone := r.member(a.author), r.Ledger.Work(a.author), !r.expectsChecker(a)
	from := work.Confirmed
	if alone {
		from = work.Checked
	}
	a.checkedAt = cmp.Or(a.checkedAt, now)
	working := author != nil && author.isReady() && (len(author.calls) > 0 || len(r.backlog) > 0)
	if from == work.Made || working && !isCheckDue(work.Made-from, now.Sub(a.checkedAt)) {
		return
	}
	checkers := r.readyMembers(func(m *member) bool { return (m == author) == alone && a.misses[m.ID] < maxMisses })
	// An agent that has gone home cannot be asked again, and its results would never be seen.
	unreachable := alone && author != nil && !author.leftOut && (author.away || a.misses[a.author] >= maxMisses)
	if len(checkers) == 0 && !unreachable {
		return
	}
	switch samples := r.sample(a, from, work.Made); {
	case len(samples.Items) == 0: // Other vectors have replaced them all.
		r.Ledger.Confirm(a.author, work.Made)
	case len(checkers) > 0:
		a.check, a.checkedAt = &check{upTo: work.Made, samples: samples, calls: map[*member]*call{}}, now
		r.ask(a, checkers[0], max((work.Made-from)/sampleEvery, fewestSamples), now)
	case r.centre.isNoise(samples.Vectors):
		r.bar(a.author, reasonNoise)
	default:
		r.Ledger.MarkChecked(a.author, work.Made)
	}
}

// isCheckDue reports whether an author that is still at work has waited long enough with that many new vectors.
func isCheckDue(vectors int, waited time.Duration) bool {
	return vectors >= allSamples*sampleEvery || vectors >= fewestSamples*sampleEvery && waited >= minCheckGap || waited >= maxCheckGap
}

// sample picks some of an author's vectors: the newest, which shows a worker that has turned bad,
// the latest odd one, and others at random.
func (r *rules) sample(a *audit, from, upTo int) (samples Samples) {
	picked := map[int]bool{}
	for _, offset := range append([]int{upTo - 1 - from, a.lastOdd - from}, rand.Perm(upTo-from)...) {
		id, current := r.Ledger.Made(a.author, from+offset)
		if current && offset >= 0 && !picked[offset] && len(picked) < allSamples && weightOf(samples.Items) < maxWeight {
			picked[offset] = true
			samples.Add(r.Ledger.Item(id), r.Ledger.Vector(id))
		}
	}
	return samples
}

// ask sends a worker some of a check's samples, and a probe. A worker agrees with itself even when
// its engine was swapped, and the probe shows that.
func (r *rules) ask(a *audit, m *member, count int, now time.Time) {
	probe, count := rand.N(len(space.Probes())), min(count, len(a.check.samples.Items))
	items := append(slices.Clone(a.check.samples.Items[:count]), Choice{}.Items()[probe])
	a.check.calls[m] = r.start(&call{member: m, items: items, onEnd: func(asked *call, _ error, now time.Time) {
		if v := asked.results[count].Vector; v != nil && !near(m.space.Probes[probe], v, space.MinCosine) {
			asked.changed = true
			r.noteFailure(m, errChanged, now)
		}
		a.misses[m.ID]++
		if !asked.changed && slices.ContainsFunc(asked.results[:count], func(result wire.Result) bool { return result.Vector != nil }) {
			asked.vote, a.misses[m.ID] = vectorsOf(asked.results[:count]), 0
		}
	}}, now)
}

// advanceCheck asks every worker that may vote on a disputed check, and acts once all have answered or are late.
func (r *rules) advanceCheck(a *audit, now time.Time) {
	c, votes := a.check, map[string][]space.Vector{}
	for _, m := range r.members {
		if c.disputed && c.calls[m] == nil && m.isReady() && (len(c.calls) < maxVoters || m.ID == a.author || c.tied) {
			r.ask(a, m, allSamples, now)
		}
	}
	for m, asked := range c.calls {
		if slices.Contains(m.calls, asked) && !asked.late {
			return
		} else if asked.vote != nil && m.state != dismissed && !m.leftOut {
			votes[m.ID] = asked.vote
		}
	}
	wrong, reason, tied := judge(a.author, c.samples.Vectors, votes, r.centre)
	switch {
	case len(votes) == 0:
	case !c.disputed && (tied || wrong != ""):
		c.disputed, c.calls = true, map[*member]*call{}
		r.advanceCheck(a, now)
		return
	case wrong != "":
		r.bar(wrong, reason)
		r.progressed = now
		return
	case tied && !c.tied:
		r.Log.Warn("two workers disagree, so the first one's unconfirmed vectors will be computed again", "worker", a.author)
		c.tied, c.upTo, r.midway = true, r.Ledger.Work(a.author).Confirmed, false
		r.Ledger.Drop(a.author, c.upTo)
		return
	case tied && votes[a.author] != nil: // The author stands by its vectors, so a further worker must decide.
		return
	case len(votes) == 1 && votes[a.author] != nil:
		r.Ledger.MarkChecked(a.author, c.upTo)
	default:
		r.Ledger.Confirm(a.author, c.upTo)
	}
	a.check = nil
}

// bar drops a worker for good, with all its vectors.
func (r *rules) bar(id, reason string) {
	r.Log.Warn("dropping a worker and all its vectors", "worker", id, "reason", reason, "vectors", r.Ledger.Work(id).Made)
	if m := r.member(id); m != nil {
		m.leftOut = true
		m.dismiss()
	}
	r.Ledger.Drop(id, 0)
	r.barred[id], r.auditOf(id).check, r.midway = reason, nil, r.midway && r.Ledger.Tally().Stored > 0
}
