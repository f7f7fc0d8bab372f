package node_test

import (
	"slices"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// GossipSub drops a packet with too many topics whole, and tells no one of its messages.
func TestADroppedPacketLeavesNoBacklog(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		sender, topic := swarm.AddNavigator(), proto.TopicOffer
		for range 2 { // Each on a new stream, since the sender's own gossip soon takes its place.
			stream, err := sender.Host().NewStream(t.Context(), swarm.Hub.Host().ID(), pubsub.GossipSubID_v11)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = protodelim.MarshalTo(stream, &pubsubpb.RPC{
				Subscriptions: slices.Repeat([]*pubsubpb.RPC_SubOpts{{Topicid: &topic}}, 65),
				Publish:       slices.Repeat([]*pubsubpb.Message{{Topic: &topic, Data: make([]byte, 200)}}, 100),
			})
			time.Sleep(time.Second)
		}
		if dropped := swarm.Hub.State().DroppedGossip; dropped["invalid"] != 2 || dropped["congested"] > 0 {
			t.Errorf("the two packets were not dropped, or an idle node is congested: %v", dropped)
		}
	})
}
