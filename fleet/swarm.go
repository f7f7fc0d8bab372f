package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Settle is how long after the first Satellite's advert the others can be expected to have been heard.
	Settle = 1500 * time.Millisecond
	// absence is how long a Satellite that has stopped or withdrawn its advert is waited for.
	absence = 30 * time.Second
)

// Swarm is where Satellites are found and called. The zero value has none.
type Swarm struct {
	Caller *mission.Caller
	Roster *beacon.Roster
	// Exclude names Satellites that get no work.
	Exclude []proto.DID
	// Model picks among a Satellite's models. One that lists none of that name is asked for its first,
	// since weights go by many names and the probes decide, or is left out if onlyByName is set.
	Model      string
	onlyByName bool
}

// modelAt returns a Satellite's own name for the swarm's model, or "".
func (s Swarm) modelAt(peer beacon.Peer) string {
	for _, model := range wire.EmbeddingModels(peer.Beacon.GetModels()) {
		if strings.EqualFold(model.GetId(), s.Model) {
			return model.GetId()
		}
	}
	return ""
}

// satellites returns the trusted peers that offer runHiddenEmbed.
func (s Swarm) satellites() []beacon.Peer {
	return slices.DeleteFunc(s.Roster.Peers(), func(peer beacon.Peer) bool {
		return !peer.Provides() || !peer.Beacon.Offers(wire.Tool) || !s.Caller.Trusts(peer.DID) ||
			slices.Contains(s.Exclude, peer.DID) || s.onlyByName && s.modelAt(peer) == ""
	})
}

// Follow has every Satellite join the pool, and leave it when it has gone, while run runs.
// One that is loading, down or out of sight gets no new work meanwhile, and a full one is waited for.
func (s Swarm) Follow(pool *Pool, run func() error) error {
	if s.Roster == nil {
		return run()
	}
	ended := make(chan error, 1)
	go func() { ended <- run() }()
	lastListed, wasUp := map[proto.DID]time.Time{}, map[proto.DID]bool{}
	for {
		changed, now, up := s.Roster.Changed(), time.Now(), map[proto.DID]bool{}
		for _, peer := range s.satellites() {
			up[peer.DID] = peer.State.Serving()
			if lastListed[peer.DID].IsZero() || up[peer.DID] && !wasUp[peer.DID] {
				pool.Join(s.worker(peer.DID))
			}
			lastListed[peer.DID] = now
		}
		for did, listed := range lastListed {
			if now.Sub(listed) > absence {
				delete(lastListed, did)
				pool.Leave(string(did))
			} else if !up[did] {
				pool.update(func(time.Time) { pool.rules.member(string(did)).away = true })
			}
		}
		wasUp = up
		select {
		case <-changed:
		case <-time.After(absence / 6):
		case err := <-ended:
			return err
		}
	}
}

func (s Swarm) worker(did proto.DID) Worker {
	return NewWorker(string(did), func(ctx context.Context, items []wire.Item) (wire.Reply, error) {
		request := wire.Request{Model: s.Model, Items: slices.Clone(items), Packed: true}
		if peer, listed := s.Roster.Peer(did); listed && !s.onlyByName {
			request.Model = s.modelAt(peer)
		}
		// Positions stand for the keys: they are short and unique, and a Satellite has no need of the keys.
		for i := range request.Items {
			request.Items[i].Key = strconv.Itoa(i)
		}
		result, err := s.Caller.CallTool(ctx, mission.Want{Providers: []proto.DID{did}}, wire.Tool, request.Value())
		if code := proto.CodeOf(err); code == proto.Overloaded || code == proto.BidTimeout || errors.Is(err, mission.ErrUnavailable) {
			return wire.Reply{}, fmt.Errorf("%w or gone (%w)", ErrBusy, err)
		} else if err != nil {
			return wire.Reply{}, err
		}
		return wire.ParseReply(result.Value, request)
	})
}
