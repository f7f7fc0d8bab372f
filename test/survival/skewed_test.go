package survival

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// All nodes of a simulation share one clock. Skew is relative, so a peer that is played by hand and
// signs shifted times shows a real node just what it would see if its own clock were off the other way.

// playStar makes the Navigator a Star for a model of its own, until the test ends.
func playStar(t *testing.T, star *nodetest.Navigator, model string) {
	var playing sync.WaitGroup
	t.Cleanup(playing.Wait)
	playing.Go(func() {
		for t.Context().Err() == nil {
			star.Publish(proto.TopicAdvertise, &proto.NodeAdvertiseMessage{
				Did: string(star.DID()), Timestamp: star.Timestamp(), TtlSeconds: 60, Multiaddrs: star.Addrs(),
				Beacon: &proto.Beacon{
					Provider: &proto.ProviderIdentity{Type: proto.ProviderType_PROVIDER_TYPE_STAR},
					Models:   []*proto.ModelDescriptor{{Id: model}}, Capabilities: []*proto.CapabilityDescriptor{{Id: proto.CapabilityChat}},
				},
			})
			time.Sleep(30 * time.Second)
		}
	})
	playing.Go(func() {
		for offer := (&proto.MissionOfferMessage{}); star.Next(proto.TopicOffer, offer, time.Hour); {
			if offer.PreferredModel == model {
				star.Publish(proto.TopicBid, &proto.MissionBidMessage{
					MissionId: offer.MissionId, ProviderDid: string(star.DID()), ProviderMultiaddrs: star.Addrs(),
					OfferedCapabilities: offer.RequiredCapabilities, OfferedModel: model, Timestamp: star.Timestamp(),
				})
			}
		}
	})
	star.Host().SetStreamHandler(proto.StreamProtocol, func(raw network.Stream) {
		stream := star.Adopt(raw)
		_, _ = stream.Receive()
		stream.Send(&proto.HandshakeAckMessage{FhsVersion: proto.Version})
		if request, _ := stream.Receive(); request.GetChatRequest() != nil {
			stream.Send(&proto.ChatCompletedMessage{Content: request.GetChatRequest().Messages[0].Content})
		}
		_ = stream.Close()
	})
}

// playMission runs a chat as a stock Navigator does. It returns the provider, and all that it sent.
func playMission(ctx context.Context, navigator *nodetest.Navigator, text string) (proto.DID, []*proto.Envelope) {
	offer := navigator.NewOffer()
	offer.PreferredModel = missiontest.Model
	bid := navigator.Offer(offer, 2*time.Second)
	if bid == nil {
		return "", nil
	}
	navigator.Assign(offer.MissionId, bid.Signer())
	info, _ := beacon.AddrInfo(bid.Signer(), bid.ProviderMultiaddrs)
	if navigator.Host().Connect(ctx, info) != nil {
		return bid.Signer(), nil
	}
	raw, err := navigator.Host().NewStream(ctx, info.ID, proto.StreamProtocol)
	if err != nil {
		return bid.Signer(), nil
	}
	stream, request := navigator.Adopt(raw), missiontest.Question(text)
	defer func() { _ = stream.Reset() }()
	request.MissionId = offer.MissionId
	stream.Send(nodetest.Handshake())
	stream.Send(request)
	return bid.Signer(), stream.Rest()
}

func TestClocksMayDifferByTwoMinutes(t *testing.T) {
	for _, seconds := range []int{-125, -119, -75, -45, 119, 125} {
		t.Run(fmt.Sprint(seconds, "s"), func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
				swarm.Add(node.Config{Service: missiontest.NewStar(missiontest.Echo)})
				caller, skewed := swarm.Add(node.Config{}), swarm.AddNavigator()
				skewed.Skew = time.Duration(seconds) * time.Second
				tolerated := skewed.Skew.Abs() <= proto.MaxClockSkew
				time.Sleep(3 * time.Minute) // The node beneath it has greeted, with the true time.
				playStar(t, skewed, "skewed")
				time.Sleep(2 * time.Second)

				if _, frames := playMission(t.Context(), skewed, "hi"); (len(frames) > 0 && frames[len(frames)-1].GetChatCompleted() != nil) != tolerated {
					t.Errorf("a real Star sent %v", frames)
				}
				if _, err := caller.Caller().Chat(t.Context(), mission.Want{Model: "skewed"}, missiontest.Question("hi"), nil); (err == nil) != tolerated {
					t.Errorf("a real caller got %v", err)
				}
				// One late advert could be a replay; a second shows that the clock is behind.
				time.Sleep(61 * time.Second)
				for second := range 120 {
					if time.Sleep(time.Second); caller.Lists(skewed.Member) != tolerated {
						t.Fatalf("after %d s, listed: %t", second, !tolerated)
					}
				}
				if !tolerated && swarm.Hub.State().ClockSkew == nil {
					t.Error("the clock was not named as the cause")
				}
				skewed.Link.Cut()
				if time.Sleep(61 * time.Second); caller.Lists(skewed.Member) {
					t.Error("it outlived its advert")
				}
			})
		})
	}
}
