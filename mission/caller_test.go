package mission_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func addStar(swarm *nodetest.Swarm, answer missiontest.Answer) *nodetest.Member {
	return swarm.Add(node.Config{Service: missiontest.NewStar(answer)})
}

func addCaller(t *testing.T, swarm *nodetest.Swarm, providers ...*nodetest.Member) *nodetest.Member {
	caller := swarm.Add(node.Config{})
	caller.AwaitPeers(t, providers...)
	return caller
}

func ask(t *testing.T, caller *nodetest.Member, want mission.Want) (*mission.ChatResult, error) {
	return caller.Caller().Chat(t.Context(), want, missiontest.Question("a b c"), func(proto.DID, string) error { return nil })
}

func mustAsk(t *testing.T, caller *nodetest.Member, want mission.Want) proto.DID {
	t.Helper()
	result, err := ask(t, caller, want)
	if err != nil || result.Content != "a b c" {
		t.Errorf("got %v, %v", result, err)
		return ""
	}
	return result.Provider
}

func TestASilentProviderDoesNotHoldUpTheAuction(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		live, dead := addStar(swarm, missiontest.Echo), addStar(swarm, missiontest.Echo)
		caller := addCaller(t, swarm, live, dead)
		time.Sleep(2 * time.Second)
		dead.Link.Cut()
		start := time.Now()
		if provider := mustAsk(t, caller, mission.Want{Watch: func(proto.Signed) {}}); provider != live.DID() || time.Since(start) > 70*time.Millisecond {
			t.Errorf("it took %s", time.Since(start))
		}
	})
}

func TestTheNextBidderTakesOverOnlyBeforeAnyOutput(t *testing.T) {
	for name, test := range map[string]struct {
		said     string
		code     proto.FhsErrorCode
		takeOver bool
	}{
		"before output":    {"", proto.UpstreamUnavailable, true},
		"after output":     {"a ", proto.UpstreamUnavailable, false},
		"a faulty request": {"", proto.InvalidArguments, false},
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
				good, bad := addStar(swarm, missiontest.Echo), addStar(swarm, func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
					say(test.said)
					return proto.Errorf(test.code, "no")
				})
				result, err := ask(t, addCaller(t, swarm, good, bad), mission.Want{Prefer: bad.DID()})
				if test.takeOver && (err != nil || result.Provider != good.DID()) || !test.takeOver && proto.CodeOf(err) != test.code {
					t.Errorf("got %v, %v", result, err)
				}
			})
		})
	}
}

func TestMissionsThatStartTogetherSpreadOutAndWaitForRoom(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		stars := []*nodetest.Member{addStar(swarm, after(50*time.Millisecond)), addStar(swarm, after(50*time.Millisecond))}
		caller := addCaller(t, swarm, stars...)
		var asking sync.WaitGroup
		for range 36 { // Twice what the two hold.
			asking.Go(func() { mustAsk(t, caller, mission.Want{}) })
		}
		asking.Wait()
		time.Sleep(time.Second)
		for _, star := range stars {
			if served := star.State().Provider.Outcomes[mission.OutcomeOK]; served < 12 {
				t.Errorf("one Star served %d of 36", served)
			}
		}
	})
}

func TestAPromptGoesOnlyToTrustedProviders(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		trusted, stranger := addStar(swarm, missiontest.Echo), addStar(swarm, missiontest.Echo)
		caller := swarm.Add(node.Config{Providers: []proto.DID{trusted.DID()}})
		if provider := mustAsk(t, caller, mission.Want{Prefer: stranger.DID()}); provider != trusted.DID() {
			t.Errorf("answered by %s", provider)
		}
		if _, err := ask(t, caller, mission.Want{Providers: []proto.DID{stranger.DID()}}); proto.CodeOf(err) != proto.Unauthorized {
			t.Errorf("naming another: %v", err)
		}
		trusted.Stop()
		time.Sleep(2 * time.Minute)
		if _, err := ask(t, caller, mission.Want{}); proto.CodeOf(err) != proto.Unauthorized || len(stranger.State().Provider.Outcomes) != 0 {
			t.Errorf("with the trusted one gone: %v", err)
		}
	})
}

