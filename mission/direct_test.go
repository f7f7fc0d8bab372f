package mission_test

import (
	"context"
	"encoding/binary"
	"strings"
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

// greetDirect opens a stream whose handshake says that it is for a direct mission.
func (b bench) greetDirect(tags ...string) *nodetest.Stream {
	stream, hello := b.Open(b.provider), nodetest.Handshake()
	hello.Beacon.Provider.Tags = append([]string{proto.DirectTag}, tags...)
	stream.Send(hello)
	return stream
}

func (b bench) beginDirect(id string) *nodetest.Stream {
	stream := b.greetDirect()
	stream.Send(question(id))
	return stream
}

func stateOf(observer, provider *nodetest.Member) beacon.State {
	if peer, listed := observer.Roster().Peer(provider.DID()); listed {
		return peer.State
	}
	return beacon.Gone
}

func TestADirectMissionIsNotGossiped(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		bystander, star := swarm.AddNavigator(), addStar(swarm, missiontest.Echo)
		mustAsk(t, addCaller(t, swarm, star), mission.Want{})
		for topic, message := range map[string]proto.Signed{
			proto.TopicOffer: &proto.MissionOfferMessage{}, proto.TopicBid: &proto.MissionBidMessage{},
			proto.TopicAssign: &proto.MissionAssignMessage{}, proto.TopicReputation: &proto.ReputationUpdateMessage{},
		} {
			if bystander.Next(topic, message, time.Second) {
				t.Errorf("a bystander heard %v", message)
			}
		}
	})
}

func TestADirectMissionHasTheGuardsOfABid(t *testing.T) {
	star := missiontest.NewStar(missiontest.Echo)
	withProvider(t, star, func(b bench) {
		b.completes(b.beginDirect("once"))
		b.ends(b.beginDirect("once"), "chat_error", proto.Unauthorized)
		b.ends(b.beginDirect(b.Auction(b.NewOffer())), "chat_error", proto.Unauthorized)
		b.ends(b.beginDirect(""), "chat_error", proto.InvalidArguments)
		b.ends(b.beginDirect(strings.Repeat("x", 200)), "chat_error", proto.InvalidArguments)
		b.ends(b.greetDirect(proto.ScopeTagPrefix+"local"), "error", proto.Unauthorized)

		stream, request := b.greetDirect(), question("with an option")
		request.Options = &proto.ChatOptions{Seed: new(int64(1))}
		stream.Send(request)
		b.ends(stream, "chat_error", proto.UnsupportedCapability)

		star.Change(func(status *mission.Status) { status.Ready = false })
		stream = b.greetDirect()
		_, _ = stream.Write(binary.AppendUvarint(nil, 1<<20))
		b.ends(stream, "chat_error", proto.UpstreamUnavailable)
	})
}

func TestOnlyAnAllowedCallerMaySendADirectMission(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		provider, err := mission.NewProvider(mission.ProviderConfig{
			Identity: proto.NewIdentity(), Service: missiontest.NewStar(missiontest.Echo), Allows: func(proto.DID) bool { return false },
		})
		if err != nil {
			t.Fatal(err)
		}
		b := bench{t, swarm.AddNavigator(), swarm, swarm.Hub}
		swarm.Hub.Host().SetStreamHandler(proto.StreamProtocol, func(stream network.Stream) { provider.Serve(stream, b.DID()) })
		b.ends(b.beginDirect("id"), "error", proto.Unauthorized)
	})
}

func TestADirectCallerHasItsShareAndAlwaysOnePlace(t *testing.T) {
	withProvider(t, missiontest.NewStar(after(time.Minute)), func(hog bench) {
		for _, id := range strings.Split("abcdefghi", "") {
			hog.beginDirect(id)
		}
		nodetest.Within(t, time.Second, "the slot and two thirds of the queue", func() bool { return hog.state().Queued == 8 })
		frames := hog.beginDirect("one too many").Rest()
		if last := frames[len(frames)-1]; !strings.HasPrefix(last.GetChatError().GetError(), "OVERLOADED") || last.GetSlotNote().GetLoad() != 9 {
			t.Errorf("the refusal must carry the load: %v", last)
		}
		large := hog.greetDirect()
		_, _ = large.Write(binary.AppendUvarint(nil, 1<<20))
		hog.ends(large, "chat_error", proto.Overloaded)

		for range 6 {
			hog.asAnother().beginDirect("a")
		}
		nodetest.Within(t, time.Second, "a place for each, beyond the queue's length", func() bool { return hog.state().Queued == 14 })
	})
}

// cached answers "a b c" without a slot.
type cached struct{ mission.ChatService }

func (c cached) Chat(ctx context.Context, request *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	if request.Messages[0].Content == "a b c" {
		return &proto.ChatCompletedMessage{Content: "a b c", Report: &proto.ChatReport{Cached: true}}, nil
	}
	return c.ChatService.Chat(ctx, request, turn)
}

func TestAFullStarStillServesACachedAnswer(t *testing.T) {
	withProvider(t, cached{missiontest.NewStar(after(time.Hour))}, func(b bench) {
		t := b.T
		b.provider.Stop()
		b.provider = b.swarm.Add(node.Config{Service: b.provider.Config.Service, Tags: []string{"cache:mesh"}})
		caller := addCaller(t, b.swarm, b.provider)
		for range 50 {
			go func() { _, _ = caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("new"), nil) }()
		}
		for range b.state().Capacity {
			request := missiontest.Question("new")
			request.MissionId = "id"
			b.asAnother().greetDirect().Send(request)
		}
		nodetest.Within(t, time.Second, "the Star to fill", func() bool { return stateOf(caller, b.provider) == beacon.Full })
		start := time.Now()
		if mustAsk(t, caller, mission.Want{}); time.Since(start) > 100*time.Millisecond {
			t.Errorf("it took %s", time.Since(start))
		}
		if outcomes := b.state().Outcomes; len(outcomes) != 1 {
			t.Errorf("asking the cache counted as a failure: %v", outcomes)
		}
	})
}
