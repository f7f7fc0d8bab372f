// Package access decides whom a node deals with: who is a member of its private swarm, whom it
// serves, and to whom it may send a prompt.
package access

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/task"
	"github.com/fhsnode/fhsnode/proto"
)

// Members and Anyone stand for groups in a list of DIDs.
const (
	Members proto.DID = "members"
	Anyone  proto.DID = "any"
)

const maxRemembered = 4096

// Config sets up a Gate.
type Config struct {
	Self proto.DID
	// Allow and Providers are as in node.Config.
	Allow, Providers []proto.DID
	// HasBootstrap says that the node was told to join an FHS network, and Named holds those of its
	// bootstrap nodes whose peer id was given.
	HasBootstrap bool
	Named        []proto.DID
	Tasks        *task.Group
	// OnMember is called for each connection on which the peer has proved its membership.
	OnMember func(network.Conn)
	Log      *slog.Logger
}

// Gate answers for one node. It is also that node's libp2p connection gater.
type Gate struct {
	config Config
	swarm  atomic.Pointer[swarm]

	mu         sync.Mutex
	bootstraps map[peer.ID]bool
	// local holds the user's own nodes, by their addresses.
	local map[string]proto.DID

	// everMembers outlives a change of secret, so that former members stay hidden too.
	everMembers *lru.Cache[proto.DID, struct{}]
	// refusals holds why others refused this node, and logged whom this node has said that it refused.
	refusals *lru.Cache[peer.ID, error]
	logged   *lru.Cache[peer.ID, struct{}]
	logRate  *rate.Limiter
}

// swarm is all that depends on one secret. Replacing it forgets every proof at once.
type swarm struct {
	// key is nil while the node has no private swarm.
	key     []byte
	members *lru.Cache[proto.DID, struct{}]

	mu     sync.Mutex
	checks map[network.Conn]*check
}

func newCache[K comparable, V any]() *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](maxRemembered) // It fails only for a size below one.
	return cache
}

// New returns the Gate of a node that has no private swarm yet.
func New(config Config) *Gate {
	g := &Gate{
		config: config, everMembers: newCache[proto.DID, struct{}](), refusals: newCache[peer.ID, error](),
		logged: newCache[peer.ID, struct{}](), logRate: rate.NewLimiter(rate.Every(time.Second), 20),
		bootstraps: make(map[peer.ID]bool), local: make(map[string]proto.DID),
	}
	g.SetKey(nil)
	return g
}

// SetKey changes the key that members prove themselves with; nil leaves the private swarm.
// The caller must then close the node's connections, whose streams were admitted under the old one.
func (g *Gate) SetKey(key []byte) {
	g.swarm.Store(&swarm{key: key, members: newCache[proto.DID, struct{}](), checks: make(map[network.Conn]*check)})
	g.refusals.Purge()
	g.logged.Purge()
}

// HasSwarm reports whether the node is in a private swarm.
func (g *Gate) HasSwarm() bool { return g.swarm.Load().key != nil }

// Voucher returns a function that records a member whom another has vouched for, by passing on its
// gossip. The function has no effect once the key has changed.
func (g *Gate) Voucher() func(proto.DID) {
	current := g.swarm.Load()
	return func(did proto.DID) { g.addMember(current, did) }
}

func (g *Gate) addMember(s *swarm, did proto.DID) {
	g.everMembers.Add(did, struct{}{})
	s.members.Add(did, struct{}{})
}

// IsMember reports whether the DID is known to hold the swarm's present secret.
func (g *Gate) IsMember(did proto.DID) bool {
	s := g.swarm.Load()
	return s.key != nil && (did == g.config.Self || s.members.Contains(did))
}

// WasMember reports whether another node has been a member at any time since this one started.
func (g *Gate) WasMember(did proto.DID) bool { return g.everMembers.Contains(did) }

// Members lists the other members that the node has met, in order.
func (g *Gate) Members() []proto.DID {
	return slices.Sorted(slices.Values(g.swarm.Load().members.Keys()))
}

// Public reports whether what the node says on FHS's own topics may reach people whom its user has not named.
func (g *Gate) Public() bool { return g.config.HasBootstrap || g.ServesAnyone() }

// ServesAnyone reports whether the node is open to all.
func (g *Gate) ServesAnyone() bool {
	if len(g.config.Allow) > 0 {
		return slices.Contains(g.config.Allow, Anyone)
	}
	return g.config.HasBootstrap || !g.HasSwarm()
}

// Serves reports whether the DID may use the node's service.
func (g *Gate) Serves(did proto.DID) bool { return g.ServesAnyone() || g.insider(did) }

func (g *Gate) insider(did proto.DID) bool {
	return did == g.config.Self || g.IsMember(did) || slices.Contains(g.config.Allow, did)
}

// Trusts reports whether the node may send content to the DID.
func (g *Gate) Trusts(did proto.DID) bool {
	return g.TrustsAnyone() || (g.TrustsMembers() && (did == g.config.Self || g.IsMember(did))) || slices.Contains(g.Trusted(), did)
}

