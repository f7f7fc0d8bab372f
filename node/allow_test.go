package node_test

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func TestAllowClosesANodeToAllOthers(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		friend, stranger := swarm.Add(node.Config{}), swarm.Add(node.Config{})
		strange := swarm.Add(node.Config{Service: missiontest.NewSatellite(missiontest.Identity)})
		config := echoStar("closed")
		config.Allow = []proto.DID{friend.DID()}
		star := swarm.Add(config)
		time.Sleep(time.Minute)

		mustEcho(t, friend)
		if _, err := stranger.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil); proto.CodeOf(err) != proto.PeerUnreachable {
			t.Errorf("a stranger's mission: %v", err)
		}
		_ = stranger.Host().Connect(t.Context(), peer.AddrInfo{ID: star.Host().ID(), Addrs: star.Host().Addrs()})
		if len(star.Host().Network().ConnsToPeer(stranger.Host().ID())) > 0 || star.Lists(strange) || star.State().DroppedGossip["not_allowed"] == 0 {
			t.Errorf("a stranger got in: %+v", star.State())
		}
		// The bootstrap carries gossip, and that is all.
		if _, err := swarm.Hub.Caller().ListTools(t.Context(), star.DID()); proto.CodeOf(err) != proto.Unauthorized {
			t.Errorf("the bootstrap's stream: %v", err)
		}
	})
}

func TestACallerDoesNotJoinTwoSwarmsIntoOne(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		private := swarm.Start(echoStar("alone"))
		caller := swarm.Add(node.Config{Bootstrap: append(swarm.Hub.Addrs(), private.Addrs()...)})
		time.Sleep(time.Minute)
		mustEcho(t, caller)
		_, err := swarm.Hub.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil)
		if proto.CodeOf(err) != proto.BidTimeout || swarm.Hub.Lists(private) || private.State().Connections != 1 {
			t.Errorf("the other swarm reached the Star: %v, %+v", err, private.State())
		}
	})
}
