package mission_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func addStarOf(swarm *nodetest.Swarm, slots int, answer missiontest.Answer) *nodetest.Member {
	return swarm.Add(node.Config{Service: missiontest.NewStar(answer), Slots: slots})
}

// burst asks that many questions at once, and returns how long all took.
func burst(t *testing.T, caller *nodetest.Member, count int) time.Duration {
	start := time.Now()
	var asking sync.WaitGroup
	for range count {
		asking.Go(func() { mustAsk(t, caller, mission.Want{}) })
	}
	asking.Wait()
	return time.Since(start)
}

func TestALongQueueIsServedInOrderAtTheEnginesPace(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		const count, each = 300, 100 * time.Millisecond
		caller := addCaller(t, swarm, addStarOf(swarm, 2, after(each)))
		var served atomic.Int64
		var asking sync.WaitGroup
		start := time.Now()
		for i := range int64(count) {
			asking.Go(func() {
				mustAsk(t, caller, mission.Want{})
				if place := served.Add(1) - 1; place < i-3 || place > i+3 { // Four are sent together.
					t.Errorf("request %d was served as number %d", i, place)
				}
			})
			time.Sleep(time.Microsecond)
		}
		if waiting := caller.Caller().Activity().Waiting; waiting != count-4 {
			t.Errorf("%d wait at the caller", waiting)
		}
		if asking.Wait(); time.Since(start) > count/2*each*101/100 {
			t.Errorf("it took %s", time.Since(start))
		}
	})
}

func TestTheCallersQueueIsBounded(t *testing.T) {
	for name, test := range map[string]struct{ size, room int }{"by count": {1, mission.MaxMissions}, "by size": {3 << 20, 85}} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
				caller := addCaller(t, swarm, addStar(swarm, after(time.Hour))).Caller()
				ctx, cancel := context.WithCancel(t.Context())
				request := missiontest.Question(strings.Repeat("x", test.size))
				var refused atomic.Int64
				var asking sync.WaitGroup
				for range test.room + 3 {
					asking.Go(func() {
						if _, err := caller.Chat(ctx, mission.Want{}, request, nil); errors.Is(err, mission.ErrQueueFull) {
							refused.Add(1)
						}
					})
				}
				time.Sleep(100 * time.Millisecond)
				cancel()
				asking.Wait()
				if activity := caller.Activity(); refused.Load() != 3 || activity.Waiting != 0 || len(activity.Missions) != 0 {
					t.Errorf("%d were refused, and %+v is left", refused.Load(), activity)
				}
			})
		})
	}
}

func TestASlowStarIsUsedOnlyWhenItHelps(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller := addCaller(t, swarm, addStar(swarm, after(250*time.Millisecond)), addStar(swarm, after(2500*time.Millisecond)))
		for _, test := range []struct {
			count int
			limit time.Duration
		}{{12, 3 * time.Second}, {12, 3 * time.Second}, {4, 1020 * time.Millisecond}, {1, 260 * time.Millisecond}, {220, 52 * time.Second}} {
			if took := burst(t, caller, test.count); took > test.limit {
				t.Errorf("%d took %s, want at most %s", test.count, took, test.limit)
			}
		}
	})
}

func TestEverySlotIsUsedBeforeAnyoneWaits(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller := addCaller(t, swarm, addStarOf(swarm, 12, after(time.Second)), addStarOf(swarm, 1, after(time.Second)))
		for range 3 {
			if took := burst(t, caller, 13); took > 1100*time.Millisecond {
				t.Errorf("it took %s", took)
			}
		}
	})
}

func TestCallersShareAStarEquallyWhileOneFloods(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := addStarOf(swarm, 2, after(100*time.Millisecond))
		callers := []*nodetest.Member{addCaller(t, swarm, star), addCaller(t, swarm, star), addCaller(t, swarm, star)}
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
		defer cancel()
		var asking sync.WaitGroup
		for i, clients := range []int{300, 3, 3} {
			for range clients {
				asking.Go(func() {
					for ctx.Err() == nil {
						_, _ = callers[i].Caller().Chat(ctx, mission.Want{}, missiontest.Question("hi"), nil)
					}
				})
			}
		}
		asking.Wait()
		for i, caller := range callers {
			if outcomes := caller.Caller().Activity().Outcomes; outcomes[mission.OutcomeOK] < 37 || outcomes["OVERLOADED"] > 0 {
				t.Errorf("caller %d, of 120 turns: %v", i, outcomes)
			}
		}
	})
}

