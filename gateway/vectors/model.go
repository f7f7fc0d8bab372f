package vectors

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A Satellite that was left out is probed again after this long: it may have been restarted.
	reprobeAfter = 5 * time.Second
	// absence is how long a Satellite stays admitted without an advert: one that is full withdraws its own.
	absence = time.Minute
)

// model is what a Pool knows of one name. The Pool's lock guards it.
type model struct {
	*Pool
	name    string
	pinned  *space.Space
	members map[proto.DID]*member
	// surveyed is closed when the survey under way ends, and is nil if there is none.
	surveyed chan struct{}
	// obstacle is why the last survey admitted no one.
	obstacle error
}

// member is the outcome of a Satellite's probes.
type member struct {
	space space.Space
	label space.Label
	// problem is nil for a Satellite that is admitted.
	problem        error
	probed, listed time.Time
}

// crew is the admitted Satellites at one moment.
type crew struct {
	dim    int
	labels map[proto.DID]space.Label
}

// listed returns the trusted Satellites that advertise the model now.
func (m *model) listed() (satellites []proto.DID) {
	isModel := func(descriptor *proto.ModelDescriptor) bool { return strings.EqualFold(descriptor.GetId(), m.name) }
	for _, peer := range m.config.Roster.Peers() {
		if fleet.Eligible(m.config.Caller, peer) && slices.ContainsFunc(peer.Beacon.GetModels(), isModel) {
			satellites = append(satellites, peer.DID)
		}
	}
	return satellites
}

// due returns the listed Satellites that need probing, and forgets those that have gone. It needs the lock.
func (m *model) due(now time.Time) (due []proto.DID, anyAdmitted bool) {
	for _, did := range m.listed() {
		known := m.members[did]
		if known != nil {
			known.listed = now
			anyAdmitted = anyAdmitted || known.problem == nil
		}
		if known == nil || known.problem != nil && now.Sub(known.probed) > reprobeAfter {
			due = append(due, did)
		}
	}
	maps.DeleteFunc(m.members, func(_ proto.DID, known *member) bool { return now.Sub(known.listed) > absence })
	return due, anyAdmitted
}

// crew has newcomers probed, and waits for that only if no one else can do the work.
func (m *model) crew(ctx context.Context) (crew, error) {
	m.mu.Lock()
	due, anyAdmitted := m.due(time.Now())
	begin := len(due) > 0 && m.surveyed == nil
	if begin {
		m.surveyed = make(chan struct{})
	}
	m.mu.Unlock()
	if begin {
		select {
		case m.surveys <- m:
		case <-ctx.Done():
			m.endSurvey()
		}
	}
	if !anyAdmitted {
		m.awaitSurvey(ctx)
	}
	if ctx.Err() != nil {
		return crew{}, context.Cause(ctx)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	labels := map[proto.DID]space.Label{}
	for did, known := range m.members {
		if known.problem == nil {
			labels[did] = known.label
		}
	}
	switch {
	case len(labels) > 0:
		return crew{m.pinned.Dim, labels}, nil
	case m.obstacle != nil && len(m.listed()) > 0:
		return crew{}, m.obstacle
	}
	return crew{}, proto.Errorf(proto.BidTimeout, "no Satellite with the model %s is in the swarm now", m.name)
}

// embed runs one batch in the pinned space.
func (m *model) embed(ctx context.Context, items []wire.Item) (_ []wire.Result, _ proto.DID, failure error) {
	var tried []proto.DID
	for range maxAttempts {
		crew, err := m.crew(ctx)
		if err != nil {
			return nil, "", err
		}
		satellites := slices.Sorted(maps.Keys(crew.labels))
		if slices.Equal(satellites, tried) {
			break
		}
		reply, did, err := fleet.Call(ctx, m.config.Caller, satellites, items)
		switch {
		case err == nil && reply.Space == crew.labels[did]:
			return reply.Results, did, nil
		case did != "":
			failure, tried = fmt.Errorf("%w: the replies of Satellite %s do not keep to the space that it was admitted with", ErrNoSpace, did), nil
			m.forget(did)
		case ctx.Err() != nil || proto.CodeOf(err) == proto.InvalidArguments:
			return nil, "", err
		default:
			// All have failed, but the dead stay listed for a while, and their successor may be waiting for its probes.
			failure, tried = err, satellites
			m.awaitSurvey(ctx)
		}
	}
	return nil, "", failure
}

// forget keeps work from a Satellite until it has been probed again.
func (m *model) forget(did proto.DID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.members, did)
}

func (m *model) awaitSurvey(ctx context.Context) {
	m.mu.Lock()
	surveyed := m.surveyed
	m.mu.Unlock()
	if surveyed != nil {
		select {
		case <-surveyed:
		case <-ctx.Done():
		}
	}
}

func (m *model) endSurvey() {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.surveyed)
	m.surveyed = nil
}
