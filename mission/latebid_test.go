package mission

import (
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

// With the race detector, this also shows that late bids read the terms safely.
func TestALateBidMayArriveWhileTheMissionIsOfferedAgain(t *testing.T) {
	c := NewCaller(CallerConfig{Identity: proto.NewIdentity(), Roster: &beacon.Roster{}})
	d := &dispatch{caller: c, terms: chatTerms(Want{}, &proto.ChatRequestMessage{})}
	d.auction = c.newAuction(d.terms)
	d.auction.offered, d.auction.offerAt, c.auctions["first"] = []string{"first"}, time.Now(), d.auction
	late, other := proto.NewIdentity().DID(), proto.NewIdentity().DID()

	var gossip sync.WaitGroup
	gossip.Go(func() {
		c.OnBid(&proto.MissionBidMessage{MissionId: "first", ProviderDid: string(late), OfferedCapabilities: []string{proto.CapabilityChat}})
	})
	try, err := d.offer(t.Context(), other, time.Now())
	gossip.Wait()
	if try != nil || err != nil {
		t.Fatalf("an offer to another provider gave %v, %v", try, err)
	}
}
