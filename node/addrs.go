package node

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-netroute"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

func has(addr multiaddr.Multiaddr, code int) bool {
	return slices.ContainsFunc(addr, func(part multiaddr.Component) bool { return part.Code() == code })
}

func isWebSocket(addr multiaddr.Multiaddr) bool {
	return has(addr, multiaddr.P_WS) || has(addr, multiaddr.P_WSS)
}

func isTLS(addr multiaddr.Multiaddr) bool {
	return has(addr, multiaddr.P_TLS) || has(addr, multiaddr.P_WSS)
}

func isRelayed(addr multiaddr.Multiaddr) bool { return has(addr, multiaddr.P_CIRCUIT) }

func within(networks []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(ip) })
}

func ipOf(addr multiaddr.Multiaddr) netip.Addr {
	raw, _ := manet.ToIP(addr) // A name has none, and gives the zero address.
	ip, _ := netip.AddrFromSlice(raw)
	return ip.Unmap()
}

// reach is what tells which of a node's addresses a peer is likeliest to get through to.
type reach struct {
	// toPeer and toSwarm are the local addresses of live connections to the peer and to the bootstrap.
	toPeer, toSwarm []netip.Addr
	// peer holds the addresses that the peer gives for itself.
	peer []netip.Addr
	// lans are the networks of this machine's own interfaces, and virtual those of its containers and guests.
	lans, virtual []netip.Prefix
	// routed is the address that the default route leaves from. A bridge can have any name.
	routed netip.Addr
}

// order puts the best address first, since a TypeScript Navigator dials no other.
func (r reach) order(addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	// On another machine, a loopback address leads to some other node, or to a misleading refusal.
	needless := func(addr multiaddr.Multiaddr) bool {
		return manet.IsIPLoopback(addr) && !isRelayed(addr) && !slices.Contains(r.toPeer, ipOf(addr)) &&
			slices.ContainsFunc(addrs, func(other multiaddr.Multiaddr) bool { return within(r.lans, ipOf(other)) && other[1:].Equal(addr[1:]) })
	}
	return slices.SortedStableFunc(slices.Values(slices.DeleteFunc(slices.Clone(addrs), needless)), func(a, b multiaddr.Multiaddr) int {
		return cmp.Or(cmp.Compare(transportRank(a), transportRank(b)), cmp.Compare(r.rank(a), r.rank(b)))
	})
}

func transportRank(addr multiaddr.Multiaddr) int {
	switch {
	case isRelayed(addr):
		return 2
	case !isWebSocket(addr):
		return 1
	}
	return 0
}

func (r reach) rank(addr multiaddr.Multiaddr) int {
	ip := ipOf(addr)
	sharedWithPeer := func(lan netip.Prefix) bool { return lan.Contains(ip) && slices.ContainsFunc(r.peer, lan.Contains) }
	// The first that holds decides.
	return slices.Index([]bool{
		slices.Contains(r.toPeer, ip),
		slices.ContainsFunc(r.lans, sharedWithPeer),
		slices.Contains(r.toSwarm, ip) && !ip.IsLoopback(),
		manet.IsPublicAddr(addr),
		ip.IsValid() && ip == r.routed,
		!ip.IsLoopback() && !within(r.virtual, ip),
		!ip.IsLoopback(),
		true,
	}, true)
}

const interfacesLast = 5 * time.Second

// interfaces caches this machine's networks, which every bid consults.
type interfaces struct {
	mu            sync.Mutex
	read          time.Time
	routed        netip.Addr
	lans, virtual []netip.Prefix
}

func (i *interfaces) networks() (lans, virtual []netip.Prefix) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if time.Since(i.read) < interfacesLast {
		return i.lans, i.virtual
	}
	i.read, i.lans, i.virtual = time.Now(), nil, nil
	if routes, err := netroute.New(); err == nil {
		// This only reads the routing table, where an address kept for examples falls to the default route, if any.
		_, _, source, _ := routes.Route(net.IPv4(203, 0, 113, 1))
		i.routed, _ = netip.AddrFromSlice(source.To4())
	}
	all, _ := net.Interfaces() // Without them, addresses are ranked by their kind alone.
	for _, device := range all {
		addrs, _ := device.Addrs()
		for _, addr := range addrs {
			network, err := netip.ParsePrefix(addr.String())
			switch {
			case err != nil || network.Addr().IsLoopback():
			case isVirtual(device.Name):
				i.virtual = append(i.virtual, network)
			default:
				i.lans = append(i.lans, network)
			}
		}
	}
	return i.lans, i.virtual
}

// defaultSource is as fresh as the last call of networks.
func (i *interfaces) defaultSource() netip.Addr {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.routed
}

func isVirtual(device string) bool {
	prefixes := []string{"docker", "br-", "virbr", "podman", "cni", "flannel", "lxcbr", "lxdbr", "incusbr", "vmnet", "vboxnet", "vEthernet"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(device, prefix) })
}

// Addrs returns the addresses by which others can join through this node, the best first.
// Each ends in its peer id.
func (n *Node) Addrs() []string { return n.addrsFor("", nil) }

func (n *Node) addrsFor(did proto.DID, peerAddrs []string) []string {
	addrs := n.host.Addrs()
	if len(n.addrs.announce) > 0 {
		// The operator's order stands, which the host does not keep.
		announced := n.announced(nil)
		others := slices.DeleteFunc(addrs, func(addr multiaddr.Multiaddr) bool { return slices.ContainsFunc(announced, addr.Equal) })
		addrs = slices.SortedStableFunc(slices.Values(append(announced, others...)), func(a, b multiaddr.Multiaddr) int {
			return cmp.Compare(transportRank(a), transportRank(b))
		})
	} else if len(addrs) > 1 {
		addrs = n.reachOf(did, peerAddrs).order(addrs)
	}
	return n.withOwnID(addrs)
}

func (n *Node) withOwnID(addrs []multiaddr.Multiaddr) []string {
	suffix := "/p2p/" + n.host.ID().String()
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String() + suffix
	}
	return texts
}

func (n *Node) reachOf(did proto.DID, peerAddrs []string) reach {
	var r reach
	r.lans, r.virtual = n.interfaces.networks()
	r.routed = n.interfaces.defaultSource()
	info, _ := beacon.AddrInfo(did, peerAddrs) // With no peer in mind it is empty.
	for _, addr := range info.Addrs {
		r.peer = append(r.peer, ipOf(addr))
	}
	for _, conn := range n.host.Network().Conns() {
		switch {
		case isRelayed(conn.RemoteMultiaddr()):
		case conn.RemotePeer() == info.ID:
			r.toPeer = append(r.toPeer, ipOf(conn.LocalMultiaddr()))
		case n.gate.IsBootstrap(conn.RemotePeer()):
			r.toSwarm = append(r.toSwarm, ipOf(conn.LocalMultiaddr()))
		}
	}
	return r
}
