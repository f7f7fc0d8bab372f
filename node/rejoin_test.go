package node_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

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
		if _, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil); proto.CodeOf(err) != proto.UpstreamUnavailable {
			t.Errorf("with the engine down: %v", err)
		}
		service.Change(func(status *mission.Status) { status.Ready = true })
		nodetest.Within(t, time.Second, "the advert", func() bool { return caller.Lists(star) })
		mustEcho(t, caller)
	})
}

func withoutPeerID(member *nodetest.Member) string {
	bare, _, _ := strings.Cut(member.Addrs()[0], "/p2p/")
	return bare
}

func TestEachBootstrapWithNoPeerIDIsToldApart(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		second, late := swarm.Start(node.Config{Hub: true}), swarm.Start(node.Config{Hub: true})
		caller := node.Config{Bootstrap: []string{withoutPeerID(swarm.Hub), withoutPeerID(second), withoutPeerID(late)}}
		late.Stop()
		member := swarm.Start(caller)
		time.Sleep(backWithin)
		if states := member.Bootstraps(); !states[0].Connected || !states[1].Connected || states[2].Connected || member.State().Connections != 2 {
			t.Errorf("%d connections, and the states %+v", member.State().Connections, states)
		}
		late = swarm.Start(late.Config)
		nodetest.Within(t, backWithin, "the late bootstrap", func() bool { return late.State().Connections == 1 })
	})
}

// A fleet shares one list of bootstrap addresses.
func TestANodeTakesItsOwnAddressForNoFault(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		config := swarm.Hub.Config
		config.Bootstrap = []string{swarm.Hub.Addrs()[0], withoutPeerID(swarm.Hub)}
		swarm.Hub.Stop()
		hub := swarm.Start(config)
		time.Sleep(backWithin)
		for _, state := range hub.Bootstraps() {
			if state.Err != nil {
				t.Error(state.Err)
			}
		}
	})
}

func TestAPeerWhoseAddressesKeepChangingDoesNotWearTheDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "made", "yet")
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(echoStar("star"))
		caller := swarm.Add(node.Config{DataDir: dir})
		time.Sleep(10 * time.Second)
		star.Stop()
		var last []byte
		writes, addr := 0, ""
		for i := range 40 {
			config := star.Config
			addr = fmt.Sprintf("/ip4/10.9.9.%d/udp/4001/quic-v1", i)
			config.Service, config.Announce = missiontest.NewStar(missiontest.Echo), []string{config.Listen[0], addr}
			star = swarm.Start(config)
			time.Sleep(2 * time.Second)
			_ = caller.Host().Connect(t.Context(), peer.AddrInfo{ID: star.Host().ID()})
			time.Sleep(6 * time.Second)
			star.Stop()
			if text, _ := os.ReadFile(filepath.Join(dir, "peers.json")); !bytes.Equal(text, last) {
				last = text
				writes++
			}
		}
		caller.Stop()
		if text, err := os.ReadFile(filepath.Join(dir, "peers.json")); writes > 15 || !strings.Contains(string(text), addr) {
			t.Errorf("%d writes left %s, %v", writes, text, err)
		}
	})
}

func TestRememberedPeersOfALaterVersionAreLeftAlone(t *testing.T) {
	const later = `{"version": 2}`
	path := filepath.Join(t.TempDir(), "peers.json")
	if err := os.WriteFile(path, []byte(later), 0o600); err != nil {
		t.Fatal(err)
	}
	nodetest.Simulate(t, func(_ *testing.T, swarm *nodetest.Swarm) {
		swarm.Add(echoStar("star"))
		swarm.Add(node.Config{DataDir: filepath.Dir(path)})
		time.Sleep(10 * time.Second)
	})
	if text, _ := os.ReadFile(path); string(text) != later {
		t.Errorf("the file holds %s", text)
	}
}

func TestTwoMachinesWithOneKeyAreToldSo(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var log record
		config := echoStar("star")
		config.Log = log.log()
		first := swarm.Add(config)
		time.Sleep(time.Minute)
		first.Link.Cut()
		first.Stop()
		first = swarm.Add(first.Config)
		time.Sleep(time.Minute)
		if first.State().KeyInUse || log.count("one key") > 0 {
			t.Fatal("a restart is taken for a second machine")
		}

		config = first.Config
		config.Service = echoStar("").Service
		second := swarm.StartElsewhere(config)
		for _, wait := range []time.Duration{5 * time.Second, 5 * time.Minute} {
			time.Sleep(wait)
			if !first.State().KeyInUse || !second.State().KeyInUse || log.count("delete the identity file") != 2 {
				t.Fatalf("after %s: %v and %v, and %d warnings", wait, first.State().KeyInUse, second.State().KeyInUse, log.count("one key"))
			}
		}
		second.Stop()
		nodetest.Within(t, 5*time.Minute, "the finding to pass", func() bool { return !first.State().KeyInUse })
	})
}
