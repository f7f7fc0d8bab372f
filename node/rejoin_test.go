package node_test

import (
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

const backWithin = 30 * time.Second

func TestANodeRejoinsAfterTenMinutesWithoutALink(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star, caller := swarm.Add(echoStar("star")), swarm.Add(node.Config{})
		everyone := []*nodetest.Member{swarm.Hub, star, caller}
		for _, member := range everyone {
			member.Link.Cut()
		}
		time.Sleep(10 * time.Minute)
		if caller.Lists(star) || star.State().Connections != 0 {
			t.Fatal("the cut went unnoticed")
		}
		for _, member := range everyone {
			member.Link.Mend()
		}
		nodetest.Within(t, backWithin, "the Star's return", func() bool { return caller.Lists(star) })
		mustEcho(t, caller)
	})
}

func TestTheBootstrapMayStartLateAndRestart(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		config := echoStar("star")
		config.Bootstrap = swarm.Hub.Addrs()
		hub := swarm.Hub
		hub.Stop()
		star := swarm.Start(config)
		for range 2 {
			time.Sleep(5 * time.Minute)
			hub = swarm.Start(hub.Config)
			nodetest.Within(t, backWithin, "the Star's advert", func() bool { return hub.Lists(star) })

			// The record must be at the new hub itself, which remembers nothing.
			time.Sleep(5 * time.Second)
			star.Link.Cut()
			if _, err := hub.LookupBeacon(t.Context(), star.DID()); err != nil {
				t.Errorf("the DHT record: %v", err)
			}
			star.Link.Mend()
			hub.Link.Cut()
			hub.Stop()
		}
	})
}

func TestRememberedPeersStandInForABootstrapThatIsGone(t *testing.T) {
	dir := t.TempDir()
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(echoStar("star"))
		caller := swarm.Add(node.Config{DataDir: dir})
		time.Sleep(10 * time.Second)
		swarm.Hub.Stop()
		time.Sleep(10 * time.Minute)
		mustEcho(t, caller)

		caller.Stop()
		caller = swarm.Add(caller.Config)
		mustEcho(t, caller)

		// In another swarm they must be forgotten, or the node would join the two.
		caller.Stop()
		elsewhere := caller.Config
		elsewhere.Bootstrap = swarm.Start(node.Config{Hub: true}).Addrs()
		caller = swarm.Add(elsewhere)
		time.Sleep(time.Minute)
		if caller.Lists(star) {
			t.Error("it dialled a peer of its former swarm")
		}
	})
}

func TestAPeerThatRestartsAtOnceIsNotLeftDeaf(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(echoStar("star"))
		for range 3 {
			time.Sleep(3 * time.Second)
			star.Link.Cut() // So that the hub keeps its dead connection.
			star.Stop()
			config := star.Config
			config.Service = missiontest.NewStar(missiontest.Echo)
			star = swarm.Start(config)
			nodetest.Within(t, 10*time.Second, "a mission", func() bool {
				_, err := swarm.Hub.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil)
				return err == nil
			})
		}
	})
}

func TestAProviderWithADeadEngineLeavesAndReturns(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		service := missiontest.NewStar(missiontest.Echo)
		star, caller := swarm.Add(node.Config{Service: service}), swarm.Add(node.Config{})
		caller.AwaitPeers(t, star)
		service.Change(func(status *mission.Status) { status.Ready = false })
		nodetest.Within(t, time.Second, "the withdrawal", func() bool { return !caller.Lists(star) })
		if _, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil); proto.CodeOf(err) != proto.BidTimeout {
			t.Errorf("with the engine down: %v", err)
		}
		service.Change(func(status *mission.Status) { status.Ready = true })
		nodetest.Within(t, time.Second, "the advert", func() bool { return caller.Lists(star) })
		mustEcho(t, caller)
	})
}
