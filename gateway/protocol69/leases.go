package protocol69

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
)

const (
	maxClaimBytes = 64 << 10
	maxAckBytes   = 8 << 20
	maxAgents     = 256
	// rememberedAcks is how far back an ack can be repeated and be accepted again.
	rememberedAcks = 1 << 14
	// claimWait is how long a claim waits for work that is on its way.
	claimWait = 2 * time.Second
	// agentPrefix keeps an agent from taking a Satellite's name.
	agentPrefix = "agent:"
)

type leaseState int

const (
	unclaimed leaseState = iota
	claimed
	expired
	settled // acked, or no longer needed
)

// lease is one item that an agent is to compute.
type lease struct {
	work
	agent   *remoteAgent
	deliver func(wire.Reply)
	state   leaseState
	// The claim sets the space that the agent has stated, and when the lease lapses.
	label   space.Label
	expires time.Time
}

// leaseTable serves claims and acks, and makes each agent a worker of the pool.
type leaseTable struct {
	config Config
	pool   *fleet.Pool

	loading sync.Mutex
	encode  func(string) []int32
	dim     int

	mu     sync.Mutex
	agents map[string]*remoteAgent
	// claimed holds leases by their dispatch id, and settled the ids whose ack is no longer needed.
	claimed map[string]*lease
	settled *simplelru.LRU[string, struct{}]
}

func newLeaseTable(config Config, pool *fleet.Pool) *leaseTable {
	settled, _ := simplelru.NewLRU[string, struct{}](rememberedAcks, nil) // It fails only for a size below one.
	return &leaseTable{config: config, pool: pool, agents: map[string]*remoteAgent{}, claimed: map[string]*lease{}, settled: settled}
}

func (t *leaseTable) loadModel(ctx context.Context) (encode func(string) []int32, dim int, err error) {
	t.loading.Lock()
	defer t.loading.Unlock()
	if t.encode == nil {
		t.encode, t.dim, err = t.config.Model.Load(ctx)
	}
	return t.encode, t.dim, err
}

func (t *leaseTable) claim(ctx context.Context, c claim) (claimReply, error) {
	if c.AgentID == "" || len(c.AgentID) > maxNameBytes || fleet.Printable(c.AgentID) != c.AgentID {
		return claimReply{}, refuse(http.StatusBadRequest, "agentId must be 1 to %d bytes of printable text", maxNameBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, claimWait)
	defer cancel()
	for slices.Contains(c.Skills, wire.Tool) && ctx.Err() == nil {
		reply, arrived, err := t.grant(agentPrefix+c.AgentID, c.Space)
		if arrived == nil {
			return reply, err
		}
		select {
		case <-arrived:
		case <-time.After(claimWait / 20):
		case <-ctx.Done():
		}
	}
	return claimReply{Status: statusIdle}, nil
}

// grant leases an agent its next item. If it has none but work may come, it returns a channel to wait on.
func (t *leaseTable) grant(id string, label *space.Label) (claimReply, <-chan struct{}, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.agents[id] == nil && len(t.agents) >= maxAgents {
		return claimReply{}, nil, refuse(http.StatusTooManyRequests, "the gateway has %d agents already", maxAgents)
	} else if t.agents[id] == nil {
		t.agents[id] = &remoteAgent{table: t, arrived: make(chan struct{})}
	}
	a := t.agents[id]
	a.lastSeen = time.Now()
	t.pool.Join(fleet.Worker{ID: id, Embed: a.embed})
	if len(a.unclaimed) > 0 {
		l := a.unclaimed[0]
		l.state, l.expires, l.label = claimed, a.lastSeen.Add(t.config.Lease), *cmp.Or(label, unknownLabel(l.Model, l.Dim))
		a.unclaimed, a.held, t.claimed[l.DispatchID] = a.unclaimed[1:], a.held+1, l
		return claimReply{Status: statusClaimed, Work: &l.work}, nil, nil
	}
	// An agent that holds leases is gathering a batch, and should get on with it.
	if likely, reason := t.pool.WorkFor(id); a.held > 0 || !likely {
		return claimReply{Status: statusIdle, Reason: reason}, nil, nil
	}
	return claimReply{}, a.arrived, nil
}

// ack ends the lease that it names, and delivers its result. A faulty ack leaves the lease as it is.
func (t *leaseTable) ack(a ack) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	leg, l := a.LegAck, t.claimed[a.LegAck.DispatchID]
	switch {
	case a.AckKind != ackKind:
		return refuse(http.StatusBadRequest, "ackKind must be %q", ackKind)
	case !isCertificate(leg.Certificate):
		return refuse(http.StatusForbidden, "the certificate is not the one that came with the claim")
	case l == nil && t.settled.Contains(leg.DispatchID):
		return nil
	case l == nil || time.Now().After(l.expires):
		return refuse(http.StatusConflict, "the lease has lapsed or is unknown: claim again")
	case leg.legIDs != l.legIDs || leg.Projection.Key != l.Key:
		return refuse(http.StatusBadRequest, "workflowId, legId, cacheKey, workKind and projection.key must be those of the claim")
	}
	result := leg.Projection.result(l.Dim)
	if leg.Error != "" {
		result = wire.Result{Err: errors.New(leg.Error)}
	} else if result.Err != nil {
		return refuse(http.StatusBadRequest, "projection: %v", result.Err)
	}
	t.end(l, settled)
	l.agent.lastSeen = time.Now()
	l.deliver(wire.Reply{Space: l.label, Results: []wire.Result{result}})
	return nil
}

func isCertificate(text json.RawMessage) bool {
	var got, want map[string]any
	return string(text) == certificate ||
		json.Unmarshal(text, &got) == nil && json.Unmarshal([]byte(certificate), &want) == nil && reflect.DeepEqual(got, want)
}

// end gives a lease its last state. It needs the lock.
func (t *leaseTable) end(l *lease, state leaseState) {
	if l.state == claimed {
		delete(t.claimed, l.DispatchID)
		l.agent.held--
		if state == settled {
			t.settled.Add(l.DispatchID, struct{}{})
		}
	}
	l.state = state
}

// sweep forgets the agents that have been silent for longer than a lease. If one returns, it is probed again.
func (t *leaseTable) sweep(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, a := range t.agents {
		if a.held+len(a.unclaimed) == 0 && now.Sub(a.lastSeen) > t.config.Lease {
			delete(t.agents, id)
			t.pool.Leave(id)
		}
	}
}
