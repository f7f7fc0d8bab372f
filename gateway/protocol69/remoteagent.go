package protocol69

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
)

// An agent that has made no claim for awayAfter, and holds no lease, loses its unclaimed work.
const awayAfter = 3 * time.Second

var errLapsed = errors.New("it let a lease lapse")

// remoteAgent is an HTTP agent as a worker of the pool. The table's lock guards its fields.
type remoteAgent struct {
	table    *leaseTable
	lastSeen time.Time
	// unclaimed holds the items of the pool's calls that the agent has yet to claim, and held counts its leases.
	unclaimed []*lease
	held      int
	arrived   chan struct{} // closed and replaced when a call comes
}

// embed lets the agent claim a call's items one by one, and returns when each is acked or has lapsed.
func (a *remoteAgent) embed(ctx context.Context, items []wire.Item, deliver fleet.Deliver) error {
	t := a.table
	encode, dim, err := t.loadModel(ctx)
	if err != nil {
		return fmt.Errorf("the gateway cannot probe agents without its model's tokenizer: %w", err)
	}
	leases, acked := make([]*lease, len(items)), make(chan struct{}, len(items))
	for i, item := range items {
		leases[i] = &lease{agent: a, work: newWork(t.config.Model.ID, dim, item.Key, tokensOf(item, encode))}
		leases[i].deliver = func(reply wire.Reply) {
			deliver(i, reply)
			acked <- struct{}{}
		}
	}
	t.mu.Lock()
	close(a.arrived)
	a.unclaimed, a.arrived = append(a.unclaimed, leases...), make(chan struct{})
	t.mu.Unlock()
	defer a.withdraw(leases)

	ticks := time.Tick(min(t.config.Lease, awayAfter) / 10)
	for left := len(items); left > 0 && err == nil; {
		select {
		case <-acked:
			left--
		case now := <-ticks:
			err = a.expire(leases, now)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func newWork(model string, dim int, key string, tokens []int32) work {
	name := digest(model, key)
	ids := legIDs{WorkflowID: "embed-" + name, DispatchID: rand.Text(), LegID: "leg-0", CacheKey: model + ":" + name, WorkKind: wire.Tool}
	return work{ids, offerItem{key, tokens}, model, dim, executor, []byte(certificate)}
}

// expire ends those of a call's leases that have lapsed. It returns an error when no more acks can be expected.
func (a *remoteAgent) expire(leases []*lease, now time.Time) error {
	t := a.table
	t.mu.Lock()
	defer t.mu.Unlock()
	var open, lapsed bool
	for _, l := range leases {
		if l.state == claimed && now.After(l.expires) {
			t.end(l, expired)
		}
		open, lapsed = open || l.state <= claimed, lapsed || l.state == expired
	}
	patience := awayAfter
	if leases[0].state != unclaimed && strings.HasPrefix(leases[0].Key, fleet.ProbePrefix) {
		// Probes count only all together, so an agent that rests between claims could never pass them.
		patience = t.config.Lease
	}
	switch {
	case !open && lapsed:
		return errLapsed
	case open && a.held == 0 && now.Sub(a.lastSeen) > patience:
		return fleet.ErrAway
	}
	return nil
}

// withdraw takes back what is left of a call that has ended.
func (a *remoteAgent) withdraw(leases []*lease) {
	a.table.mu.Lock()
	defer a.table.mu.Unlock()
	for _, l := range leases {
		if l.state <= claimed {
			a.table.end(l, settled)
		}
	}
	a.unclaimed = slices.DeleteFunc(a.unclaimed, func(l *lease) bool { return l.state != unclaimed })
}
