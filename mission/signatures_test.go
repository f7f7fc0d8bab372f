package mission_test

import (
	"slices"
	"testing"
	"time"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func TestAnAssignmentOrABidWithoutItsSignatureDoesNotCount(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		unsigned := func(topic string, message proto.Signed) {
			encoded, _ := pb.Marshal(message)
			b.Gossip(topic, encoded)
		}
		offer := b.NewOffer()
		b.Offer(offer, time.Second)
		unsigned(proto.TopicAssign, &proto.MissionAssignMessage{
			MissionId: offer.MissionId, NavigatorDid: string(b.DID()), AssignedProvider: string(b.provider.DID()), Timestamp: b.Timestamp(),
		})
		stream := b.Greet(b.provider)
		stream.Send(question(offer.MissionId))
		b.ends(stream, "chat_error", proto.Unauthorized)

		b.provider.Stop()
		caller := b.swarm.Add(node.Config{})
		_, err := caller.Caller().Chat(b.Context(), mission.Want{Watch: func(message proto.Signed) {
			if offer, ok := message.(*proto.MissionOfferMessage); ok {
				unsigned(proto.TopicBid, &proto.MissionBidMessage{
					MissionId: offer.MissionId, ProviderDid: string(b.DID()), OfferedCapabilities: offer.RequiredCapabilities, Timestamp: b.Timestamp(),
				})
			}
		}}, missiontest.Question("hi"), nil)
		if proto.CodeOf(err) != proto.BidTimeout || caller.State().DroppedGossip["invalid"] == 0 {
			b.Errorf("got %v; dropped %v", err, caller.State().DroppedGossip)
		}
	})
}

func TestAReportCountsOnlyFromItsSigner(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		report, _ := proto.NewIdentity().Seal(&proto.ReputationUpdateMessage{
			ProviderDid: string(b.provider.DID()), NavigatorDid: string(b.swarm.Hub.DID()), Timestamp: b.Timestamp(),
		})
		b.Gossip(proto.TopicReputation, report)
		if time.Sleep(time.Second); b.swarm.Hub.State().DroppedGossip["wrong_author"] != 1 {
			b.Errorf("dropped %v", b.swarm.Hub.State().DroppedGossip)
		}
	})
}

func TestOnlyACallerThatAsksGetsDigestSignatures(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		for version, tags := range map[string][]string{"1": nil, "1+sha256": {proto.DigestTag}} {
			id, stream, hello := b.Auction(b.NewOffer()), b.Open(b.provider), nodetest.Handshake()
			hello.Beacon.Provider.Tags = tags
			stream.Send(hello)
			stream.Send(question(id))
			frames := stream.Rest()
			if kinds(frames) != "handshake_ack dispatch_ack chat_delta chat_completed" ||
				slices.ContainsFunc(frames, func(frame *proto.Envelope) bool { return frame.Version != version }) {
				b.Errorf("with the tags %q: %v", tags, frames)
			}
		}
	})
}
