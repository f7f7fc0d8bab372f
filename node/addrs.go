package node

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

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
}

// order puts the best address first, since a TypeScript Navigator dials no other.
func (r reach) order(addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	return slices.SortedStableFunc(slices.Values(addrs), func(a, b multiaddr.Multiaddr) int {
		return cmp.Or(cmp.Compare(transportRank(a), transportRank(b)), cmp.Compare(r.rank(a), r.rank(b)))
	})
}

func transportRank(addr multiaddr.Multiaddr) int {
	switch {
	case has(addr, multiaddr.P_CIRCUIT):
		return 2
	case !isWebSocket(addr):
		return 1
	}
	return 0
}

func (r reach) rank(addr multiaddr.Multiaddr) int {
	ip := ipOf(addr)
	contains := func(network netip.Prefix) bool { return network.Contains(ip) }
	sharedWithPeer := func(lan netip.Prefix) bool { return lan.Contains(ip) && slices.ContainsFunc(r.peer, lan.Contains) }
	// The first that holds decides.
	return slices.Index([]bool{
		slices.Contains(r.toPeer, ip),
		slices.ContainsFunc(r.lans, sharedWithPeer),
		slices.Contains(r.toSwarm, ip) && !ip.IsLoopback(),
		manet.IsPublicAddr(addr),
		!ip.IsLoopback() && !slices.ContainsFunc(r.virtual, contains),
		!ip.IsLoopback(),
		true,
	}, true)
}

// interfaces caches this machine's networks, which every bid consults.
type interfaces struct {
	mu            sync.Mutex
	read          time.Time
	lans, virtual []netip.Prefix
}

func (i *interfaces) networks() (lans, virtual []netip.Prefix) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if time.Since(i.read) < 30*time.Second {
		return i.lans, i.virtual
	}
	i.read, i.lans, i.virtual = time.Now(), nil, nil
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
	info, _ := beacon.AddrInfo(did, peerAddrs) // With no peer in mind it is empty.
	for _, addr := range info.Addrs {
		r.peer = append(r.peer, ipOf(addr))
	}
	for _, conn := range n.host.Network().Conns() {
		switch {
		case has(conn.RemoteMultiaddr(), multiaddr.P_CIRCUIT):
		case conn.RemotePeer() == info.ID:
			r.toPeer = append(r.toPeer, ipOf(conn.LocalMultiaddr()))
		case n.gate.isBootstrap(conn.RemotePeer()):
			r.toSwarm = append(r.toSwarm, ipOf(conn.LocalMultiaddr()))
		}
	}
	return r
}
