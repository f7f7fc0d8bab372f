package cachegossip

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/spread"
	"github.com/fhsnode/fhsnode/proto"
)

// replica is the cache as gossip and repair see it.
type replica struct{ c *Cache }

func (r replica) Refuse(reason entry.Refusal) { r.c.CountRefusal(string(reason)) }

func (r replica) Trusts(id peer.ID) bool {
	did, err := proto.DIDFromPeer(id)
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return err == nil && r.c.trust.Check(did) == nil
}

func (r replica) State() spread.State {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return spread.State{
		QSpec: r.c.config.QSpec, Digest: r.c.index.Digest(), Generation: r.c.generation,
		Epoch: r.c.epoch, Sequence: r.c.index.Sequence(), Admissions: r.c.trust.Changes(),
	}
}

func (r replica) Admissions() [][]byte {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	var all [][]byte
	for _, record := range r.c.trust.Records() {
		all = append(all, record.Raw)
	}
	return all
}

func (r replica) Since(sequence uint64, limit int) ([]*pb.Summary, uint64) {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	var summaries []*pb.Summary
	for _, item := range r.c.index.Since(sequence, limit) {
		summaries, sequence = append(summaries, item.Summary()), item.Sequence
	}
	return summaries, sequence
}

// Entry passes on only what it has verified, since a peer ends the exchange at a bad entry.
func (r replica) Entry(id entry.ID) []byte {
	r.c.mu.Lock()
	item := r.c.index.Get(id)
	r.c.mu.Unlock()
	if item == nil {
		return nil
	}
	stored, err := r.c.read(&item.Meta)
	if err == nil {
		return stored.Raw
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	if r.c.index.Get(id) == item {
		r.c.discard(item, err, true)
	}
	return nil
}

func (r replica) Wants(summary *pb.Summary) error {
	meta, err := entry.ParseSummary(summary)
	if err != nil {
		return err
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	if err := r.c.screen(&meta, time.Now()); err != nil {
		return err
	}
	if r.c.diskFailing.Load() && r.c.store.Backlog() >= maxBacklog {
		return entry.ErrDisk
	}
	return r.c.index.Wants(meta)
}

func (r replica) TakeAdmission(raw []byte) error {
	record, err := r.c.provenRecord(raw)
	if err != nil {
		return err
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return r.c.mergeRecord(record)
}

func (r replica) TakeGossiped(raw []byte) error { return r.take(raw, &r.c.counts.Gossiped) }

func (r replica) TakeRepaired(raw []byte) error {
	r.c.relieveBacklog()
	return r.take(raw, &r.c.counts.Repaired)
}

func (r replica) take(raw []byte, counter *uint64) error {
	foreign, err := r.c.provenEntry(raw)
	if err != nil {
		return err
	}
	if err := r.c.keep(foreign); err != nil {
		return err
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	*counter++
	return nil
}
