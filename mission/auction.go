package mission

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	bidDeadline = 2 * time.Second
	// Gossip can lose an offer and a full provider can free up, so an offer that draws no bid is made again.
	reofferAfter = 400 * time.Millisecond
	// After the first bid, the others have this long.
	bidGrace = 30 * time.Millisecond
	// A bid older than this might expire before its assignment arrives.
	bidShelfLife = assignmentLife / 2
	maxBidders   = 256
)

// auction finds the providers of one mission, the best first. Other goroutines send to inbox, and
// read terms under the caller's lock.
type auction struct {
	caller *Caller
	terms  terms
	inbox  chan *proto.MissionBidMessage

	offered []string
	offerAt time.Time
	bids    map[proto.DID]*proto.MissionBidMessage
	admits  func(beacon.Peer) bool
	// untrusted are bidders that were passed over for that reason. A stock provider bids long before it advertises.
	// The caller's lock guards it.
	untrusted []beacon.Peer
}

func (c *Caller) newAuction(t terms) *auction {
	return &auction{
		caller: c, terms: t, inbox: make(chan *proto.MissionBidMessage, maxBidders),
		bids: make(map[proto.DID]*proto.MissionBidMessage),
	}
}

// noteIfUntrusted keeps a bidder that only the caller's distrust rules out. The caller's lock is held.
func (a *auction) noteIfUntrusted(bid *proto.MissionBidMessage) {
	anyone := a.terms
	anyone.trusts = nil
	listed := slices.ContainsFunc(a.untrusted, func(peer beacon.Peer) bool { return peer.DID == bid.Signer() })
	if !listed && len(a.untrusted) < maxBidders && anyone.metBy(bid) {
		a.untrusted = append(a.untrusted, beacon.Peer{DID: bid.Signer()})
	}
}

func (a *auction) untrustedBidders() []beacon.Peer {
	a.caller.mu.Lock()
	defer a.caller.mu.Unlock()
	return slices.Clone(a.untrusted)
}

// close stops taking bids for the offers made so far.
func (a *auction) close() {
	a.caller.mu.Lock()
	defer a.caller.mu.Unlock()
	for _, id := range a.offered {
		delete(a.caller.auctions, id)
	}
	a.offered = nil
}

// next returns the best bid of a provider that admits allows, or nil if none comes by the deadline.
func (a *auction) next(ctx context.Context, deadline time.Time, admits func(beacon.Peer) bool) (*proto.MissionBidMessage, error) {
	a.admits = admits
	if time.Since(a.offerAt) > bidShelfLife {
		a.close()
		clear(a.bids)
	}
	for len(a.inbox) > 0 {
		a.take(<-a.inbox)
	}
	a.dropUnwanted()
	if len(a.bids) == 0 {
		if err := a.collect(ctx, deadline); err != nil {
			return nil, err
		}
		a.dropUnwanted() // A bidder may have lost the caller's trust meanwhile.
	}
	if len(a.bids) == 0 {
		return nil, nil
	}
	best := a.caller.choose(a.terms, slices.Collect(maps.Values(a.bids)))
	delete(a.bids, best.Signer())
	return best, nil
}

func (a *auction) dropUnwanted() {
	maps.DeleteFunc(a.bids, func(did proto.DID, _ *proto.MissionBidMessage) bool { return !a.admits(a.caller.peer(did)) })
}

// collect offers the mission until someone bids, and then waits a moment for the others.
func (a *auction) collect(ctx context.Context, deadline time.Time) error {
	for len(a.bids) == 0 && time.Now().Before(deadline) {
		if err := a.offer(ctx); err != nil {
			return err
		}
		if err := a.wait(ctx, min(reofferAfter, time.Until(deadline)), func() bool { return len(a.bids) > 0 }); err != nil {
			return err
		}
	}
	if len(a.bids) == 0 {
		return nil
	}
	named := a.terms.Providers
	return a.wait(ctx, bidGrace, func() bool {
		return a.bids[a.terms.Prefer] != nil || (len(named) > 0 && len(a.bids) == len(named))
	})
}

func (a *auction) wait(ctx context.Context, limit time.Duration, enough func() bool) error {
	timeout := time.After(limit)
	for !enough() {
		select {
		case bid := <-a.inbox:
			a.take(bid)
		case <-timeout:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (a *auction) take(bid *proto.MissionBidMessage) {
	if a.admits(a.caller.peer(bid.Signer())) && len(a.bids) < maxBidders && slices.Contains(a.offered, bid.MissionId) {
		a.bids[bid.Signer()] = bid
		a.watch(bid)
	}
}

func (a *auction) offer(ctx context.Context) error {
	c := a.caller
	if len(a.offered) == 0 {
		a.offerAt = time.Now()
	}
	for _, required := range a.terms.required {
		if err := c.offers.Wait(ctx); err != nil {
			return err
		}
		offer := &proto.MissionOfferMessage{
			MissionId: uuid.NewString(), NavigatorDid: string(c.config.Identity.DID()), NavigatorMultiaddrs: c.config.Swarm.AddrsFor("", nil),
			MissionType: a.terms.missionType, RequiredCapabilities: required, PreferredModel: a.terms.Model, Scope: a.terms.Scope,
			BidDeadlineMs: bidDeadline.Milliseconds(), Timestamp: time.Now().UnixMilli(),
		}
		a.offered = append(a.offered, offer.MissionId)
		c.mu.Lock()
		c.auctions[offer.MissionId] = a
		c.mu.Unlock()
		if err := a.publish(offer); err != nil {
			return err
		}
	}
	return nil
}

func (a *auction) assign(bid *proto.MissionBidMessage) error {
	return a.publish(&proto.MissionAssignMessage{
		MissionId: bid.MissionId, NavigatorDid: string(a.caller.config.Identity.DID()),
		AssignedProvider: bid.ProviderDid, Timestamp: time.Now().UnixMilli(),
	})
}

func (a *auction) publish(message proto.Signed) error {
	a.watch(message)
	return a.caller.config.Swarm.Publish(message)
}

func (a *auction) watch(message proto.Signed) {
	if a.terms.Watch != nil {
		a.terms.Watch(message)
	}
}