func TestAStrangerThatBidsBeforeItAdvertisesIsNamed(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller, stranger := swarm.Add(node.Config{Providers: []proto.DID{node.Members}}), proto.NewIdentity().DID()
		_, err := ask(t, caller, mission.Want{Watch: func(message proto.Signed) {
			if offer, ok := message.(*proto.MissionOfferMessage); ok {
				caller.Caller().OnBid(&proto.MissionBidMessage{MissionId: offer.MissionId, ProviderDid: string(stranger), OfferedCapabilities: offer.RequiredCapabilities})
			}
		}})
		if untrusted, ok := errors.AsType[*mission.UntrustedError](err); !ok || len(untrusted.Providers) != 1 || untrusted.Providers[0].DID != stranger {
			t.Errorf("got %v", err)
		}
	})
}

func TestWhatNoStarHasIsNamed(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller := addCaller(t, swarm, addStar(swarm, missiontest.Echo))
		request := missiontest.Question("hi")
		request.Options = &proto.ChatOptions{Seed: new(int64(1))}
		if _, err := caller.Caller().Chat(t.Context(), mission.Want{}, request, nil); proto.CodeOf(err) != proto.UnsupportedCapability || !strings.Contains(err.Error(), "seed") {
			t.Errorf("an option: %v", err)
		}
		if _, err := ask(t, caller, mission.Want{Model: "giant"}); proto.CodeOf(err) != proto.BidTimeout || !strings.Contains(err.Error(), "giant") {
			t.Errorf("a model: %v", err)
		}
	})
}

func TestTheCallersCancelReachesTheProvider(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := addStar(swarm, after(time.Hour))
		caller := addCaller(t, swarm, star)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := caller.Caller().Chat(ctx, mission.Want{}, missiontest.Question("hi"), nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		nodetest.Within(t, time.Second, "the cancel", func() bool { return star.State().Provider.Outcomes["CANCELLED"] == 1 })
	})
}

// galaxIA's providers declare no models, bid on any, never pulse, send errors as free text and leave the stream open.
func TestCallingAProviderOfGalaxIAsKind(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		provider, caller := swarm.AddNavigator(), swarm.Add(node.Config{})
		finals := make(chan func(*nodetest.Stream), 1)
		provider.Host().SetStreamHandler(proto.StreamProtocol, func(raw network.Stream) {
			stream := provider.Adopt(raw)
			hello, _ := stream.Receive()
			stream.Send(&proto.HandshakeAckMessage{FhsVersion: "0.1", LeaseSeconds: 300})
			if request, _ := stream.Receive(); hello.GetHandshake() == nil || request.GetChatRequest() == nil {
				t.Errorf("got %v and %v", hello, request)
			}
			time.Sleep(2 * time.Minute)
			(<-finals)(stream)
		})
		go func() {
			for offer := (&proto.MissionOfferMessage{}); provider.Next(proto.TopicOffer, offer, time.Hour); {
				provider.Publish(proto.TopicBid, &proto.MissionBidMessage{
					MissionId: offer.MissionId, ProviderDid: string(provider.DID()), ProviderMultiaddrs: provider.Addrs(),
					OfferedCapabilities: []string{"chat"}, OfferedModel: "default", Timestamp: time.Now().UnixMilli(),
				})
			}
		}()

		finals <- func(s *nodetest.Stream) { s.Send(&proto.ChatCompletedMessage{Content: "a b c"}) }
		mustAsk(t, caller, mission.Want{})
		var update proto.ReputationUpdateMessage
		if !provider.Next(proto.TopicReputation, &update, time.Second) || !update.Success || update.Signer() != caller.DID() || update.ProviderDid != string(provider.DID()) {
			t.Errorf("the report is %v", &update)
		}
		for want, final := range map[string]func(*nodetest.Stream){
			"INTERNAL_ERROR: fetch failed":           func(s *nodetest.Stream) { s.Send(&proto.ChatErrorMessage{Error: "fetch failed"}) },
			"PEER_UNREACHABLE: the stream broke off": func(s *nodetest.Stream) { s.Send(&proto.ChatDeltaMessage{Delta: "half"}); _ = s.Close() },
			"PEER_UNREACHABLE: the peer stayed":      func(*nodetest.Stream) {},
		} {
			finals <- final
			if _, err := ask(t, caller, mission.Want{}); err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		if _, err := ask(t, caller, mission.Want{Model: "giant"}); proto.CodeOf(err) != proto.BidTimeout {
			t.Errorf("a bid with another model was taken: %v", err)
		}
	})
}

