// Package address reads, judges and orders multiaddrs.
package address

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Has reports whether the address has a part with that protocol code.
func Has(addr multiaddr.Multiaddr, code int) bool {
	return slices.ContainsFunc(addr, func(part multiaddr.Component) bool { return part.Code() == code })
}

// isWebSocket reports whether the address is a WebSocket's.
func isWebSocket(addr multiaddr.Multiaddr) bool {
	return Has(addr, multiaddr.P_WS) || Has(addr, multiaddr.P_WSS)
}

// IsTLS reports whether the address needs a certificate.
func IsTLS(addr multiaddr.Multiaddr) bool {
	return Has(addr, multiaddr.P_TLS) || Has(addr, multiaddr.P_WSS)
}

// IsRelayed reports whether the address leads through a relay.
func IsRelayed(addr multiaddr.Multiaddr) bool { return Has(addr, multiaddr.P_CIRCUIT) }

// Within reports whether any of the networks holds the address.
func Within(networks []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(ip) })
}

// IP returns the address's IP.
func IP(addr multiaddr.Multiaddr) netip.Addr {
	raw, _ := manet.ToIP(addr) // A name has none, and gives the zero address.
	ip, _ := netip.AddrFromSlice(raw)
	return ip.Unmap()
}

// Reach is what tells which of a node's addresses a peer is likeliest to get through to.
type Reach struct {
	Networks
	// ToPeer and ToSwarm are the local addresses of live connections to the peer and to the bootstrap.
	ToPeer, ToSwarm []netip.Addr
	// Peer holds the addresses that the peer gives for itself.
	Peer []netip.Addr
}

// Order puts the best address first, since a TypeScript Navigator dials no other.
func (r Reach) Order(addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	// On another machine, a loopback address leads to some other node, or to a misleading refusal.
	needless := func(addr multiaddr.Multiaddr) bool {
		return manet.IsIPLoopback(addr) && !IsRelayed(addr) && !slices.Contains(r.ToPeer, IP(addr)) &&
			slices.ContainsFunc(addrs, func(other multiaddr.Multiaddr) bool { return Within(r.LANs, IP(other)) && other[1:].Equal(addr[1:]) })
	}
	return slices.SortedStableFunc(slices.Values(slices.DeleteFunc(slices.Clone(addrs), needless)), func(a, b multiaddr.Multiaddr) int {
		return cmp.Or(cmp.Compare(TransportRank(a), TransportRank(b)), cmp.Compare(r.Rank(a), r.Rank(b)))
	})
}

// TransportRank puts WebSocket first, which is all that galaxIA's nodes speak, and a relay last.
func TransportRank(addr multiaddr.Multiaddr) int {
	switch {
	case IsRelayed(addr):
		return 2
	case !isWebSocket(addr):
		return 1
	}
	return 0
}

// Rank is lower for an address that the peer is likelier to reach.
func (r Reach) Rank(addr multiaddr.Multiaddr) int {
	ip := IP(addr)
	sharedWithPeer := func(lan netip.Prefix) bool { return lan.Contains(ip) && slices.ContainsFunc(r.Peer, lan.Contains) }
	// The first that holds decides.
	return slices.Index([]bool{
		slices.Contains(r.ToPeer, ip),
		slices.ContainsFunc(r.LANs, sharedWithPeer),
		slices.Contains(r.ToSwarm, ip) && !ip.IsLoopback(),
		manet.IsPublicAddr(addr),
		ip.IsValid() && ip == r.routed,
		!ip.IsLoopback() && !Within(r.Virtual, ip),
		!ip.IsLoopback(),
		true,
	}, true)
}

// RelayOf returns the relay that an address leads through, if it leads through one.
func RelayOf(addr multiaddr.Multiaddr) (relay peer.AddrInfo, relayed bool) {
	before, circuit := multiaddr.SplitFunc(addr, func(part multiaddr.Component) bool { return part.Code() == multiaddr.P_CIRCUIT })
	transport, id := peer.SplitAddr(before)
	return peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{transport}}, len(circuit) > 0
}

// WithID writes out addresses, each ending in the peer id.
func WithID(addrs []multiaddr.Multiaddr, id peer.ID) []string {
	texts, suffix := make([]string, len(addrs)), "/p2p/"+id.String()
	for i, addr := range addrs {
		texts[i] = addr.String() + suffix
	}
	return texts
}

// AllLoopback reports whether there are addresses, and all are on loopback.
func AllLoopback(addrs []multiaddr.Multiaddr) bool {
	return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(addr multiaddr.Multiaddr) bool { return !manet.IsIPLoopback(addr) })
}

// Parse reads multiaddrs, and also HOST:PORT unless kind is "listen" or "announce". Its error names the kind.
func Parse(kind string, texts []string) ([]multiaddr.Multiaddr, error) {
	var addrs []multiaddr.Multiaddr
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		addr, err := multiaddr.NewMultiaddr(text)
		if host, port, notHostPort := net.SplitHostPort(text); err != nil && notHostPort == nil && host != "" && kind != "listen" && kind != "announce" {
			addr, err = tcpAddr(host, port)
		}
		if err != nil || !Has(addr, multiaddr.P_TCP) && !Has(addr, multiaddr.P_QUIC_V1) && !Has(addr, multiaddr.P_DNSADDR) {
			return nil, fmt.Errorf("the %s address %q is not a multiaddr such as /ip4/192.168.1.10/tcp/4001/ws", kind, text)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

func tcpAddr(host, port string) (multiaddr.Multiaddr, error) {
	family := "dns"
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is4() {
		family = "ip4"
	} else if err == nil {
		family = "ip6"
	}
	return multiaddr.NewMultiaddr(fmt.Sprintf("/%s/%s/tcp/%s", family, host, port))
}