// readsAndWrites takes a millisecond for each byte of a prompt that it has not seen, and 8 s to answer "long".
func readsAndWrites() missiontest.Answer {
	var seen sync.Map
	return func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error {
		text := request.Messages[0].Content
		pause := 200 * time.Millisecond
		if _, warm := seen.LoadOrStore(text, true); text == "long" {
			pause = 8 * time.Second
		} else if !warm {
			pause += time.Duration(len(text)) * time.Millisecond
		}
		return after(pause)(ctx, request, say)
	}
}

func TestAWarmPrefixIsWorthWhatItSaves(t *testing.T) {
	for _, ownLongAnswer := range []bool{true, false} {
		for size, waits := range map[int]bool{100: false, 60_000: true} {
			t.Run(fmt.Sprint(size, ownLongAnswer), func(t *testing.T) {
				nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
					warm, idle := addStar(swarm, readsAndWrites()), addStar(swarm, readsAndWrites())
					caller, other := addCaller(t, swarm, warm, idle), addCaller(t, swarm, warm)
					if ownLongAnswer {
						other = caller
					}
					chat := func(by *nodetest.Member, want mission.Want, text string) proto.DID {
						result, err := by.Caller().Chat(t.Context(), want, missiontest.Question(text), nil)
						if err != nil {
							return ""
						}
						return result.Provider
					}
					onWarm, text := mission.Want{Providers: []proto.DID{warm.DID()}}, strings.Repeat("x", size)
					chat(caller, onWarm, text)
					if chat(caller, mission.Want{Prefer: warm.DID()}, text) != warm.DID() {
						t.Error("the conversation left an idle Star")
					}
					go chat(other, onWarm, "long")
					time.Sleep(50 * time.Millisecond)
					start := time.Now()
					provider := chat(caller, mission.Want{Prefer: warm.DID()}, text)
					if took := time.Since(start); (waits && provider != warm.DID()) || (!waits && (provider != idle.DID() || took > time.Second)) {
						t.Errorf("it took %s; served by the warm Star: %t", took, provider == warm.DID())
					}
				})
			})
		}
	}
}

func TestARequestWaitsForAStarThatIsAway(t *testing.T) {
	for name, away := range map[string]func(*nodetest.Swarm, *nodetest.Member, *missiontest.Star) (back func()){
		"its engine is down": func(_ *nodetest.Swarm, _ *nodetest.Member, service *missiontest.Star) func() {
			service.Change(func(status *mission.Status) { status.Ready, status.State = false, beacon.Down })
			return func() { service.Change(func(status *mission.Status) { status.Ready = true }) }
		},
		"it has stopped": func(swarm *nodetest.Swarm, star *nodetest.Member, _ *missiontest.Star) func() {
			star.Stop()
			return func() { swarm.Add(star.Config) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
				service := missiontest.NewStar(missiontest.Echo)
				star := swarm.Add(node.Config{Service: service})
				caller, want := addCaller(t, swarm, star), mission.Want{Model: missiontest.Model}
				back, start := away(swarm, star, service), time.Now()
				if _, err := ask(t, caller, want); !errors.Is(err, mission.ErrUnavailable) || time.Since(start).Round(time.Second) != 30*time.Second {
					t.Errorf("after %s: %v", time.Since(start), err)
				}
				start = time.Now()
				if _, err := ask(t, caller, mission.Want{FailFast: true}); !errors.Is(err, mission.ErrUnavailable) || time.Since(start) > 0 {
					t.Errorf("failing fast, after %s: %v", time.Since(start), err)
				}
				if _, err := ask(t, caller, mission.Want{Model: "giant"}); !errors.Is(err, mission.ErrNoProvider) {
					t.Errorf("another model: %v", err)
				}
				time.AfterFunc(9*time.Second, back)
				start, told := time.Now(), time.Duration(0)
				want.Waiting = func() { told = time.Since(start) }
				if mustAsk(t, caller, want); told < 9*time.Second || time.Since(start) > 11*time.Second {
					t.Errorf("it had a live Star after %s, and an answer after %s", told, time.Since(start))
				}
			})
		})
	}
}

