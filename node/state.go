package node

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// State is a Node at one moment, for status pages and metrics. It holds nothing of any mission's content.
type State struct {
	DID        proto.DID
	Name       string
	Addrs      []string
	Bootstraps []BootstrapState
	// Connections counts connected peers, and Members those of them that take part in gossip.
	Connections, Members int
	// Provider is nil for a node with no Service.
	Provider *mission.ProviderState
	Caller   mission.Activity
	// DroppedGossip counts, by reason, the messages that were not acted on.
	DroppedGossip map[string]uint64
	// ClockSkew is the last peer that was ignored for its clock, if any was in the last two minutes.
	ClockSkew *ClockSkew
}

// ClockSkew is how far a peer's clock seemed to be ahead of this machine's.
type ClockSkew struct {
	Peer  proto.DID
	Ahead time.Duration
}

// recentSkew forgets a wrong clock once it has been put right, or its machine has gone.
type recentSkew struct{ last atomic.Pointer[datedSkew] }

type datedSkew struct {
	skew *ClockSkew
	seen time.Time
}

func (r *recentSkew) Store(skew *ClockSkew) { r.last.Store(&datedSkew{skew, time.Now()}) }

func (r *recentSkew) recent() *ClockSkew {
	const lasts = 2 * time.Minute // Four adverts.
	if last := r.last.Load(); last != nil && time.Since(last.seen) < lasts {
		return last.skew
	}
	return nil
}

// State returns the node's state.
func (n *Node) State() State {
	state := State{
		DID: n.DID(), Name: n.config.Name, Addrs: n.Addrs(), Bootstraps: n.Bootstraps(),
		Connections: len(n.host.Network().Peers()), Members: len(n.members()),
		Caller: n.caller.Activity(), DroppedGossip: n.dropped.snapshot(), ClockSkew: n.lastSkew.recent(),
	}
	if n.provider != nil {
		state.Provider = new(n.provider.State())
	}
	return state
}

type counters struct {
	mu     sync.Mutex
	counts map[string]uint64
}

func (c *counters) add(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = make(map[string]uint64)
	}
	c.counts[reason]++
}

func (c *counters) snapshot() map[string]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.counts)
}
