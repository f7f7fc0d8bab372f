package mission

import (
	"cmp"
	"context"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

var (
	errOverloaded = proto.Errorf(proto.Overloaded, "every slot is busy and the queue is full, or this caller has its whole share of it")
	errWithdrawn  = proto.Errorf(proto.Overloaded, "the caller took the mission back before it had a slot")
)

// TakeSlot implements Turn.
func (j *job) TakeSlot(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx) // Even a mission that holds its slot must start no more work.
	}
	var place *ticket
	j.changeQueue(func(q *queue) {
		if j.ticket == nil && j.withdrawal.Err() == nil {
			j.ticket = q.join(j.wants)
		}
		place = j.ticket
		j.info.Queued = place != nil && !place.holds
	})
	if place == nil {
		return cmp.Or(context.Cause(j.withdrawal), errOverloaded)
	}
	j.tellQueued()
	select {
	case <-place.granted:
	case <-j.withdrawal.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var refusal error
	j.changeQueue(func(q *queue) {
		if place.holds {
			j.info.Queued, j.slotTaken = false, cmp.Or(j.slotTaken, time.Now())
			return
		}
		q.leave(place)
		j.ticket, refusal = nil, errWithdrawn
	})
	j.tellQueued()
	return refusal
}

// tellQueued tells the caller of a direct mission whether it waits for a slot, if the caller thinks otherwise.
func (j *job) tellQueued() {
	j.provider.mu.Lock()
	news := j.direct && j.info.Queued != j.toldQueued
	j.toldQueued = j.info.Queued
	j.provider.mu.Unlock()
	if news {
		j.deltas.acknowledge()
	}
}

// slotNote is what goes with the next reply. It is nil unless the mission is direct.
func (j *job) slotNote() *proto.SlotNote {
	return j.loadNote(j.wants, j.info)
}

func (j *job) leaveQueue() {
	j.changeQueue(func(q *queue) {
		if j.ticket != nil {
			q.leave(j.ticket)
		}
		if !j.slotTaken.IsZero() {
			j.provider.slotTime = smooth(j.provider.slotTime, time.Since(j.slotTaken))
		}
	})
}

func (j *job) changeQueue(change func(*queue)) {
	p := j.provider
	p.mu.Lock()
	wasFull := p.queue.full
	change(&p.queue)
	changed := p.queue.full != wasFull
	p.mu.Unlock()
	if changed {
		p.config.Changed()
	}
}