func TestASlowConsumerIsNotBlamedOnTheProvider(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller := addCaller(t, swarm, addStar(swarm, func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
			for _, piece := range []string{"caf\xc3", "\xa9"} { // A character can come in two pieces, too.
				time.Sleep(time.Minute)
				say(piece)
			}
			time.Sleep(time.Second) // The rest comes, and the stream is reset, while the consumer sleeps.
			say(" noir")
			return nil
		}))
		var streamed strings.Builder
		result, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), func(_ proto.DID, text string) error {
			streamed.WriteString(text)
			time.Sleep(45 * time.Second)
			return nil
		})
		if err != nil || result.Content != "café noir" || streamed.String() != result.Content {
			t.Errorf("got %v, %v, and %q streamed", result, err, &streamed)
		}
	})
}

func TestAPromptThatDoesNotFitGoesToALargerContext(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var asked []int32
		var stars []*nodetest.Member
		for _, window := range []int32{4, 4, 2, 8} {
			service := missiontest.NewStar(func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error {
				if asked = append(asked, window); len(request.Messages[0].Content) > int(window) {
					return proto.Errorf(proto.InvalidArguments, "over %d", window)
				}
				return missiontest.Echo(ctx, request, say)
			})
			service.Change(func(status *mission.Status) { status.Models[0].ContextWindow = window })
			stars = append(stars, swarm.Add(node.Config{Service: service}))
		}
		caller, first := addCaller(t, swarm, stars...), mission.Want{Prefer: stars[0].DID()}
		if provider := mustAsk(t, caller, first); provider != stars[3].DID() || !slices.Equal(asked, []int32{4, 8}) {
			t.Errorf("the contexts that were tried: %v", asked)
		}
		asked = nil
		began := time.Now()
		_, err := caller.Caller().Chat(t.Context(), first, missiontest.Question("too long for any"), nil)
		if fmt.Sprint(err) != "INVALID_ARGUMENTS: over 8" || !slices.Equal(asked, []int32{8}) || time.Since(began) > 100*time.Millisecond {
			t.Errorf("%v after %s, with %v tried", err, time.Since(began), asked)
		}
	})
}

func TestTextThatStartsWithAByteOrderMarkIsServedWhole(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		satellite := swarm.Add(node.Config{Service: missiontest.NewSatellite(missiontest.Identity)})
		caller := addCaller(t, swarm, addStar(swarm, missiontest.Echo), satellite).Caller()
		if answer, err := caller.Chat(t.Context(), mission.Want{}, missiontest.Question("\ufeffa b"), nil); err != nil || answer.Content != "\ufeffa b" {
			t.Errorf("chat: %v, %v", answer, err)
		}
		arguments := proto.Object(proto.NewField("__proto__", proto.String("\ufeffcat")))
		result, err := caller.CallTool(t.Context(), mission.Want{}, missiontest.Tool, arguments)
		if err != nil || result.Value.Get("__proto__").GetStringValue() != "\ufeffcat" {
			t.Errorf("tool: %v, %v", result, err)
		}
	})
}
