package node

import (
	"cmp"
	"errors"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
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
	Access               Access
	// Refused wraps ErrRefused if a node that this one joins through has refused it.
	Refused error
	// KeyInUse is set while another machine is known to run with this node's key.
	KeyInUse bool
	// Provider is nil for a node with no Service.
	Provider *mission.ProviderState
	Caller   mission.Activity
	// DroppedGossip counts, by reason, the messages that were not acted on.
	DroppedGossip map[string]uint64
	// ClockSkew is the last peer that was ignored for its clock, if any was in the last two minutes.
	ClockSkew *ClockSkew
}

// Access says who can read a node's prompts, and who can use its Service.
type Access struct {
	// Swarm is the ID of the node's Token, or empty. Members are the other members that the node has met.
	Swarm   string
	Members []proto.DID
	// Public is set if the node is open to all, or on a network that it joined by a Bootstrap.
	Public bool
	// The Service may be used by members, by the DIDs in Serves, and with ServesAnyone by all.
	ServesAnyone bool
	Serves       []proto.DID
	// Prompts may go to the DIDs in Trusts, with TrustsMembers to members, and with TrustsAnyone to all.
	TrustsAnyone, TrustsMembers bool
	Trusts                      []proto.DID
}

func accessOf(n *Node) Access {
	gate := n.gate
	return Access{
		Swarm: n.Token().ID(), Members: gate.Members(), Public: gate.Public(),
		ServesAnyone: gate.ServesAnyone(), Serves: access.WithoutGroups(n.config.Allow),
		TrustsAnyone: gate.TrustsAnyone(), TrustsMembers: gate.TrustsMembers(), Trusts: gate.Trusted(),
	}
}

// ClockSkew is how far a peer's clock seemed to be ahead of this machine's.
type ClockSkew struct {
	Peer  proto.DID
	Ahead time.Duration
}

// State returns the node's state.
func (n *Node) State() State {
	state := State{
		DID: n.DID(), Name: cmp.Or(n.config.Name, n.hostName), Addrs: n.Addrs(), Bootstraps: n.Bootstraps(),
		Connections: len(n.host.Network().Peers()), Members: len(n.gossipPeers()), Access: accessOf(n), KeyInUse: n.duplicates.KeyInUse(),
		Caller: n.caller.Activity(), DroppedGossip: n.dropped.Counts(),
	}
	if err := (joiner{n}).dialFailures(); errors.Is(err, ErrRefused) {
		state.Refused = err
	}
	const skewLasts = 2 * time.Minute // Four adverts.
	if last := n.lastSkew.Load(); last != nil && time.Since(last.seen) < skewLasts {
		state.ClockSkew = &last.ClockSkew
	}
	if n.provider != nil {
		state.Provider = new(n.provider.State())
	}
	return state
}

// datedSkew is forgotten once that clock has been put right, or its machine has gone.
type datedSkew struct {
	ClockSkew
	seen time.Time
}
