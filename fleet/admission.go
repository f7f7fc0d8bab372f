package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// probePatience is how long a retry or a spot check waits for a worker that has been sent the probes.
const probePatience = 20 * time.Second

// admit probes the workers that need it, and pins a space once that is safe. It fails if they offer several.
func (r *rules) admit(now time.Time) error {
	for _, m := range r.members {
		if m.state == unproven && !m.away && !now.Before(m.retryAt) && len(m.activeCalls()) == 0 {
			m.state, m.label, m.pace = probing, space.Label{}, pace{}
			r.start(&call{member: m, items: r.Choice.Items(), onEnd: r.endProbes}, now).due = now.Add(probePatience)
		}
	}
	if r.pinned == nil {
		chosen, err := r.chooseSpace(now)
		chosen, r.err = r.PinFile.agree(chosen, r.Choice.Want)
		if chosen == nil || r.err != nil {
			return err
		}
		r.pinned = chosen
		if r.Ledger != nil {
			r.err = r.Ledger.Pin(*chosen)
		}
		r.Log.Info("pinned the space", "space", chosen.String())
	}
	for _, m := range r.members {
		if m.state == candidate {
			r.setAdmission(m, r.pinned.Match(m.space), now)
		}
	}
	return nil
}

func (r *rules) endProbes(c *call, err error, now time.Time) {
	if m := c.member; m.state == probing && err != nil {
		m.state = unproven
	} else if m.state == probing {
		m.label = c.label
		m.space, err = r.Choice.Judge(r.pinned, wire.Reply{Space: c.label, Results: c.results})
		r.setAdmission(m, err, now)
	}
}

// setAdmission takes the outcome of a worker's probes. misfit is why it is not of the space.
func (r *rules) setAdmission(m *member, misfit error, now time.Time) {
	m.leftOut = misfit != nil
	switch {
	case misfit != nil:
		if problem := Printable(misfit.Error()); problem != m.problem {
			m.problem = problem
			r.Log.Warn("leaving out a worker", "worker", m.ID, "reason", problem)
		}
		m.state, m.retryAt = unproven, now.Add(m.afterMisfit.Next())
	case r.pinned == nil:
		m.state = candidate
	default:
		m.state = admitted
		r.Log.Debug("a worker has passed the probes", "worker", m.ID)
	}
}

// hasSettled reports whether there has been time to hear from every worker since the first of these joined.
// However slow its first probes are, a worker may be of another space than the quick ones.
func (r *rules) hasSettled(among []*member, now time.Time) bool {
	return !r.anyMember(func(m *member) bool { return m.state < candidate && m.isExpected() || m.isOnFirstProbes() }) &&
		slices.ContainsFunc(among, func(m *member) bool { return now.Sub(m.joined) >= r.Settle })
}

// chooseSpace returns the one space of the candidates, or nil while it is too early to say.
func (r *rules) chooseSpace(now time.Time) (*space.Space, error) {
	candidates := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool {
		return m.state != candidate || m.away || cmp.Or(r.Choice.SpaceOf, m.ID) != m.ID
	})
	if len(candidates) == 0 || r.Choice.SpaceOf == "" && !r.hasSettled(candidates, now) {
		return nil, nil
	}
	slices.SortFunc(candidates, func(a, b *member) int { return strings.Compare(a.ID, b.ID) })
	first, list, differ := candidates[0].space, "", false
	for _, m := range candidates {
		list += fmt.Sprintf("\n  %s: %v", m.ID, m.space.Settings)
		if err := first.Match(m.space); err != nil {
			list, differ = list+fmt.Sprintf("\n    (against the first, %v)", err), true
		}
	}
	if differ {
		return nil, fmt.Errorf("%w, and the space-of setting must name one:%s", ErrSeveralSpaces, list)
	}
	return &first, nil
}