func TestMissionsLeaveAStarWhoseEngineHangs(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		service := missiontest.NewStar(after(time.Hour))
		hung := swarm.Add(node.Config{Service: service, Slots: 2})
		caller := addCaller(t, swarm, hung, addStar(swarm, after(time.Second)))
		time.AfterFunc(10*time.Second, func() {
			service.Change(func(status *mission.Status) { status.Ready, status.State = false, beacon.Down })
		})
		if took := burst(t, caller, 8); took < 10*time.Second || took > 13*time.Second {
			t.Errorf("it took %s", took)
		}
		time.Sleep(5 * time.Minute)
		if peer, _ := caller.Roster().Peer(hung.DID()); stateOf(caller, hung) != beacon.Down || peer.Models[0].Id != missiontest.Model || peer.Type() != proto.ProviderType_PROVIDER_TYPE_STAR {
			t.Errorf("the roster has %+v", peer)
		}
	})
}

func TestAMissionLeavesAStarThatDoesNotAnswer(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		live, dead := addStar(swarm, missiontest.Echo), addStar(swarm, missiontest.Echo)
		caller := addCaller(t, swarm, live, dead)
		time.Sleep(2 * time.Second)
		dead.Link.Cut()
		for _, limit := range []time.Duration{2200 * time.Millisecond, 10 * time.Millisecond} {
			start := time.Now()
			if provider := mustAsk(t, caller, mission.Want{Prefer: dead.DID()}); provider != live.DID() || time.Since(start) > limit {
				t.Errorf("it took %s, want at most %s", time.Since(start), limit)
			}
		}
	})
}

func TestALostConnectionTakesAStarOutOfTheChoice(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		live, lost := addStar(swarm, missiontest.Echo), addStar(swarm, missiontest.Echo)
		caller := addCaller(t, swarm, live, lost)
		time.Sleep(2 * time.Second)
		lost.Link.Cut()
		_ = caller.Host().Network().ClosePeer(lost.Host().ID())
		time.Sleep(time.Millisecond)
		start := time.Now()
		if provider := mustAsk(t, caller, mission.Want{Prefer: lost.DID()}); provider != live.DID() || time.Since(start) > 20*time.Millisecond {
			t.Errorf("it took %s", time.Since(start))
		}
	})
}

func TestAutoIsTheLargestLoadedModelThatCanServe(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		add := func(details map[string]beacon.ModelDetail, models ...*proto.ModelDescriptor) *nodetest.Member {
			service := missiontest.NewStar(after(time.Second))
			service.Change(func(status *mission.Status) {
				status.Models, status.ModelDetails = models, details
				status.Capabilities = []*proto.CapabilityDescriptor{{Id: proto.CapabilityChatImages}}
			})
			return swarm.Add(node.Config{Service: service})
		}
		sees := []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_VISION}
		many := add(map[string]beacon.ModelDetail{"huge": {Parameters: 400e9, Unloaded: true}, "large": {Parameters: 70e9}, "small": {Unloaded: true}},
			&proto.ModelDescriptor{Id: "large", ContextWindow: 100}, &proto.ModelDescriptor{Id: "huge"}, &proto.ModelDescriptor{Id: "small"},
			&proto.ModelDescriptor{Id: "tools-3b", ToolCalling: true, ContextWindow: 100})
		other := add(nil, &proto.ModelDescriptor{Id: "small:latest", ContextWindow: 9000}, &proto.ModelDescriptor{Id: "eyes-135M", Capabilities: sees, ContextWindow: 100})
		caller := addCaller(t, swarm, many, other).Caller()

		withTools, withImage := missiontest.Question("hi"), missiontest.Question("hi")
		withTools.Tools = []*proto.ToolDefinition{{Name: "f"}}
		withImage.Messages[0].Details = &proto.MessageDetails{Images: []*proto.Image{{}}}
		var asking sync.WaitGroup
		for want, request := range map[string]*proto.ChatRequestMessage{
			"large": missiontest.Question("hi"), "tools-3b": withTools, "eyes-135M": withImage, "small:latest": missiontest.Question(strings.Repeat("x", 2000)),
		} {
			for range 5 {
				asking.Go(func() {
					if result, err := caller.Chat(t.Context(), mission.Want{}, request, nil); err != nil || result.Model != want {
						t.Errorf("got %v, %v; want %s", result, err, want)
					}
				})
			}
		}
		asking.Wait()
		if result, err := caller.Chat(t.Context(), mission.Want{Model: "small"}, missiontest.Question("hi"), nil); err != nil || result.Provider != other.DID() {
			t.Errorf("the Star that has the model loaded did not get it: %v, %v", result, err)
		}
	})
}

