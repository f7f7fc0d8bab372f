//go:build linux

package e2e

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func starQuestion() *proto.ChatRequestMessage {
	return &proto.ChatRequestMessage{Messages: []*proto.Message{{Role: "user", Content: "Hi"}}}
}

// BenchmarkStarMission runs 64-token direct missions on an engine that takes no time.
func BenchmarkStarMission(b *testing.B) {
	instant := enginetest.Start(b, enginetest.Instant(64))
	star := newMachine(b).node("star", "--engine-url", instant.URL)
	b.ReportMetric(0, "ns/op")
	idle := residentMegabytes(star)
	caller := callerOfStar(b, star).Caller()
	client, _ := engine.NewClient(instant.URL, "")
	direct, err := chat.Discover(b.Context(), client, chat.Config{})
	if err != nil {
		b.Fatal(err)
	}

	var throughStar, straight []time.Duration
	firstToken := func(into *[]time.Duration) func() {
		began := time.Now()
		return sync.OnceFunc(func() { *into = append(*into, time.Since(began)) })
	}
	before := cpuTime(star)
	for b.Loop() {
		arrived := firstToken(&straight)
		if _, err := direct[0].Generate(b.Context(), chat.Request{}, func(string) { arrived() }); err != nil {
			b.Fatal(err)
		}
		time.Sleep(2 * time.Millisecond) // The Star goes idle, so that each mission pays for waking it.
		arrived = firstToken(&throughStar)
		if _, err := caller.Chat(b.Context(), mission.Want{}, starQuestion(), func(proto.DID, string) error { arrived(); return nil }); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric((cpuTime(star)-before).Seconds()*1000/float64(b.N), "cpu-ms/mission")
	b.ReportMetric(medianMillis(throughStar)-medianMillis(straight), "ms-added-to-first-token")
	b.ReportMetric(idle, "idle-MB")
}

// BenchmarkStarOpenStreams measures the Star's memory while 1,000 answers are under way.
func BenchmarkStarOpenStreams(b *testing.B) {
	const callers, streamsEach = 10, 100
	for b.Loop() {
		finish := make(chan struct{})
		slow := enginetest.Start(b, enginetest.Config{Slots: callers * streamsEach, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
			reply.Text("Once", " upon")
			select {
			case <-finish:
				reply.Finish("stop")
			case <-reply.Context().Done():
			}
		}})
		star := newMachine(b).node("star", "--engine-url", slow.URL)
		var missions sync.WaitGroup
		var failed atomic.Bool
		for range callers {
			caller := callerOfStar(b, star).Caller()
			for range streamsEach {
				missions.Go(func() {
					if _, err := caller.Chat(b.Context(), mission.Want{}, starQuestion(), nil); err != nil && !failed.Swap(true) {
						b.Error(err)
					}
				})
			}
		}
		eventually(b, "all streams to be open", func() bool { return slow.Active() == callers*streamsEach || failed.Load() })
		b.ReportMetric(residentMegabytes(star), "MB")
		close(finish)
		missions.Wait()
	}
}

// BenchmarkStarFirstAdvert times from an engine's coming up until a peer has the Star's advert.
func BenchmarkStarFirstAdvert(b *testing.B) {
	var times []time.Duration
	for b.Loop() {
		late := enginetest.Start(b, enginetest.Config{})
		late.SetDown(true)
		star := newMachine(b).start("--type", "star", "--listen", "/ip4/127.0.0.1/tcp/0/ws", "--engine-url", late.URL)
		star.await("waiting for the engine")
		roster, did := callerOfStar(b, star).Roster(), proto.DID(star.did())
		late.SetDown(false)
		began := time.Now()
		eventually(b, "the advert", func() bool { _, listed := roster.Peer(did); return listed })
		times = append(times, time.Since(began))
		star.kill()
	}
	b.ReportMetric(slices.Max(times).Seconds()*1000, "ms-at-worst")
}

// BenchmarkStarUnderLoad runs the same missions 16 at a time, so that waking the Star is not paid for by each.
func BenchmarkStarUnderLoad(b *testing.B) {
	const atOnce, missionsEach = 16, 25
	star := newMachine(b).node("star", "--engine-url", enginetest.Start(b, enginetest.Instant(64)).URL)
	caller := callerOfStar(b, star).Caller()
	before := cpuTime(star)
	for b.Loop() {
		var askers sync.WaitGroup
		for range atOnce {
			askers.Go(func() {
				for range missionsEach {
					if _, err := caller.Chat(b.Context(), mission.Want{}, starQuestion(), nil); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		askers.Wait()
	}
	missions := float64(b.N * atOnce * missionsEach)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((cpuTime(star)-before).Seconds()*1000/missions, "cpu-ms/mission")
	b.ReportMetric(missions/b.Elapsed().Seconds(), "missions/s")
}
