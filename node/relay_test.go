package node_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func openRelay() node.Config {
	return node.Config{Name: "relay", Hub: true, Home: node.HomeNetwork{Relay: node.RelayOpen}}
}

func isCircuit(addr string) bool { return strings.Contains(addr, "/p2p-circuit") }

func hasCircuit(member *nodetest.Member) bool { return slices.ContainsFunc(member.Addrs(), isCircuit) }

// hide starts a provider that announces an address where nothing is.
func hide(swarm *nodetest.Swarm, hub *nodetest.Member, config node.Config) *nodetest.Member {
	config.Bootstrap, config.Announce = hub.Addrs()[:1], []string{"/ip4/10.9.9.9/udp/4001/quic-v1"}
	provider := swarm.Start(config)
	time.Sleep(3 * time.Second)
	return provider
}

// relayedCaller has no way to a hidden provider but the relay.
func relayedCaller(swarm *nodetest.Swarm, hub *nodetest.Member) *nodetest.Member {
	caller := swarm.Start(node.Config{Name: "caller", Bootstrap: hub.Addrs()[:1]})
	time.Sleep(time.Millisecond)
	caller.Host().RemoveStreamHandler(holepunch.Protocol)
	time.Sleep(3 * time.Second)
	return caller
}

// routes counts a member's connections to a peer.
func routes(from, to *nodetest.Member) (direct, relayed int) {
	for _, conn := range from.Host().Network().ConnsToPeer(to.Host().ID()) {
		if isCircuit(conn.RemoteMultiaddr().String()) {
			relayed++
		} else {
			direct++
		}
	}
	return direct, relayed
}

func mustChat(t *testing.T, caller *nodetest.Member, want string) {
	t.Helper()
	result, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), nil)
	if err != nil {
		t.Fatal(err)
	}
	if result.Content != want {
		t.Fatalf("got %d bytes, want %d", len(result.Content), len(want))
	}
}

func TestGossipAndLongMissionsWorkWithOnlyARelay(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		const minutes, topic = 10, "fhsnode/test"
		piece := strings.Repeat("x", 100<<10)
		hub := swarm.Start(openRelay())
		star := hide(swarm, hub, node.Config{Service: missiontest.NewStar(func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
			for range minutes {
				time.Sleep(time.Minute)
				say(piece)
			}
			return nil
		})})
		caller := relayedCaller(swarm, hub)
		// The relay does not take this topic, so it can pass only inside the circuit.
		heard, err := caller.PubSub().Subscribe(topic) //nolint:staticcheck // One message needs no handle.
		if err != nil {
			t.Fatal(err)
		}
		mustChat(t, caller, strings.Repeat(piece, minutes))
		if err := star.PubSub().Publish(topic, []byte("news")); err != nil { //nolint:staticcheck // As above.
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if message, err := heard.Next(ctx); err != nil || string(message.Data) != "news" {
			t.Errorf("gossip gave %v, %v", message, err)
		}
		if direct, relayed := routes(caller, star); direct != 0 || relayed != 1 {
			t.Errorf("%d direct and %d relayed connections", direct, relayed)
		}
	})
}

func TestARelayKeepsToItsRate(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		config := openRelay()
		config.Home.RelayMbit = 1
		hub, megabyte := swarm.Start(config), strings.Repeat("x", 1e6)
		hide(swarm, hub, node.Config{Service: missiontest.NewStar(func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
			say(megabyte)
			return nil
		})})
		caller, start := relayedCaller(swarm, hub), time.Now()
		mustChat(t, caller, megabyte)
		if took := time.Since(start); took < 7*time.Second || took > 20*time.Second {
			t.Errorf("eight megabits took %s", took)
		}
	})
}

func TestAReservationOutlastsItsHourAndARestartOfTheRelay(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		config := openRelay()
		config.Identity = proto.NewIdentity()
		hub := swarm.Start(config)
		star := hide(swarm, hub, echoStar("star"))
		hub.Stop()
		nodetest.Within(t, 5*time.Second, "the circuit to be withdrawn", func() bool { return !hasCircuit(star) })
		hub = swarm.Start(config)
		nodetest.Within(t, 15*time.Second, "a new reservation", func() bool { return hasCircuit(star) })
		time.Sleep(70 * time.Minute)
		mustEcho(t, relayedCaller(swarm, hub))
	})
}

