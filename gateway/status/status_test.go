package status

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/gateway"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func getter(member *nodetest.Member) func(path string) (int, string) {
	mux := http.NewServeMux()
	Mount(mux, Config{Node: member.Node, Role: "star", Version: "1"})
	return func(path string) (int, string) {
		recorder := httptest.NewRecorder()
		mux.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil))
		return recorder.Code, recorder.Body.String()
	}
}

func TestABaseURLWithoutV1IsToldTheFix(t *testing.T) {
	if code, body := getter(nodetest.Loopback(t).Hub)("/models"); code != http.StatusNotFound || !strings.Contains(body, "under /v1") {
		t.Errorf("%d: %s", code, body)
	}
}

func TestReadinessFollowsTheEngineAndTheSwarm(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		service := missiontest.NewStar(missiontest.Echo)
		star := swarm.Add(node.Config{Service: service})
		get := getter(star)
		await := func(status int, text string) {
			nodetest.Eventually(t, text, func() bool { code, body := get("/readyz"); return code == status && body == text+"\n" })
			if code, _ := get("/healthz"); code != http.StatusOK {
				t.Errorf("health is %d", code)
			}
		}
		await(http.StatusOK, "ready")
		service.Change(func(status *mission.Status) { status.Ready, status.Problem = false, "it refuses the key" })
		await(http.StatusServiceUnavailable, "the engine is not ready")
		if _, body := get("/status.json"); !strings.Contains(body, `"ready":false`) {
			t.Errorf("the page does not say so: %s", body)
		}
		service.Change(func(status *mission.Status) { status.Ready = true })
		star.Link.Cut()
		await(http.StatusServiceUnavailable, "the node has not joined its swarm")
		star.Link.Mend()
		await(http.StatusOK, "ready")
	})
}

func TestMissionsAreCountedAndTheirContentIsNot(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		finish := make(chan struct{})
		star := swarm.Add(node.Config{Service: missiontest.NewStar(func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
			say("a secret answer")
			<-finish
			return nil
		})})
		caller, get := swarm.Add(node.Config{}), getter(star)
		_, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("a secret question"), func(proto.DID, string) error {
			defer close(finish)
			_, page := get("/status.json")
			_, metrics := get("/metrics")
			if !strings.Contains(page, `"type":"chat","peer":"`+string(caller.DID())) || !strings.Contains(metrics, `fhsnode_missions_active{side="served"} 1`) {
				t.Errorf("the mission does not show:\n%s\n%s", page, metrics)
			}
			if strings.Contains(page+metrics, "secret") || strings.Contains(metrics, "did:") || strings.Contains(metrics, "12D3") {
				t.Errorf("too much shows:\n%s\n%s", page, metrics)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		nodetest.Eventually(t, "the mission to be counted", func() bool {
			_, metrics := get("/metrics")
			return strings.Contains(metrics, `fhsnode_missions_total{outcome="OK",side="served"} 1`) && strings.Contains(metrics, "go_goroutines")
		})
	})
}

func TestFailuresAreCountedFromZero(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(node.Config{Service: missiontest.NewStar(func(context.Context, *proto.ChatRequestMessage, func(string)) error {
			return proto.Errorf(proto.InternalError, "the engine broke")
		})})
		caller := swarm.Add(node.Config{})
		requests := []gateway.RequestCount{
			{Route: "/v1/chat/completions", Outcome: "ok", Count: 5},
			{Route: "/readyz", Outcome: "http_503", Count: 7},
		}
		metrics := metricsHandler(Config{Node: star.Node, Requests: func() []gateway.RequestCount { return requests }})
		await := func(line string) {
			nodetest.Eventually(t, line, func() bool {
				recorder := httptest.NewRecorder()
				metrics.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/metrics", nil))
				return strings.Contains(recorder.Body.String(), line+"\n")
			})
		}
		await("fhsnode_app_failures_total 0")
		await(`fhsnode_mission_failures_total{side="served"} 0`)

		requests = append(requests,
			gateway.RequestCount{Route: "/v1/chat/completions", Outcome: "invalid_api_key", Count: 1},
			gateway.RequestCount{Route: "/api/chat", Outcome: "upstream_unavailable", Count: 2})
		if _, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("Hello"), func(proto.DID, string) error { return nil }); err == nil {
			t.Fatal("the chat succeeded")
		}
		await("fhsnode_app_failures_total 3")
		await(`fhsnode_mission_failures_total{side="served"} 1`)
	})
}

func TestAProviderThatHasGoneDoesNotComeBackAsSilent(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(node.Config{Service: missiontest.NewStar(missiontest.Echo)})
		ServeSummary(star.Node, "star", "")
		page := Mount(http.NewServeMux(), Config{Node: swarm.Hub.Node, Role: "bootstrap"})
		go func() { _ = page.Run(t.Context()) }() // Simulate waits for it.

		var states []string
		watch := func(seconds int) {
			for range seconds {
				page.watcher.noteViewer(t.Context())
				time.Sleep(time.Second)
				state := "unlisted"
				for _, view := range page.snapshot().Peers {
					state = view.State
				}
				states = slices.Compact(append(states, state))
			}
		}
		watch(15) // Its last answer is then later than its last advert.
		star.Link.Cut()
		watch(11 * 60)
		if want := []string{stateIdle, stateSilent, stateGone, "unlisted"}; !slices.Equal(states, want) {
			t.Errorf("the page showed %q, want %q", states, want)
		}
	})
}

func TestTheFirstLookNamesAGateway(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		ServeSummary(swarm.Add(node.Config{}).Node, "gateway", "laptop")
		mux := http.NewServeMux()
		page := Mount(mux, Config{Node: swarm.Hub.Node, Role: "bootstrap"})
		go func() { _ = page.Run(t.Context()) }() // Simulate waits for it.

		for range 2 {
			time.Sleep(time.Minute)
			recorder := httptest.NewRecorder()
			mux.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/status.json", nil))
			if !strings.Contains(recorder.Body.String(), `"role":"gateway","name":"laptop"`) {
				t.Errorf("got %s", recorder.Body)
			}
		}
	})
}

// pacedStar writes ten tokens a second, after a second of reading.
type pacedStar struct{ *missiontest.Star }

func (pacedStar) Chat(ctx context.Context, _ *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	const tokens = 11
	if err := turn.TakeSlot(ctx); err != nil {
		return nil, err
	}
	time.Sleep(900 * time.Millisecond)
	for range tokens {
		time.Sleep(100 * time.Millisecond)
		turn.Delta("a")
	}
	return &proto.ChatCompletedMessage{Content: strings.Repeat("a", tokens), Report: &proto.ChatReport{CompletionTokens: tokens}}, nil
}

func TestAStarShowsHowFastItWritesForOthers(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		service := pacedStar{missiontest.NewStar(nil)}
		service.Change(func(status *mission.Status) {
			status.Capabilities = []*proto.CapabilityDescriptor{{Id: proto.CapabilityChatOptions}}
		})
		star := swarm.Add(node.Config{Service: service})
		question := missiontest.Question("Hello")
		question.Options = &proto.ChatOptions{Details: true}
		if _, err := swarm.Add(node.Config{}).Caller().Chat(t.Context(), mission.Want{}, question, func(proto.DID, string) error { return nil }); err != nil {
			t.Fatal(err)
		}
		if _, body := getter(star)("/status.json"); !strings.Contains(body, `"tokensPerSecond":10,"speedModel":"`+missiontest.Model) {
			t.Errorf("got %s", body)
		}
	})
}
