// Package nodetest runs swarms of real nodes inside a test, on loopback or on a simulated network.
package nodetest

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// patience is generous, since a test must pass on a machine that is busy with others.
const patience = 60 * time.Second

// Swarm is a hub and the nodes that a test adds to it. All stop when the test ends.
type Swarm struct {
	// Hub is the bootstrap.
	Hub *Member
	// DefaultTrust leaves an empty Config.Providers as it is. Otherwise, a node with no Token trusts every other.
	DefaultTrust bool

	tb testing.TB
	// world is nil on loopback.
	world *world
	// place gives a node its spot on the network.
	place func(*node.Config) *Link
}

// Member is a running node.
type Member struct {
	*node.Node
	// Config is what the node was started with; Start takes it again for a restart.
	Config node.Config
	// Link is nil on loopback.
	Link *Link
	// Stop shuts the node down cleanly and waits for it.
	Stop func()
}

// Loopback starts a swarm on 127.0.0.1, over TCP and WebSocket.
func Loopback(tb testing.TB) *Swarm {
	tb.Helper()
	s := &Swarm{tb: tb, place: func(config *node.Config) *Link {
		if len(config.Listen) == 0 && (config.Service != nil || config.Hub) {
			config.Listen = []string{"/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/tcp/0/ws"}
		}
		return nil
	}}
	s.Hub = s.Start(node.Config{Hub: true})
	return s
}

// Start runs a node as the config says, and waits for nothing. Set FHSNODE_TEST_LOG to see its log.
func (s *Swarm) Start(config node.Config) *Member {
	s.tb.Helper()
	if config.Log == nil && os.Getenv("FHSNODE_TEST_LOG") != "" {
		config.Log = slog.New(slog.NewTextHandler(s.tb.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("node", config.Name)
	}
	if len(config.Providers) == 0 && config.Token == nil && !s.DefaultTrust {
		config.Providers = []proto.DID{node.Anyone}
	}
	link := s.place(&config)
	n, err := node.New(config)
	if err != nil {
		s.tb.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := n.Run(ctx); err != nil {
			s.tb.Errorf("node %q: %v", config.Name, err)
		}
	}()
	member := &Member{Node: n, Config: config, Link: link, Stop: func() {
		cancel()
		<-stopped
	}}
	s.tb.Cleanup(func() {
		n.Abort()
		member.Stop()
	})
	return member
}

// Add runs a node that joins by the hub, and waits until it has. It waits for a provider's advert too.
func (s *Swarm) Add(config node.Config) *Member {
	s.tb.Helper()
	if config.Bootstrap == nil {
		config.Bootstrap = s.Hub.Addrs()[:1]
	}
	member := s.Start(config)
	ctx, cancel := context.WithTimeout(s.tb.Context(), patience)
	defer cancel()
	if err := member.WaitJoined(ctx); err != nil {
		s.tb.Fatal(err)
	}
	if config.Service != nil {
		s.Hub.AwaitPeers(s.tb, member)
	}
	return member
}

// AwaitPeers waits until the providers are in the member's roster.
func (m *Member) AwaitPeers(tb testing.TB, providers ...*Member) {
	tb.Helper()
	for _, provider := range providers {
		Eventually(tb, "the advert of "+provider.DID().Short(), func() bool { return m.Lists(provider) })
	}
}

// Lists reports whether the provider is in the member's roster, and ready.
func (m *Member) Lists(provider *Member) bool {
	found, listed := m.Roster().Peer(provider.DID())
	return listed && found.State == beacon.Ready
}

// Eventually waits until condition holds.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	Within(tb, patience, what, condition)
}

// Within fails the test unless condition holds within limit. A tight limit suits only simulated time.
func Within(tb testing.TB, limit time.Duration, what string, condition func() bool) {
	tb.Helper()
	start := time.Now()
	for !condition() {
		waited := time.Since(start)
		if waited > limit {
			tb.Fatalf("waited %s for %s", limit, what)
		}
		time.Sleep(time.Millisecond + waited/20)
	}
}
