package node_test

import (
	"slices"
	"testing"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
)

func TestTagsCanBeWithdrawnWhileTheNodeRuns(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		config := echoStar("")
		config.Tags = []string{"cache:public"}
		star, caller := swarm.Add(config), swarm.Add(node.Config{})
		isTagged := func() bool {
			peer, _ := caller.Roster().Peer(star.DID())
			return slices.Contains(peer.Beacon.GetProvider().GetTags(), "cache:public")
		}
		nodetest.Eventually(t, "the tag", isTagged)
		star.SetTags()
		nodetest.Eventually(t, "the tag's withdrawal", func() bool { return !isTagged() })
	})
}