func TestEachModelHasItsOwnSlots(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		service := missiontest.NewStar(after(time.Second))
		service.Change(func(status *mission.Status) {
			status.Slots, status.Models = 3, []*proto.ModelDescriptor{{Id: "one"}, {Id: "two"}}
			status.ModelDetails = map[string]beacon.ModelDetail{"one": {Slots: 1}, "two": {Slots: 2}}
		})
		caller, start := addCaller(t, swarm, swarm.Add(node.Config{Service: service})), time.Now()
		var asking sync.WaitGroup
		ended := make([]time.Duration, 5)
		for i, model := range []string{"one", "one", "one", "two", "two"} {
			asking.Go(func() {
				mustAsk(t, caller, mission.Want{Model: model})
				ended[i] = time.Since(start).Round(time.Second) / time.Second
			})
			time.Sleep(20 * time.Millisecond)
		}
		if asking.Wait(); !slices.Equal(ended, []time.Duration{1, 2, 3, 1, 1}) {
			t.Errorf("they ended after %d s", ended)
		}
	})
}

// addAuctionStar adds a Star that is listed as the first release lists one, without the tag for direct missions.
func addAuctionStar(t *testing.T, swarm *nodetest.Swarm, caller *nodetest.Member, answer missiontest.Answer) *nodetest.Member {
	star := addStar(swarm, answer)
	caller.AwaitPeers(t, star)
	listed, _ := caller.Roster().Peer(star.DID())
	advert := &proto.NodeAdvertiseMessage{Did: string(star.DID()), Beacon: pb.CloneOf(listed.Beacon), Multiaddrs: star.Addrs(), TtlSeconds: 120}
	advert.Beacon.Provider.Tags = []string{"load:0"}
	advert.Timestamp = time.Now().Add(100 * time.Second).UnixMilli() // The Star's own adverts are then stale.
	if _, err := caller.Roster().Observe(advert, 1, "", time.Now()); err != nil {
		t.Fatal(err)
	}
	return star
}

func TestAQueueIsSharedBetweenDirectAndAuctionedStars(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		direct := addStar(swarm, after(time.Second))
		caller := addCaller(t, swarm, direct)
		auctioned := []*nodetest.Member{addAuctionStar(t, swarm, caller, after(time.Second)), addAuctionStar(t, swarm, caller, after(time.Second))}
		time.Sleep(2 * time.Second)
		if took := burst(t, caller, 45); took > 16*time.Second {
			t.Errorf("three Stars took %s", took)
		}
		if reports := auctioned[0].State().Provider; reports.Bids == 0 || reports.Outcomes[mission.OutcomeOK] != 15 {
			t.Errorf("an auctioned Star did %+v", reports)
		}
		auctioned[0].Link.Cut()
		if took := burst(t, caller, 30); took > 17*time.Second {
			t.Errorf("with one of them silent, the others took %s", took)
		}
	})
}

func TestAStreamThatTheStarResetsIsOpenedAgain(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var star *nodetest.Member
		resets := 2
		star = addStar(swarm, func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error {
			if resets == 0 {
				return missiontest.Echo(ctx, request, say)
			}
			resets--
			// The stream of an earlier mission may still be open, so all are reset.
			for _, conn := range star.Host().Network().Conns() {
				for _, stream := range conn.GetStreams() {
					if stream.Protocol() == proto.StreamProtocol {
						_ = stream.Reset()
					}
				}
			}
			return nil
		})
		caller := addCaller(t, swarm, star)
		mustAsk(t, caller, mission.Want{})
		resets = 100
		if _, err := ask(t, caller, mission.Want{}); proto.CodeOf(err) != proto.PeerUnreachable || resets != 96 {
			t.Errorf("after %d resets: %v", 100-resets, err)
		}
	})
}
