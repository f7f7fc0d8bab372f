package vectors

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/schedule"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	probeTimeout   = 20 * time.Second
	probesAtOnce   = 16
	adviceToChoose = "start the gateway with --space-of DID to choose"
)

// errSilent marks a Satellite whose space is not known, since it has not answered.
var errSilent = errors.New("it has not answered the probes")

// survey probes the Satellites that need it, and pins the model's space if it has none.
func (m *model) survey(ctx context.Context) {
	defer m.endSurvey()
	m.mu.Lock()
	pinned := m.pinned
	due, _ := m.due(time.Now())
	m.mu.Unlock()

	if pinned == nil {
		m.surveyAll(ctx)
		return
	}
	found := m.probeAll(ctx, due, pinned, m.config.Choice)
	m.record(pinned, found, m.explainNone(pinned, found))
}

// surveyAll hears every Satellite before it pins, so that the choice does not go to whichever was first.
func (m *model) surveyAll(ctx context.Context) {
	select {
	case <-time.After(fleet.Settle):
	case <-ctx.Done():
	}
	choice, satellites := m.config.Choice, m.listed()
	if chosen := proto.DID(choice.SpaceOf); slices.Contains(satellites, chosen) {
		satellites = []proto.DID{chosen}
	} else if _, present := m.config.Roster.Peer(chosen); present || !strings.HasPrefix(choice.SpaceOf, "did:") {
		choice.SpaceOf = ""
	} else {
		m.record(nil, nil, proto.Errorf(proto.BidTimeout, "Satellite %s, which decides the vector space, is not in the swarm now", chosen))
		return
	}
	found := m.probeAll(ctx, satellites, nil, choice)
	pinned, err := m.choose(found)
	if err == nil {
		err = writePin(m.pinPath(m.name), *pinned)
	}
	if err == nil {
		m.config.Log.Info("pinned a model's vector space", "space", pinned.String(), "file", m.pinPath(m.name))
		m.record(pinned, found, nil)
		return
	}
	for _, member := range found {
		member.problem = err
	}
	m.record(nil, found, err)
}

func (m *model) probeAll(ctx context.Context, satellites []proto.DID, pinned *space.Space, choice schedule.Choice) map[proto.DID]*member {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(probesAtOnce)
	found := make(map[proto.DID]*member, len(satellites))
	for _, did := range satellites {
		outcome := &member{}
		found[did] = outcome
		group.Go(func() error {
			if reply, _, err := fleet.Call(ctx, m.config.Caller, []proto.DID{did}, choice.Items()); err != nil {
				outcome.problem = fmt.Errorf("%w: %w", errSilent, err)
			} else {
				outcome.label = reply.Space
				outcome.space, outcome.problem = choice.Judge(pinned, reply)
			}
			return nil
		})
	}
	_ = group.Wait() // Each error is in its member.
	return found
}

// choose returns the one space of the Satellites that the flags allow.
func (m *model) choose(found map[proto.DID]*member) (*space.Space, error) {
	var first *space.Space
	for _, did := range slices.Sorted(maps.Keys(found)) {
		switch member := found[did]; {
		case errors.Is(member.problem, errSilent):
			return nil, proto.Errorf(proto.BidTimeout, "a space is pinned only when every Satellite of %s has shown its own; try again, or %s:%s", m.name, adviceToChoose, describe(found))
		case member.problem != nil:
		case first == nil:
			first = &member.space
		case first.Match(member.space) != nil:
			return nil, fmt.Errorf("%w: the Satellites of %s differ (%w); %s:%s", ErrNoSpace, m.name, first.Match(member.space), adviceToChoose, describe(found))
		}
	}
	if first == nil {
		return nil, fmt.Errorf("%w: no Satellite of %s has the space that the gateway's flags ask for; %s:%s", ErrNoSpace, m.name, adviceToChoose, describe(found))
	}
	return first, nil
}

// explainNone says why there is no one to do the work, in case there is not.
func (m *model) explainNone(pinned *space.Space, found map[proto.DID]*member) error {
	for _, member := range found {
		if errors.Is(member.problem, errSilent) {
			return proto.Errorf(proto.BidTimeout, "no Satellite of %s can be used now:%s", m.name, describe(found))
		}
	}
	return fmt.Errorf("%w: no Satellite gives the vectors that %s has stood for here (%v). Bring one back, or delete %s, restart the gateway and embed everything again:%s",
		ErrNoSpace, m.name, pinned.Settings, m.pinPath(m.name), describe(found))
}

func describe(found map[proto.DID]*member) string {
	var text strings.Builder
	for _, did := range slices.Sorted(maps.Keys(found)) {
		if member := found[did]; member.problem != nil {
			fmt.Fprintf(&text, "\n%s: %.300v", did, member.problem)
		} else {
			fmt.Fprintf(&text, "\n%s: %v", did, member.space.Settings)
		}
	}
	return text.String()
}

func (m *model) record(pinned *space.Space, found map[proto.DID]*member, obstacle error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pinned, m.obstacle = pinned, obstacle
	for did, member := range found {
		if before := m.members[did]; pinned != nil && member.problem != nil && !errors.Is(member.problem, errSilent) && (before == nil || before.label != member.label) {
			m.config.Log.Warn("leaving a Satellite out of embeddings", "satellite", did, "reason", member.problem)
		}
		member.probed, member.listed = time.Now(), time.Now()
		m.members[did] = member
	}
}
