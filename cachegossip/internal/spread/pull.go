package spread

import (
	"errors"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
)

const (
	// reviewInterval is how often a peer's whole list is looked at again, in case room has opened for some of it.
	reviewInterval = time.Hour
	maxPages       = 2048
)

// cursor is how far this node has read one peer's arrivals. Each of them is offered once, so nodes
// that differ in trust or capacity settle as quietly as equal ones, and an evicted entry stays out.
type cursor struct {
	epoch, sequence, admissions uint64
	generation                  uint64
	started                     time.Time
}

// pull fetches what the peer has and the replica wants, moving the cursor and calling stored as it goes.
func (c *cursor) pull(x *exchange, replica Replica, stored func()) error {
	state := replica.State()
	if c.generation != state.Generation || time.Since(c.started) > reviewInterval {
		c.sequence, c.generation, c.started = 0, state.Generation, time.Now()
	}
	err := x.send(&pb.Pull{
		Qspec: state.QSpec, EntriesDigest: state.Digest[:],
		Seen: &pb.Position{Epoch: c.epoch, Sequence: c.sequence, Admissions: c.admissions},
	})
	if err != nil {
		return err
	}
	reader := pageReader{x: x, replica: replica, stored: stored}
	for range maxPages {
		var page pb.Page
		if err := x.receive(&page, maxPageSize); err != nil {
			return err
		}
		if err := reader.take(&page); err != nil {
			return err
		}
		if at := page.GetPosition(); !reader.postponed {
			c.epoch, c.sequence, c.admissions = at.GetEpoch(), at.GetSequence(), at.GetAdmissions()
		}
		if page.GetLast() {
			break
		}
	}
	return nil
}

type pageReader struct {
	x         *exchange
	replica   Replica
	stored    func()
	postponed bool // something was refused only for now, so the cursor must not pass it
}

func (r *pageReader) take(page *pb.Page) error {
	if len(page.GetAdmissions()) > pageLength || len(page.GetSummaries()) > pageLength {
		return entry.ErrTooLarge
	}
	for _, raw := range page.GetAdmissions() {
		if err := r.handleRefusal(r.replica.TakeAdmission(raw)); err != nil {
			return err
		}
	}
	if len(page.GetSummaries()) == 0 {
		return nil
	}
	var want pb.Want
	for i, summary := range page.GetSummaries() {
		refusal := r.replica.Wants(summary)
		if refusal == nil {
			want.Indexes = append(want.Indexes, uint32(i))
		} else if err := r.handleRefusal(refusal); err != nil {
			return err
		}
	}
	if err := r.x.send(&want); err != nil {
		return err
	}
	for range want.GetIndexes() {
		var put pb.CachePut
		if err := r.x.receive(&put, maxPutSize); err != nil {
			return err
		}
		if len(put.GetEntry()) == 0 {
			continue
		}
		if refusal := r.replica.TakeRepaired(put.GetEntry()); refusal == nil {
			r.stored()
		} else if err := r.handleRefusal(refusal); err != nil {
			return err
		}
	}
	return nil
}

var errFaultyPeer = errors.New("the peer sent a record that is malformed or forged")

// handleRefusal counts a refusal, and returns an error if the exchange should end.
func (r *pageReader) handleRefusal(refusal error) error {
	if countRefusal(r.replica, refusal) {
		return errFaultyPeer
	}
	r.postponed = r.postponed || errors.Is(refusal, entry.ErrDisk) || errors.Is(refusal, entry.ErrFutureDated)
	return nil
}