// Which side first notices that the relay has gone is a race, so there are several callers.
func TestGossipMovesToAPunchedHoleWhenTheRelayGoes(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		hub := swarm.Start(openRelay())
		star := hide(swarm, hub, echoStar("star"))
		var callers []*nodetest.Member
		for range 6 {
			callers = append(callers, swarm.Add(node.Config{Bootstrap: hub.Addrs()[:1]}))
		}
		time.Sleep(20 * time.Second)
		for i, caller := range callers {
			if direct, relayed := routes(caller, star); direct == 0 || relayed == 0 {
				t.Fatalf("%d direct and %d relayed connections", direct, relayed)
			}
			if i%2 == 0 {
				for _, conn := range caller.Host().Network().ConnsToPeer(hub.Host().ID()) {
					_ = conn.Close()
				}
			}
		}
		hub.Stop()
		time.Sleep(2 * time.Minute)
		for _, caller := range callers {
			mustEcho(t, caller)
		}
	})
}

func TestRelayingIsSharedOnlyByChoice(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		friend := echoStar("friend")
		friend.Identity = proto.NewIdentity()
		allow := []proto.DID{friend.Identity.DID()}
		limited := swarm.Start(node.Config{Hub: true})
		stock, err := relay.New(limited.Host())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = stock.Close() }()
		for name, test := range map[string]struct {
			hub  *nodetest.Member
			want bool
		}{
			"a bootstrap":                  {swarm.Hub, false},
			"a bootstrap with a list":      {swarm.Start(node.Config{Hub: true, Allow: allow}), true},
			"the same, told not to":        {swarm.Start(node.Config{Hub: true, Allow: allow, Home: node.HomeNetwork{Relay: node.RelayOff}}), false},
			"an open one":                  {swarm.Start(openRelay()), true},
			"one that would cut a mission": {limited, false},
		} {
			star := hide(swarm, test.hub, friend)
			if hasCircuit(star) != test.want {
				t.Errorf("through %s, the addresses are %q", name, star.Addrs())
			}
			star.Stop()
		}
	})
}

// A node's own bootstrap is the one peer that may connect without being allowed.
func TestAllowGuardsTheRelay(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		friend, config := echoStar("friend"), openRelay()
		friend.Identity = proto.NewIdentity()
		config.Allow = []proto.DID{friend.Identity.DID()}
		hub := swarm.Add(config)
		star, stranger := hide(swarm, hub, friend), swarm.Hub.Host()
		if _, err := client.Reserve(t.Context(), stranger, peer.AddrInfo{ID: hub.Host().ID()}); err == nil || !strings.Contains(err.Error(), "PERMISSION_DENIED") {
			t.Errorf("a stranger's reservation: %v", err)
		}
		star.Host().Peerstore().ClearAddrs(stranger.ID())
		_ = stranger.Network().ClosePeer(star.Host().ID())
		stranger.Peerstore().ClearAddrs(star.Host().ID())
		through := multiaddr.StringCast("/p2p/" + hub.Host().ID().String() + "/p2p-circuit")
		if err := stranger.Connect(t.Context(), peer.AddrInfo{ID: star.Host().ID(), Addrs: []multiaddr.Multiaddr{through}}); err == nil || !strings.Contains(err.Error(), "PERMISSION_DENIED") {
			t.Errorf("a stranger's circuit: %v", err)
		}
	})
}

func TestARelayDoesNotOpenUpANodeOnLoopback(t *testing.T) {
	swarm := nodetest.Loopback(t)
	swarm.Hub = swarm.Start(openRelay())
	star := swarm.Add(echoStar("star"))
	mustEcho(t, swarm.Add(node.Config{}))
	if hasCircuit(star) {
		t.Errorf("the addresses are %q", star.Addrs())
	}
}

// Another implementation's provider may take a place at a relay with libp2p's own limits.
func TestADirectConnectionDoesNotEndOneThroughALimitedRelay(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		stock, err := relay.New(swarm.Hub.Host())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = stock.Close() }()
		hub := peer.AddrInfo{ID: swarm.Hub.Host().ID()}
		far, caller := swarm.Add(node.Config{Hub: true, Announce: []string{"/ip4/10.9.9.9/udp/4001/quic-v1"}}), swarm.Add(node.Config{})
		if _, err := client.Reserve(t.Context(), far.Host(), hub); err != nil {
			t.Fatal(err)
		}
		caller.Host().RemoveStreamHandler(holepunch.Protocol)
		through := multiaddr.StringCast("/p2p/" + hub.ID.String() + "/p2p-circuit")
		if err := caller.Host().Connect(t.Context(), peer.AddrInfo{ID: far.Host().ID(), Addrs: []multiaddr.Multiaddr{through}}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if err := caller.Host().Connect(network.WithForceDirectDial(t.Context(), "test"), peer.AddrInfo{ID: far.Host().ID(), Addrs: far.Host().Network().ListenAddresses()}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Second)
		if direct, relayed := routes(caller, far); direct == 0 || relayed != 1 {
			t.Errorf("%d direct and %d relayed connections", direct, relayed)
		}
	})
}
