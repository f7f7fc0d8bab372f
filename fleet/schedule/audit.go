package schedule

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

const (
	// An author's work is checked once it has checkEvery new vectors, or checkAfter has passed.
	checkEvery = 256
	checkAfter = 5 * time.Second
	maxSamples = 16
	// maxMisses checks in a row that a worker could not compute, it is not asked about that author again.
	maxMisses = 3
)

// audit is the state of the checks on one author. At most one is under way.
type audit struct {
	waitingSince time.Time
	check        *check
	dispute      *dispute
	misses       map[string]int
	// odd are the places of the author's latest vectors that are unlike the probes.
	odd []int
}

func (a *audit) noteOdd(place int) { a.odd = append(a.odd[max(len(a.odd)-maxSamples+1, 0):], place) }

// check recomputes samples of an author's work, as riders on another batch.
type check struct {
	audit      *audit
	author     string
	from, upTo int
	samples    []Sample
}

// withdraw reports whether the check was still wanted, and frees its audit for another.
func (c *check) withdraw() bool {
	current := c.audit.check == c
	if current {
		c.audit.check = nil
	}
	return current
}

func (s *Scheduler) audit(author string) *audit {
	if s.audits[author] == nil {
		s.audits[author] = &audit{misses: map[string]int{}}
	}
	return s.audits[author]
}

func (s *Scheduler) hasWitness(author string, now time.Time) bool {
	return slices.ContainsFunc(s.members, func(m *member) bool {
		return m.id != author && m.expected(now) && s.audit(author).misses[m.id] < maxMisses
	})
}

func (s *Scheduler) auditing(now time.Time) bool {
	return slices.ContainsFunc(s.ledger.Works(), func(w ledger.Work) bool {
		return w.Shown < w.Made || s.audit(w.Author).dispute != nil || w.Witnessed < w.Made && s.hasWitness(w.Author, now)
	})
}

// takeChecks picks the checks that m should compute next, those that have waited longest first.
func (s *Scheduler) takeChecks(m *member, limit, budget int, now time.Time) (checks []*check) {
	works := slices.DeleteFunc(s.ledger.Works(), func(w ledger.Work) bool { return w.Witnessed == w.Made })
	slices.SortFunc(works, func(a, b ledger.Work) int {
		return s.audit(a.Author).waitingSince.Compare(s.audit(b.Author).waitingSince)
	})
	for _, w := range works {
		a, from, alone := s.audit(w.Author), w.Witnessed, w.Author == m.id
		if alone {
			from = w.Shown
		}
		if a.check != nil || a.dispute != nil || a.misses[m.id] >= maxMisses || !s.ripe(w, from, now) || alone && s.hasWitness(m.id, now) {
			continue
		}
		c := &check{audit: a, author: w.Author, from: from, upTo: w.Made}
		if c.samples = s.sample(w.Author, from, w.Made, min(2+(w.Made-from)/(2*checkEvery), maxSamples, limit)); c.samples == nil {
			s.ledger.Vouch(w.Author, w.Made) // Other vectors have replaced them all.
			s.Wake()
			continue
		}
		if alone {
			// A worker agrees with itself even when its engine was swapped. A probe shows that.
			i := rand.N(len(space.Probes()))
			c.samples = append(c.samples, Sample{Item: Choice{}.Items()[i], Vector: m.space.Probes[i]})
		}
		a.check, checks = c, append(checks, c)
		limit -= len(c.samples)
		for _, sample := range c.samples {
			budget -= ledger.Weight(sample.Item)
		}
		if limit <= 0 || budget <= 0 {
			break
		}
	}
	return checks
}

func (s *Scheduler) ripe(w ledger.Work, from int, now time.Time) bool {
	if from == w.Made {
		return false
	}
	author := s.member(w.Author)
	stopped := author == nil || !author.usable() || len(author.calls) == 0 && s.backlog.empty()
	return stopped || w.Made-from >= checkEvery || now.Sub(s.audit(w.Author).waitingSince) >= checkAfter
}

