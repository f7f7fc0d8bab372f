package node

import (
	"context"
	"errors"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/proto"
)

// Members and Anyone stand for groups in Config.Allow and Config.Providers.
const (
	// Members are the nodes that hold this node's Token.
	Members = access.Members
	// Anyone is every node that can be reached, strangers included.
	Anyone = access.Anyone
)

// ErrRefused is wrapped by the error for a node that deals only with the members of its own swarm.
var ErrRefused = access.ErrRefused

// privateSwarm is what a node runs for one Token. SetToken replaces it whole.
type privateSwarm struct {
	// token, gossip and known are nil while the node has no private swarm.
	token  *Token
	gossip *gossip
	known  *connect.KnownPeers

	life context.Context
	end  context.CancelFunc
}

// MemberNetwork is the network among the members of a private swarm, for protocols beside FHS.
type MemberNetwork struct {
	Token *Token
	// Host opens and accepts streams with members only.
	Host host.Host
	// PubSub reaches members only. The names of its topics must start with "fhsnode/".
	PubSub *pubsub.PubSub
	// Done is closed when the secret changes or the node closes, which ends this network.
	Done <-chan struct{}
}

// MemberNetwork returns nil while the node has no Token.
func (n *Node) MemberNetwork() *MemberNetwork {
	s := n.private.Load()
	if s.token == nil {
		return nil
	}
	return &MemberNetwork{s.token, n.gate.MembersView(n.host), s.gossip.pubsub, s.life.Done()}
}

// Token returns the token of the node's private swarm, or nil.
func (n *Node) Token() *Token { return n.private.Load().token }

// IsMember reports whether the DID is known to be a member of the node's private swarm.
func (n *Node) IsMember(did proto.DID) bool { return n.gate.IsMember(did) }

// Serves reports whether the DID may use the node's Service. Caller().Trusts says who may see its prompts.
func (n *Node) Serves(did proto.DID) bool { return n.gate.Serves(did) }

// SetToken moves a node to another private swarm, or with nil out of its own. When it returns, the old secret
// opens nothing: every connection has been closed, with the missions on it, and is made again under the
// new rules. Given a token with the same secret, the node only tries that token's addresses.
func (n *Node) SetToken(token *Token) error {
	if err := token.validate(); err != nil {
		return err
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.tasks.Life.Err() != nil {
		return errors.New("the node has been closed")
	}
	old := n.private.Load()
	if token.sameSecret(old.token) {
		n.private.Store(&privateSwarm{token, old.gossip, old.known, old.life, old.end})
		return nil
	}
	// A node is never open to all while it listens as widely as only a member does.
	if token == nil {
		if err := n.listenFor(nil); err != nil {
			return err
		}
		hangUp(n.host)
	}
	err := n.enter(token)
	old.end()
	hangUp(n.host)
	for _, id := range n.dht.RoutingTable().ListPeers() {
		n.dht.RoutingTable().RemovePeer(id) // It may now be a member, whom the DHT must not name.
	}
	if err != nil {
		return err
	}
	defer n.beaconChanged()
	return n.listenFor(token)
}

func hangUp(h host.Host) {
	for _, conn := range h.Network().Conns() {
		_ = conn.Close()
	}
}

// enter sets up the private swarm of a token, which may be nil.
func (n *Node) enter(token *Token) (err error) {
	s := &privateSwarm{token: token}
	s.life, s.end = context.WithCancel(n.tasks.Life)
	if token == nil {
		n.gate.SetKey(nil)
	} else {
		n.gate.SetKey(token.key("proof"))
		n.everPrivate.Store(true)
		s.known = connect.LoadKnownPeers(n.config.Log, n.config.DataDir, "members.json", []string{token.ID()})
		s.gossip, err = newGossip(s.life, n, true)
	}
	n.private.Store(s)
	if err != nil || !n.config.relays(token) {
		return errors.Join(err, n.nat.StopRelay())
	}
	return n.nat.StartRelay(n.config.Home.Relay == RelayOpen, n.config.Home.RelayMbit)
}

// followToken takes part in each private swarm in turn, until ctx ends.
func (n *Node) followToken(ctx context.Context) {
	for ctx.Err() == nil {
		s := n.private.Load()
		current, cancel := context.WithCancel(ctx)
		context.AfterFunc(s.life, cancel)
		if n.searchesLAN(s.token) {
			n.tasks.Go(func() { n.dialer.DiscoverLAN(current, "_fhs-"+s.token.Derive("LAN name")[:10]+"._udp") })
		}
		if s.gossip != nil {
			_ = s.gossip.watchPeers(current) // It fails only when the swarm has been left.
		}
		<-current.Done()
	}
}

// searchesLAN is false for a swarm that keeps to one machine, or to a simulated network.
func (n *Node) searchesLAN(token *Token) bool {
	return token != nil && n.config.Transports == nil && !address.AllLoopback(n.addrs.listen) && !address.AllLoopback(token.addrs)
}
