package protocol69

import (
	"context"
	"crypto/rand"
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
	"github.com/fhsnode/fhsnode/fleet/schedule"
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

// desk serves claims and acks, and presents each agent to the scheduler as a worker.
type desk struct {
	config    Config
	scheduler *schedule.Scheduler

	loading sync.Mutex
	encode  func(string) []int32
	dim     int

	mu     sync.Mutex
	agents map[string]*visitor
	leases map[string]*leg
	// settled holds the dispatch ids whose ack is not needed, or no longer.
	settled *simplelru.LRU[string, struct{}]
}

func newDesk(config Config, scheduler *schedule.Scheduler) *desk {
	settled, _ := simplelru.NewLRU[string, struct{}](rememberedAcks, nil) // It fails only for a size below one.
	return &desk{config: config, scheduler: scheduler, agents: map[string]*visitor{}, leases: map[string]*leg{}, settled: settled}
}

func (d *desk) loadModel(ctx context.Context) (encode func(string) []int32, dim int, err error) {
	d.loading.Lock()
	defer d.loading.Unlock()
	if d.encode == nil {
		d.encode, d.dim, err = d.config.Model.Load(ctx)
	}
	return d.encode, d.dim, err
}

func (d *desk) claim(ctx context.Context, c claim) (claimReply, error) {
	if c.AgentID == "" || len(c.AgentID) > maxNameBytes || schedule.Printable(c.AgentID) != c.AgentID {
		return claimReply{}, refuse(http.StatusBadRequest, "agentId must be 1 to %d bytes of printable text", maxNameBytes)
	}
	idle := claimReply{Status: statusIdle}
	if !slices.Contains(c.Skills, wire.Tool) {
		return idle, nil
	}
	v, err := d.greet(c.AgentID)
	if err != nil {
		return claimReply{}, err
	}
	d.scheduler.Join(v)
	deadline := time.After(claimWait)
	for {
		granted, holding, changed := d.grant(v, c.Space)
		if granted != nil {
			return claimReply{Status: statusClaimed, Work: granted}, nil
		}
		// An agent that holds claims is gathering a batch, and should get on with it.
		var likely bool
		if likely, idle.Reason = d.scheduler.Prospect(v.id); holding || !likely {
			return idle, nil
		}
		select {
		case <-changed:
		case <-time.After(claimWait / 20):
		case <-deadline:
			return idle, nil
		case <-ctx.Done():
			return idle, nil
		}
	}
}

func (d *desk) greet(agentID string) (*visitor, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := agentPrefix + agentID
	if d.agents[id] == nil {
		if len(d.agents) >= maxAgents {
			return nil, refuse(http.StatusTooManyRequests, "the gateway has %d agents already", maxAgents)
		}
		d.agents[id] = &visitor{desk: d, id: id, changed: make(chan struct{})}
	}
	d.agents[id].lastSeen = time.Now()
	return d.agents[id], nil
}

// grant leases the agent its next leg, if it has one.
func (d *desk) grant(v *visitor, label *space.Label) (granted *work, holding bool, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v.lastSeen = time.Now()
	for _, b := range v.batches {
		if holding = holding || b.leased > 0; b.next == len(b.items) {
			continue
		}
		item, model := b.items[b.next], d.config.Model.ID
		l := &leg{batch: b, index: b.next, key: item.Key, expires: v.lastSeen.Add(d.config.Lease), label: unknownLabel(model, b.dim)}
		if label != nil {
			l.label = *label
		}
		name := digest(model, item.Key)
		l.legIDs = legIDs{WorkflowID: "embed-" + name, DispatchID: rand.Text(), LegID: "leg-0", CacheKey: model + ":" + name, WorkKind: wire.Tool}
		d.leases[l.DispatchID], b.legs = l, append(b.legs, l)
		b.next, b.leased = b.next+1, b.leased+1
		return &work{l.legIDs, offerItem{item.Key, item.Tokens}, model, b.dim, executor, json.RawMessage(certificate)}, true, nil
	}
	return nil, holding, v.changed
}

func (d *desk) ack(_ context.Context, a ack) (outcome, error) {
	if a.AckKind != ackKind {
		return outcome{}, refuse(http.StatusBadRequest, "ackKind must be %q", ackKind)
	}
	if !isCertificate(a.LegAck.Certificate) {
		return outcome{}, refuse(http.StatusForbidden, "the certificate is not the one that came with the claim")
	}
	l, result, err := d.redeem(a.LegAck)
	if err != nil {
		return outcome{}, err
	}
	if l != nil {
		l.batch.take(l, result)
	}
	return outcome{OK: true, Status: statusOK}, nil
}

func isCertificate(text json.RawMessage) bool {
	var got, want map[string]any
	return string(text) == certificate ||
		json.Unmarshal(text, &got) == nil && json.Unmarshal([]byte(certificate), &want) == nil && reflect.DeepEqual(got, want)
}

// redeem ends the lease that an ack names. A faulty ack leaves it as it is; a repeated one gives no leg.
func (d *desk) redeem(a legAck) (*leg, wire.Result, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	l, now := d.leases[a.DispatchID], time.Now()
	switch {
	case l == nil && d.settled.Contains(a.DispatchID):
		return nil, wire.Result{}, nil
	case l == nil || now.After(l.expires):
		return nil, wire.Result{}, refuse(http.StatusConflict, "the lease has lapsed or is unknown: claim again")
	case a.legIDs != l.legIDs || a.Projection.Key != l.key:
		return nil, wire.Result{}, refuse(http.StatusBadRequest, "workflowId, legId, cacheKey, workKind and projection.key must be those of the claim")
	}
	result := a.Projection.result(l.batch.dim)
	if a.Error != "" {
		result = wire.Result{Err: errors.New(a.Error)}
	} else if result.Err != nil {
		return nil, wire.Result{}, refuse(http.StatusBadRequest, "projection: %v", result.Err)
	}
	d.release(l)
	d.settled.Add(a.DispatchID, struct{}{})
	l.batch.visitor.lastSeen = now
	return l, result, nil
}

// release reports whether the leg was on lease. It needs the lock.
func (d *desk) release(l *leg) bool {
	if d.leases[l.DispatchID] == nil {
		return false
	}
	delete(d.leases, l.DispatchID)
	l.batch.leased--
	return true
}

// sweep forgets the agents that have been silent for longer than a lease. If one returns, it is probed again.
func (d *desk) sweep(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, v := range d.agents {
		if len(v.batches) == 0 && now.Sub(v.lastSeen) > d.config.Lease {
			delete(d.agents, id)
			d.scheduler.Leave(id)
		}
	}
}