// TrustsAnyone reports whether the user has chosen to send content to strangers.
func (g *Gate) TrustsAnyone() bool { return slices.Contains(g.config.Providers, Anyone) }

// TrustsMembers reports whether members may be sent content.
func (g *Gate) TrustsMembers() bool {
	return len(g.config.Providers) == 0 || slices.Contains(g.config.Providers, Members) || g.TrustsAnyone()
}

// Trusted lists the DIDs that may be sent content whether they are members or not.
func (g *Gate) Trusted() []proto.DID {
	if len(g.config.Providers) > 0 {
		return WithoutGroups(g.config.Providers)
	}
	return append(g.localNodes(), g.config.Named...)
}

// WithoutGroups returns the real DIDs in a list.
func WithoutGroups(list []proto.DID) []proto.DID {
	return slices.DeleteFunc(slices.Clone(list), func(did proto.DID) bool { return did == Members || did == Anyone })
}

// ServesOutsiders reports whether anyone who is not a member may use the node's service.
func (g *Gate) ServesOutsiders() bool {
	return g.ServesAnyone() || slices.ContainsFunc(WithoutGroups(g.config.Allow), g.outsider)
}

// TrustsOutsiders reports whether anyone who is not a member may be sent content.
func (g *Gate) TrustsOutsiders() bool {
	return g.TrustsAnyone() || slices.ContainsFunc(g.Trusted(), g.outsider)
}

func (g *Gate) outsider(did proto.DID) bool { return !g.IsMember(did) }

// Hears reports whether the node acts on the DID's gossip.
func (g *Gate) Hears(did proto.DID) bool {
	return g.Serves(did) || slices.Contains(g.Trusted(), did) || (g.HasSwarm() && g.config.HasBootstrap && g.TrustsAnyone())
}

// HearsPeer is Hears for a peer id.
func (g *Gate) HearsPeer(id peer.ID) bool { return g.ServesAnyone() || g.Hears(DIDOf(id)) }

// DIDOf returns a peer's DID, or "" for a peer whose kind of key has none.
func DIDOf(id peer.ID) proto.DID {
	did, _ := proto.DIDFromPeer(id)
	return did
}

// AddBootstrap lets a peer connect and carry gossip, whatever else it may do.
func (g *Gate) AddBootstrap(id peer.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bootstraps[id] = true
}

// AddLocal records which of the user's own nodes is at the address that key stands for.
func (g *Gate) AddLocal(key string, id peer.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if did := DIDOf(id); did != "" { // The empty DID would match every peer that has none.
		g.local[key] = did
	}
}

// RemoveLocal undoes AddLocal.
func (g *Gate) RemoveLocal(key string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.local, key)
}

func (g *Gate) localNodes() []proto.DID {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.local))
}

// IsBootstrap reports whether the node joins through the peer: a bootstrap node, or one of the user's own.
func (g *Gate) IsBootstrap(id peer.ID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.bootstraps[id] || (len(g.local) > 0 && slices.Contains(slices.Collect(maps.Values(g.local)), DIDOf(id)))
}

// admits reports whether a peer may stay connected even if it is not a member.
func (g *Gate) admits(id peer.ID) bool { return g.HearsPeer(id) || g.IsBootstrap(id) }

func (g *Gate) logRefusal(id peer.ID, addr multiaddr.Multiaddr) {
	if g.logged.Contains(id) || !g.logRate.Allow() {
		return
	}
	switch logged, _ := g.logged.ContainsOrAdd(id, struct{}{}); {
	case !logged && g.HasSwarm():
		g.config.Log.Warn("refused a node that is not a member of this swarm", "peer", DIDOf(id), "addr", addr)
	case !logged:
		g.config.Log.Warn("refused a node that is not among the allowed DIDs", "peer", DIDOf(id), "addr", addr)
	}
}

// InterceptPeerDial lets a member dial anyone, since only a connection can show who else is one. A node that
// has left its swarm is open again, so it keeps away from former members, through whom strangers could reach it.
func (g *Gate) InterceptPeerDial(id peer.ID) bool {
	did := DIDOf(id)
	shunned := g.WasMember(did) && !g.config.HasBootstrap && !g.IsBootstrap(id) && !g.insider(did)
	return g.HasSwarm() || (g.admits(id) && !shunned)
}

// InterceptSecured refuses at once where membership cannot change the answer.
func (g *Gate) InterceptSecured(_ network.Direction, id peer.ID, conn network.ConnMultiaddrs) bool {
	allowed := g.HasSwarm() || g.admits(id)
	if !allowed {
		g.logRefusal(id, conn.RemoteMultiaddr())
	}
	return allowed
}

// InterceptAddrDial keeps a member that is on no open network away from strangers' relays, which would learn of it.
func (g *Gate) InterceptAddrDial(_ peer.ID, addr multiaddr.Multiaddr) bool {
	relay, relayed := address.RelayOf(addr)
	return !relayed || !g.HasSwarm() || g.admits(relay.ID)
}

// InterceptAccept allows all.
func (*Gate) InterceptAccept(network.ConnMultiaddrs) bool { return true }

// InterceptUpgraded allows all.
func (*Gate) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }
