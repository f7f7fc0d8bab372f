// Package fleet makes workers for a scheduler out of a swarm's Satellites, or out of one in this process.
package fleet

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/schedule"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Settle is how long after the first Satellite's advert the others can be expected to have been heard.
const Settle = 1500 * time.Millisecond

// absence is how long a Satellite keeps its work without an advert: one that is full withdraws its own for a while.
const absence = 10 * time.Second

// Swarm is where Satellites are found and called.
type Swarm struct {
	Caller *mission.Caller
	Roster *beacon.Roster
	// Exclude names Satellites that get no work.
	Exclude []proto.DID
}

// Follow has every Satellite that offers runHiddenEmbed join the scheduler, and leave when it has gone, until ctx ends.
func (s Swarm) Follow(ctx context.Context, scheduler *schedule.Scheduler) {
	lastListed := map[proto.DID]time.Time{}
	for ctx.Err() == nil {
		changed, now := s.Roster.Changed(), time.Now()
		for _, peer := range s.Roster.Peers() {
			if peer.Provides() && peer.Beacon.Offers(wire.Tool) && s.Caller.Trusts(peer.DID) && !slices.Contains(s.Exclude, peer.DID) {
				if lastListed[peer.DID].IsZero() {
					scheduler.Join(satellite{s.Caller, peer.DID})
				}
				lastListed[peer.DID] = now
			}
		}
		for did, listed := range lastListed {
			if now.Sub(listed) > absence {
				delete(lastListed, did)
				scheduler.Leave(string(did))
			}
		}
		select {
		case <-changed:
		case <-time.After(absence / 2):
		case <-ctx.Done():
		}
	}
}

type satellite struct {
	caller *mission.Caller
	did    proto.DID
}

func (s satellite) ID() string { return string(s.did) }

// Embed sends positions in place of keys: they are short and unique, and a Satellite has no need of the keys.
func (s satellite) Embed(ctx context.Context, items []wire.Item, deliver schedule.Deliver) error {
	request := wire.Request{Items: slices.Clone(items)}
	for i := range request.Items {
		request.Items[i].Key = strconv.Itoa(i)
	}
	result, err := s.caller.CallTool(ctx, mission.Want{Providers: []proto.DID{s.did}}, wire.Tool, request.Value())
	if code := proto.CodeOf(err); code == proto.Overloaded || code == proto.BidTimeout {
		return fmt.Errorf("%w or gone (%w)", schedule.ErrBusy, err)
	} else if err != nil {
		return err
	}
	reply, err := wire.ParseReply(result.Value, request)
	if err == nil {
		deliver(0, reply)
	}
	return err
}

// LocalID is the ID of a Local worker.
const LocalID = "local"

// Local is a worker in this process, such as the Embed method of an embedsat.Satellite.
type Local func(context.Context, []wire.Item) (wire.Reply, error)

// ID returns LocalID.
func (Local) ID() string { return LocalID }

// Embed calls the function.
func (embed Local) Embed(ctx context.Context, items []wire.Item, deliver schedule.Deliver) error {
	reply, err := embed(ctx, items)
	if err == nil {
		deliver(0, reply)
	}
	return err
}
