package node_test

import (
	"bytes"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// The Rust Navigator is stricter than the TypeScript one about adverts.
func TestAdvertsKeepTheRustNavigatorsRules(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		navigator, service := swarm.AddNavigator(), missiontest.NewStar(missiontest.Echo)
		star := swarm.Add(node.Config{Name: "star", Service: service, Tags: []string{"extra"}})
		for _, ready := range []bool{false, true, false, true} {
			service.Change(func(status *mission.Status) { status.Ready = ready })
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(5 * time.Minute)
		star.Stop()

		var adverts []*proto.NodeAdvertiseMessage
		for advert := (&proto.NodeAdvertiseMessage{}); navigator.Next(proto.TopicAdvertise, advert, time.Second); {
			if advert.Signer() == star.DID() {
				adverts = append(adverts, pb.CloneOf(advert))
			}
		}
		withdrawals := 0
		for i, advert := range adverts {
			if i > 0 && (advert.Timestamp <= adverts[i-1].Timestamp || advert.Timestamp > adverts[i-1].Timestamp+30_000) {
				t.Errorf("advert %d came %d ms after the last", i, advert.Timestamp-adverts[i-1].Timestamp)
			}
			// It drops unknown fields and verifies over its own encoding of the Beacon.
			known := &proto.Beacon{}
			sent, _ := pb.Marshal(advert.Beacon)
			_ = pb.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(sent, known)
			if again, _ := pb.Marshal(known); !bytes.Equal(again, sent) || highestField(sent) > 11 {
				t.Errorf("the Beacon has a private field: %v", advert.Beacon)
			}
			if advert.Beacon.Provider.Type == proto.ProviderType_PROVIDER_TYPE_UNSPECIFIED && advert.TtlSeconds == 1 {
				withdrawals++
				continue
			}
			beacon := advert.Beacon
			if advert.TtlSeconds != 60 || advert.TrustLevel != "community" || beacon.FhsVersion != "0.2" || beacon.Provider.Id != string(star.DID()) ||
				beacon.Provider.Type != proto.ProviderType_PROVIDER_TYPE_STAR || beacon.Provider.Visibility != proto.Visibility_VISIBILITY_COMMUNITY ||
				beacon.Endpoint.Multiaddr != advert.Multiaddrs[0] || beacon.Privacy.Retention != proto.RetentionPolicy_RETENTION_NONE ||
				beacon.Availability.MaxConcurrentRequests < 1 || len(beacon.Models) != 1 || !beacon.Offers("chat") {
				t.Errorf("a mandatory field is missing from %v", advert)
			}
		}
		if withdrawals < 3 || len(adverts) < 15 || adverts[len(adverts)-1].TtlSeconds != 1 {
			t.Errorf("%d adverts, %d of them withdrawals, the last %v", len(adverts), withdrawals, adverts[len(adverts)-1])
		}
	})
}

func highestField(encoded []byte) (highest protowire.Number) {
	for len(encoded) > 0 {
		number, _, size := protowire.ConsumeField(encoded)
		highest, encoded = max(highest, number), encoded[size:]
	}
	return highest
}

func TestAnAdvertCountsWhoeverRepublishesIt(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		atlas, absent := swarm.AddNavigator(), proto.NewIdentity()
		advert, _ := absent.Seal(&proto.NodeAdvertiseMessage{
			Did: string(absent.DID()), Timestamp: time.Now().UnixMilli(), TtlSeconds: 60,
			Beacon: &proto.Beacon{Provider: &proto.ProviderIdentity{Type: proto.ProviderType_PROVIDER_TYPE_STAR}},
		})
		listed := func() bool { _, ok := swarm.Hub.Roster().Peer(absent.DID()); return ok }
		atlas.Gossip(proto.TopicAdvertise, advert)
		nodetest.Within(t, time.Second, "the advert", listed)
		time.Sleep(61 * time.Second)
		atlas.Gossip(proto.TopicAdvertise, advert)
		if time.Sleep(time.Second); listed() {
			t.Error("a replay revived a departed peer")
		}
	})
}

func TestANewcomerHearsOfProvidersAtOnce(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(echoStar("star"))
		config := node.Config{}
		for range 3 { // The same caller, as when a command is run again.
			time.Sleep(3 * time.Second)
			caller := swarm.Add(config)
			nodetest.Within(t, 100*time.Millisecond, "the advert", func() bool { return caller.Lists(star) })
			caller.Stop()
			config = caller.Config
		}
	})
}

// The Rust Navigator uses any live connection, which is how a provider behind NAT serves it.
func TestAProviderDialsTheNavigatorThatItBidsTo(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star, navigator := swarm.Add(echoStar("star")), swarm.AddNavigator()
		time.Sleep(time.Minute)
		connections := func() int { return len(navigator.Host().Network().ConnsToPeer(star.Host().ID())) }
		_ = navigator.Host().Network().ClosePeer(star.Host().ID())
		time.Sleep(10 * time.Millisecond)
		offer := navigator.NewOffer()
		offer.NavigatorMultiaddrs = navigator.Addrs()
		navigator.Offer(offer, time.Second)
		nodetest.Within(t, 300*time.Millisecond, "the provider's dial", func() bool { return connections() > 0 })
	})
}

// A stock Navigator offers once, as soon as it has an advert, and fails its user's turn if no bid comes.
func TestAnOfferThatFollowsTheFirstAdvertIsHeard(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller := swarm.Add(node.Config{Providers: []proto.DID{swarm.Hub.DID()}}) // So that it dials no provider.
		for range 5 {
			config := echoStar("star")
			config.Bootstrap = swarm.Hub.Addrs()
			star := swarm.Start(config)
			star.Link.Cut()
			time.Sleep(2500 * time.Millisecond)
			star.Link.Mend()
			changed := caller.Roster().Changed()
			for ; !caller.Lists(star); changed = caller.Roster().Changed() {
				<-changed
			}
			go func() { _, _ = caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil) }()
			nodetest.Within(t, 20*time.Millisecond, "the bid", func() bool { return star.State().Provider.Bids > 0 })
			star.Stop()
			time.Sleep(3 * time.Second)
		}
	})
}
