package mission

import (
	"cmp"
	"context"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Every provider declares this, since no one could check a better claim.
	declaredReputation = 0.5
	// galaxIA's Star always bids the first, and none of its Satellites bids less than the second.
	stockChatLatency = 200 * time.Millisecond
	stockToolLatency = 50 * time.Millisecond
)

// OnOffer bids if the provider can do the mission. The offer must be known to come from its signer.
func (p *Provider) OnOffer(offer *proto.MissionOfferMessage) {
	if !p.config.Allows(offer.Signer()) {
		return
	}
	bid := p.bidFor(offer, time.Now())
	if bid == nil {
		return
	}
	// A Navigator uses a connection that exists, so dialling it lets a provider behind NAT serve.
	p.config.Swarm.Reach(offer.Signer(), offer.NavigatorMultiaddrs)
	bid.ProviderMultiaddrs = p.config.Swarm.AddrsFor(offer.Signer(), offer.NavigatorMultiaddrs)
	if err := p.config.Swarm.Publish(bid); err != nil {
		p.config.Log.Debug("could not bid", "error", err)
	}
}

func (p *Provider) bidFor(offer *proto.MissionOfferMessage, now time.Time) *proto.MissionBidMessage {
	p.mu.Lock()
	defer p.mu.Unlock()
	status, full := p.currentStatus(), p.queue.full || !p.queue.hasRoomFor(demand{caller: offer.Signer()})
	reason := stance{p.missionType, p.config.Visibility, status, full}.decline(offer, now)
	if reason == "" && !p.bidTable.affords(offer.Signer(), now) {
		reason = declineRate
	}
	if key := (missionKey{offer.Signer(), offer.MissionId}); reason == "" && (p.directIDs.Contains(key) || !p.bidTable.add(key, now)) {
		reason = declineRepeated
	}
	if reason != "" {
		p.declined[reason]++
		return nil
	}
	p.bids++
	offered := offer.RequiredCapabilities
	if len(offered) == 0 && len(status.Capabilities) > 0 {
		offered = []string{status.Capabilities[0].Id}
	}
	return &proto.MissionBidMessage{
		MissionId: offer.MissionId, ProviderDid: string(p.config.Identity.DID()), ProviderType: p.providerType.Label(),
		OfferedCapabilities: offered, OfferedModel: modelFor(status.Models, offer.PreferredModel).GetId(),
		ReputationScore: declaredReputation, TrustLevel: proto.TrustCommunity,
		EstimatedLatencyMs: int32(min(p.expectedLatency(), time.Hour).Milliseconds()) + 1, Timestamp: now.UnixMilli(),
	}
}

// expectedLatency is what a bid declares: how long a new mission would wait for its first output.
//
// galaxIA's providers declare a constant whatever their load or speed, and its Navigator takes the
// lowest bid. So with a slot free, the time is scaled to lie below that constant. The faster of two
// idle providers of ours still bids lower.
func (p *Provider) expectedLatency() time.Duration {
	stock := stockChatLatency
	if p.missionType == TypeTool {
		stock = stockToolLatency
	}
	firstOutput, ahead := cmp.Or(p.firstOutput, stockChatLatency), p.queue.load()+1-p.queue.slots
	if ahead <= 0 {
		return time.Duration(float64(stock-time.Millisecond) * float64(firstOutput) / float64(firstOutput+stock))
	}
	return firstOutput + cmp.Or(p.slotTime, stockChatLatency)*time.Duration(ahead)/time.Duration(p.queue.slots)
}

// OnAssign notes an assignment. It must be known to come from its signer.
func (p *Provider) OnAssign(assign *proto.MissionAssignMessage) {
	if proto.DID(assign.AssignedProvider) != p.config.Identity.DID() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bidTable.assign(missionKey{assign.Signer(), assign.MissionId}, time.Now())
}

// claim uses up a mission's assignment. The stream often arrives first, so it waits a little.
func (p *Provider) claim(ctx context.Context, key missionKey) error {
	const assignmentWait = 3 * time.Second
	p.mu.Lock()
	bid := p.bidTable.find(key, time.Now())
	p.mu.Unlock()
	if bid != nil {
		select {
		case <-bid.assigned:
		case <-time.After(assignmentWait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.bidTable.use(key, time.Now()) {
		return proto.Errorf(proto.Unauthorized, "this provider has no unused assignment for that mission of this caller: offer it and assign it first")
	}
	return nil
}