// sample picks about count of an author's vectors: the newest, which shows a worker that has turned
// bad, an odd one if there is any, and others at random.
func (s *Scheduler) sample(author string, from, upTo, count int) (samples []Sample) {
	var picked []ledger.ID
	weight := 0
	pick := func(place int) {
		id, current := s.ledger.Made(author, place)
		if !current || slices.Contains(picked, id) || len(picked) > 0 && weight+s.ledger.Weight(id) > maxWeight {
			return
		}
		item, itemErr := s.ledger.Item(id)
		vector, err := s.ledger.Vector(id)
		if err = cmp.Or(itemErr, err); err != nil {
			s.err = err
		}
		picked, weight, samples = append(picked, id), weight+s.ledger.Weight(id), append(samples, Sample{item, vector})
	}
	for place := upTo - 1; place >= from && samples == nil; place-- {
		pick(place)
	}
	if odd := slices.DeleteFunc(slices.Clone(s.audit(author).odd), func(place int) bool { return place < from || place >= upTo }); len(odd) > 0 {
		pick(odd[rand.N(len(odd))])
		count++
	}
	for try := 0; try < 4*count && len(samples) < count && samples != nil; try++ {
		pick(from + rand.N(upTo-from))
	}
	return samples
}

// conclude takes a checker's results for a check.
func (s *Scheduler) conclude(checker *member, c *check, results []wire.Result, callErr error) {
	if !c.withdraw() || checker.standing == dismissed {
		return
	}
	d := &dispute{author: c.author, checker: checker.id, upTo: c.upTo}
	agreed := true
	for i, result := range results {
		if result.Err != nil || result.Vector == nil {
			continue
		}
		agreed = agreed && near(c.samples[i].Vector, result.Vector, space.MinCosine)
		if isProbe := checker.id == c.author && i == len(results)-1; !isProbe {
			d.samples, d.checked = append(d.samples, c.samples[i]), append(d.checked, result.Vector)
		}
	}
	switch {
	case !agreed || s.centre.isNoise(vectorsOf(d.samples), enoughToSuspect):
		s.open(c, d)
	case callErr != nil:
	case d.samples == nil:
		c.audit.misses[checker.id]++
	default:
		delete(c.audit.misses, checker.id)
		s.pass(c.author, c.upTo, checker.id != c.author)
	}
}

func (s *Scheduler) pass(author string, upTo int, witnessed bool) {
	s.audit(author).waitingSince = time.Time{}
	if witnessed {
		s.ledger.Vouch(author, upTo)
	} else {
		s.ledger.Show(author, upTo)
	}
}

// tendAudits starts the clock on new work, holds hearings, and settles work that nobody can check.
func (s *Scheduler) tendAudits(ctx context.Context, now time.Time) {
	for _, w := range s.ledger.Works() {
		a, author := s.audit(w.Author), s.member(w.Author)
		switch {
		case a.dispute != nil:
			s.hear(ctx, a)
		case w.Shown == w.Made || a.check != nil:
		case a.waitingSince.IsZero():
			a.waitingSince = now
		case author != nil && (author.away || a.misses[author.id] >= maxMisses) && !s.hasWitness(w.Author, now):
			// An agent that has gone home cannot be asked again, and its results would never be seen.
			if s.centre.isNoise(vectorsOf(s.sample(w.Author, w.Shown, w.Made, maxSamples)), enoughToConvict) {
				s.ban(w.Author, reasonNoise)
			} else {
				s.pass(w.Author, w.Made, false)
			}
		}
	}
}

// drop discards an author's vectors after the first keep, and any check on them.
func (s *Scheduler) drop(author string, keep int) {
	a := s.audit(author)
	if a.check = nil; a.dispute != nil {
		a.dispute.upTo = min(a.dispute.upTo, keep)
	}
	s.ledger.Drop(author, keep)
	s.Wake()
}

func (s *Scheduler) ban(id, reason string) {
	if _, banned := s.banned[id]; banned {
		return
	}
	s.banned[id] = reason
	s.log.Warn("dropping a worker and all its vectors", "worker", id, "reason", reason, "vectors", s.ledger.Work(id).Made)
	if m := s.member(id); m != nil {
		m.dismiss()
	}
	s.drop(id, 0)
}
