package star

import (
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// The wait for the first token is three leases long, so only Pulse keeps the stream.
func TestASlowBoxKeepsItsMission(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		r := newRig(t, Config{EngineURL: "http://127.0.0.1"})
		r.client = enginetest.New(enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
			for range 4 {
				time.Sleep(90 * time.Second)
				reply.Text("slow ")
			}
			reply.Finish("stop")
		}}).Client(t)
		swarm.Add(node.Config{Service: r.Star})
		result, err := swarm.Add(node.Config{}).Caller().Chat(t.Context(), mission.Want{}, question("Hi", nil), nil)
		if err != nil || result.Content != strings.Repeat("slow ", 4) {
			t.Errorf("%v, %v", result, err)
		}
	})
}

func TestANodeWithoutASwarmStillLearnsItsOwnEnginesCause(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		r := newRig(t, Config{EngineURL: "http://127.0.0.1"})
		r.client = enginetest.New(enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
			reply.Fail(400, `{"error":"not enough memory"}`)
		}}).Client(t)
		own, stranger := swarm.Add(node.Config{Service: r.Star}), swarm.Add(node.Config{})
		for caller, told := range map[*mission.Caller]bool{own.Caller(): true, stranger.Caller(): false} {
			_, err := caller.Chat(t.Context(), mission.Want{}, question("Hi", nil), nil)
			if proto.CodeOf(err) != proto.InvalidArguments || strings.Contains(err.Error(), "not enough memory") != told {
				t.Errorf("told %t: %v", told, err)
			}
		}
	})
}
