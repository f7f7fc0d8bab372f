package protocol69

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/schedule"
)

// awayAfter without a claim or a lease, an agent's unclaimed work goes back to the queue.
const awayAfter = 3 * time.Second

var errLapsed = errors.New("it let a lease lapse")

// visitor is an HTTP agent as the scheduler sees it. Its fields are under the desk's lock.
type visitor struct {
	desk     *desk
	id       string
	lastSeen time.Time
	batches  []*batch
	changed  chan struct{} // closed and replaced when a batch comes
}

// batch is one call of the scheduler, which the agent claims one item at a time.
type batch struct {
	visitor *visitor
	items   []wire.Item
	dim     int
	// Under the desk's lock:
	next, leased, lapsed int
	legs                 []*leg

	mu      sync.Mutex
	deliver schedule.Deliver // nil once Embed has returned
	taken   chan struct{}
}

// leg is one item on lease.
type leg struct {
	legIDs
	batch   *batch
	index   int
	key     string
	label   space.Label
	expires time.Time
}

func (v *visitor) ID() string { return v.id }

func (v *visitor) Embed(ctx context.Context, items []wire.Item, deliver schedule.Deliver) error {
	d := v.desk
	encode, dim, err := d.loadModel(ctx)
	if err != nil {
		return fmt.Errorf("the gateway cannot probe agents without its model's tokenizer: %w", err)
	}
	b := &batch{visitor: v, items: slices.Clone(items), dim: dim, deliver: deliver, taken: make(chan struct{}, len(items))}
	for i, item := range b.items {
		if item.Text != "" {
			b.items[i] = wire.Item{Key: item.Key, Tokens: encode(item.Text)}
		}
	}
	d.mu.Lock()
	v.batches = append(v.batches, b)
	close(v.changed)
	v.changed = make(chan struct{})
	d.mu.Unlock()
	defer b.close()

	looks := time.NewTicker(min(d.config.Lease, awayAfter) / 10)
	defer looks.Stop()
	taken, lapsed := 0, 0
	for taken+lapsed < len(items) && err == nil {
		select {
		case <-b.taken:
			taken++
		case now := <-looks.C:
			lapsed, err = b.expire(now)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil && lapsed > 0 {
		return errLapsed
	}
	return err
}

// expire ends the leases that have lapsed, and returns how many have so far, with ErrAway if the agent has gone.
func (b *batch) expire(now time.Time) (int, error) {
	d := b.visitor.desk
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range b.legs {
		if now.After(l.expires) && d.release(l) {
			b.lapsed++
		}
	}
	patience := awayAfter
	if b.next > 0 && strings.HasPrefix(b.items[0].Key, schedule.ProbePrefix) {
		// Probes count only all together, so an agent that rests between claims could never pass them.
		patience = d.config.Lease
	}
	holding := slices.ContainsFunc(b.visitor.batches, func(b *batch) bool { return b.leased > 0 })
	if !holding && b.next < len(b.items) && now.Sub(b.visitor.lastSeen) > patience {
		return b.lapsed, schedule.ErrAway
	}
	return b.lapsed, nil
}

func (b *batch) take(l *leg, result wire.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.deliver != nil {
		b.deliver(l.index, wire.Reply{Space: l.label, Results: []wire.Result{result}})
		b.taken <- struct{}{}
	}
}

func (b *batch) close() {
	b.mu.Lock()
	b.deliver = nil
	b.mu.Unlock()

	v, d := b.visitor, b.visitor.desk
	d.mu.Lock()
	defer d.mu.Unlock()
	v.batches = slices.DeleteFunc(v.batches, func(other *batch) bool { return other == b })
	for _, l := range b.legs {
		if d.release(l) {
			d.settled.Add(l.DispatchID, struct{}{})
		}
	}
}
