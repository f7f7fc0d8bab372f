package address

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-netroute"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Networks are those that this machine is on.
type Networks struct {
	// LANs are the networks of its own interfaces, and Virtual those of its containers and guests.
	LANs, Virtual []netip.Prefix
	// routed is the address that the default route leaves from. A bridge can have any name.
	routed netip.Addr
}

// Owns reports whether the IP is this machine's own in one of the networks.
func Owns(networks []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Addr() == ip })
}

// Interfaces caches this machine's Networks, which every bid consults.
type Interfaces struct {
	mu       sync.Mutex
	read     time.Time
	networks Networks
}

// Networks returns what held at most five seconds ago.
func (i *Interfaces) Networks() Networks {
	i.mu.Lock()
	defer i.mu.Unlock()
	if time.Since(i.read) >= 5*time.Second {
		i.read, i.networks = time.Now(), readNetworks()
	}
	return i.networks
}

func readNetworks() (found Networks) {
	if routes, err := netroute.New(); err == nil {
		// This only reads the routing table, where an address kept for examples falls to the default route, if any.
		_, _, source, _ := routes.Route(net.IPv4(203, 0, 113, 1))
		found.routed, _ = netip.AddrFromSlice(source.To4())
	}
	all, _ := net.Interfaces() // Without them, addresses are ranked by their kind alone.
	for _, device := range all {
		addrs, _ := device.Addrs()
		for _, addr := range addrs {
			prefix, err := netip.ParsePrefix(addr.String())
			switch {
			case err != nil || prefix.Addr().IsLoopback():
			case isVirtual(device.Name):
				found.Virtual = append(found.Virtual, prefix)
			default:
				found.LANs = append(found.LANs, prefix)
			}
		}
	}
	return found
}

func isVirtual(device string) bool {
	prefixes := []string{"docker", "br-", "virbr", "podman", "cni", "flannel", "lxcbr", "lxdbr", "incusbr", "vmnet", "vboxnet", "vEthernet"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(device, prefix) })
}

// RankDials tries plain TCP first, which costs a small box the least CPU, and a relay last.
func (i *Interfaces) RankDials(addrs []multiaddr.Multiaddr) []network.AddrDelay {
	mayAnswer := func(addr multiaddr.Multiaddr) bool {
		return !IsRelayed(addr) && (manet.IsPublicAddr(addr) || Within(i.Networks().LANs, IP(addr)))
	}
	ranked := make([]network.AddrDelay, len(addrs))
	for at, addr := range addrs {
		ranked[at].Addr = addr
		switch {
		case IsRelayed(addr) && slices.ContainsFunc(addrs, mayAnswer):
			ranked[at].Delay = 300 * time.Millisecond
		case IsRelayed(addr):
			ranked[at].Delay = 30 * time.Millisecond // Another network's private address is a long shot.
		case Has(addr, multiaddr.P_QUIC_V1):
			ranked[at].Delay = 200 * time.Millisecond
		case isWebSocket(addr):
			ranked[at].Delay = 100 * time.Millisecond
		}
	}
	return ranked
}
