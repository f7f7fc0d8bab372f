package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/node/internal/access"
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
	// token and gossip are nil while the node has no private swarm.
	token  *Token
	gossip *gossip
	// seeds are the token's addresses.
	seeds []*bootstrap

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
	return &MemberNetwork{s.token, n.gate.MembersView(s.life, n.host), s.gossip.pubsub, s.life.Done()}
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
	if n.life.Err() != nil {
		return errors.New("the node has been closed")
	}
	old := n.private.Load()
	if token.sameSecret(old.token) {
		if token != nil {
			n.addSeeds(old, token)
		}
		return nil
	}
	// A node is never open to all while it listens as widely as only a member does.
	if token == nil {
		if err := n.listenFor(nil); err != nil {
			return err
		}
		n.hangUp()
	}
	err := n.enter(token)
	old.end()
	n.hangUp()
	for _, id := range n.dht.RoutingTable().ListPeers() {
		n.dht.RoutingTable().RemovePeer(id) // It may now be a member, whom the DHT must not name.
	}
	if err != nil {
		return err
	}
	defer n.beaconChanged()
	return n.listenFor(token)
}

func (n *Node) hangUp() {
	for _, conn := range n.host.Network().Conns() {
		_ = conn.Close()
	}
}

// enter sets up the private swarm of a token, which may be nil.
func (n *Node) enter(token *Token) (err error) {
	s := &privateSwarm{token: token}
	s.life, s.end = context.WithCancel(n.life)
	if token == nil {
		n.private.Store(s)
		n.gate.SetKey(nil)
		return n.setRelay()
	}
	n.gate.SetKey(token.key("proof"))
	n.everPrivate.Store(true)
	if s.gossip, err = n.newGossip(s.life, true); err != nil {
		return err
	}
	for _, addr := range token.addrs {
		s.seeds = append(s.seeds, newBootstrap(addr, fromToken))
	}
	n.private.Store(s)
	return n.setRelay()
}

// addSeeds tries the addresses of a later token for the same swarm.
func (n *Node) addSeeds(s *privateSwarm, token *Token) {
	next := *s
	next.token = token
	for _, addr := range token.addrs {
		if !slices.ContainsFunc(next.seeds, func(b *bootstrap) bool { return b.addr.Equal(addr) }) {
			seed := newBootstrap(addr, fromToken)
			next.seeds = append(slices.Clip(next.seeds), seed)
			n.tasks.start(func() { n.keepBootstrap(s.life, seed, func() {}) })
		}
	}
	n.private.Store(&next)
}

// followToken takes part in each private swarm in turn. It calls tried once the first has been looked for.
func (n *Node) followToken(ctx context.Context, tried func()) {
	defer tried()
	for ctx.Err() == nil {
		s := n.private.Load()
		current, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(s.life, cancel)
		if s.token != nil {
			n.runPrivate(current, s, tried)
		}
		tried()
		<-current.Done()
		stop()
		cancel()
	}
}

func (n *Node) runPrivate(ctx context.Context, s *privateSwarm, tried func()) {
	var tasks, firstDials sync.WaitGroup
	firstDials.Add(len(s.seeds) + 1)
	for _, seed := range s.seeds {
		tasks.Go(func() { n.keepBootstrap(ctx, seed, sync.OnceFunc(firstDials.Done)) })
	}
	tasks.Go(func() { n.keepMembers(ctx, s, firstDials.Done) })
	tasks.Go(func() { _ = s.gossip.watchPeers(ctx) }) // It fails only when the swarm has been left.
	if n.searchesLAN(s.token) {
		tasks.Go(func() { n.discoverLAN(ctx, "_fhs-"+s.token.Derive("LAN name")[:10]+"._udp") })
	}
	firstDials.Wait()
	tried()
	tasks.Wait()
}

// searchesLAN is false for a swarm that keeps to one machine, or to a simulated network.
func (n *Node) searchesLAN(token *Token) bool {
	onLoopback := func(addrs []multiaddr.Multiaddr) bool {
		return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(addr multiaddr.Multiaddr) bool { return !manet.IsIPLoopback(addr) })
	}
	return token != nil && n.config.Transports == nil && !onLoopback(n.addrs.listen) && !onLoopback(token.addrs)
}

// keepMembers remembers where members are, and looks for those that it has lost.
func (n *Node) keepMembers(ctx context.Context, s *privateSwarm, tried func()) {
	memory := loadPeerMemory(n.config, membersFile, []string{s.token.ID()})
	defer func() {
		memory.remember(n.connectedMembers())
		memory.save()
	}()
	n.dialRemembered(ctx, memory, func(peer.ID) bool { return true })
	tried()
	for pause := time.Second; sleep(ctx, jitter(pause)); pause = upkeepInterval {
		memory.remember(n.connectedMembers())
		n.dialLostPeers(memory, s.gossip, func(peer.ID) bool { return true })
		n.dialMembersRelays()
	}
}

// connectedMembers includes those that offer nothing, such as a Hub, and so are in no roster.
func (n *Node) connectedMembers() (found []peer.AddrInfo) {
	const maxAddrs = 16
	for _, id := range n.host.Network().Peers() {
		addrs := n.host.Peerstore().Addrs(id)
		if len(addrs) > 0 && n.gate.IsMember(access.DIDOf(id)) {
			slices.SortFunc(addrs, multiaddr.Multiaddr.Compare)
			found = append(found, peer.AddrInfo{ID: id, Addrs: reach{}.order(addrs)[:min(len(addrs), maxAddrs)]})
		}
	}
	return found
}

// dialMembersRelays finds the member that can be reached from outside, if the token did not name it.
func (n *Node) dialMembersRelays() {
	for _, listed := range n.roster.Peers() {
		for _, addr := range listed.Addrs.Addrs {
			if relay, relayed := access.RelayOf(addr); relayed && n.gate.IsMember(access.DIDOf(relay.ID)) {
				n.dialLater(relay)
			}
		}
	}
}

// useMemberAsRelay takes a place at a member that those behind other routers can reach.
func (n *Node) useMemberAsRelay(conn network.Conn) {
	const maxRelays = 4
	addr := conn.RemoteMultiaddr()
	if isRelayed(addr) || n.gate.IsBootstrap(conn.RemotePeer()) || !n.config.serves() {
		return
	}
	select {
	case <-n.identifier().IdentifyWait(conn):
	case <-n.life.Done():
		return
	}
	lans, virtual := n.interfaces.networks()
	afar := conn.Stat().Direction == network.DirOutbound && !manet.IsIPLoopback(addr) && !within(slices.Concat(lans, virtual), ipOf(addr))
	public := slices.ContainsFunc(n.host.Peerstore().Addrs(conn.RemotePeer()), func(addr multiaddr.Multiaddr) bool {
		return manet.IsPublicAddr(addr) && !isRelayed(addr)
	})
	if !afar && !public {
		return
	}
	defer n.memberRelays.Add(-1)
	if n.memberRelays.Add(1) <= maxRelays {
		n.whileOpen(n.life, conn, func(ctx context.Context) { n.stayReachable(ctx, conn, addr) })
	}
}

// hidden reports whether a connected peer is a member that is on no open network.
func (n *Node) hidden(id peer.ID) bool {
	return slices.ContainsFunc(n.host.Network().ConnsToPeer(id), func(conn network.Conn) bool {
		standing := n.gate.Standing(n.life, conn)
		return !standing.Admitted || (standing.Member && !standing.Public)
	})
}
