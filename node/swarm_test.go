package node_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func echoStar(name string) node.Config {
	return node.Config{Name: name, Service: missiontest.NewStar(missiontest.Echo)}
}

// mustEcho asks the swarm, and returns who answered.
func mustEcho(t *testing.T, caller *nodetest.Member) proto.DID {
	t.Helper()
	const question = "one two three"
	var streamed strings.Builder
	result, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question(question), func(_ proto.DID, text string) error {
		streamed.WriteString(text)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if result.Content != question || streamed.String() != question || result.Model != missiontest.Model {
		t.Fatalf("got %q, streamed as %q, from the model %q", result.Content, streamed.String(), result.Model)
	}
	return result.Provider
}

func TestMissionsOnLoopback(t *testing.T) {
	swarm := nodetest.Loopback(t)
	star := swarm.Add(echoStar("star"))
	satellite := swarm.Add(node.Config{Service: missiontest.NewSatellite(missiontest.Identity)})
	caller := swarm.Add(node.Config{})

	for range 200 {
		if provider := mustEcho(t, caller); provider != star.DID() {
			t.Fatalf("answered by %s", provider)
		}
	}
	result, err := caller.Caller().CallTool(t.Context(), mission.Want{}, missiontest.Tool, proto.Object(proto.NewField("a", proto.Int(1))))
	if err != nil || string(result.Value.JSON()) != `{"a":1}` || result.Provider != satellite.DID() {
		t.Fatalf("got %v, %v", result, err)
	}
	tools, err := caller.Caller().ListTools(t.Context(), satellite.DID())
	if err != nil || len(tools) != 1 || tools[0].Name != missiontest.Tool {
		t.Fatalf("got %v, %v", tools, err)
	}
	nodetest.Eventually(t, "the Star's DHT record", func() bool {
		record, err := caller.LookupBeacon(t.Context(), star.DID())
		return err == nil && record.Beacon.Provider.Name == "star"
	})
	if provider := mustEcho(t, star); provider != star.DID() {
		t.Errorf("a Star's own question went to %s", provider)
	}
}

func TestTenMinuteMissionKeepsItsStream(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		swarm.Add(node.Config{Service: missiontest.NewStar(func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error {
			select {
			case <-time.After(10 * time.Minute):
			case <-ctx.Done():
			}
			return missiontest.Echo(ctx, request, say)
		})})
		start := time.Now()
		mustEcho(t, swarm.Add(node.Config{}))
		if took := time.Since(start); took < 10*time.Minute {
			t.Errorf("the mission took only %s", took)
		}
	})
}
