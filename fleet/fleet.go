// Package fleet makes workers for a scheduler out of a swarm's Satellites, or out of one in this process.
package fleet

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/schedule"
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
			if Eligible(s.Caller, peer) && !slices.Contains(s.Exclude, peer.DID) {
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

func (s satellite) Embed(ctx context.Context, items []wire.Item, deliver schedule.Deliver) error {
	reply, _, err := Call(ctx, s.caller, []proto.DID{s.did}, items)
	if code := proto.CodeOf(err); code == proto.Overloaded || code == proto.BidTimeout {
		return fmt.Errorf("%w or gone (%w)", schedule.ErrBusy, err)
	} else if err == nil {
		deliver(0, reply)
	}
	return err
}

// Call embeds items on the best bidder among the Satellites, or on the next if that one fails. It names
// the one that answered, also if its reply is bad.
func Call(ctx context.Context, caller *mission.Caller, satellites []proto.DID, items []wire.Item) (wire.Reply, proto.DID, error) {
	// Positions stand for the keys: they are short and unique, and a Satellite has no need of the keys.
	request := wire.Request{Items: slices.Clone(items), Packed: true}
	for i := range request.Items {
		request.Items[i].Key = strconv.Itoa(i)
	}
	result, err := caller.CallTool(ctx, mission.Want{Providers: satellites}, wire.Tool, request.Value())
	if err != nil {
		return wire.Reply{}, "", err
	}
	reply, err := wire.ParseReply(result.Value, request)
	if err != nil {
		return wire.Reply{}, result.Provider, proto.Errorf(proto.InternalError, "Satellite %s sent a bad reply: %v", result.Provider.Short(), err)
	}
	return reply, result.Provider, nil
}

// Eligible reports whether a peer offers runHiddenEmbed, and the caller may use it.
func Eligible(caller *mission.Caller, peer beacon.Peer) bool {
	return peer.Provides() && peer.Beacon.Offers(wire.Tool) && caller.Trusts(peer.DID)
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
