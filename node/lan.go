package node

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/zeroconf/v2"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"
)

const (
	// Not libp2p's own service, where every IPFS node on the LAN answers.
	lanService, lanDomain = "_fhs._udp", "local"
	lanAddrPrefix         = "dnsaddr="
	maxLANAddrs           = 8
	// Each round starts afresh, which takes in new interfaces and peers that were lost.
	lanRound, lanRetry = time.Minute, 5 * time.Second
)

// discoverLAN announces the node by mDNS, and connects to the others that do, until ctx ends.
func (n *Node) discoverLAN(ctx context.Context) {
	for warned := false; ctx.Err() == nil; {
		err := n.runLANRound(ctx)
		if err != nil && !warned {
			n.config.Log.Warn("cannot look for nodes on the LAN yet; will keep trying", "error", err)
		}
		if warned = err != nil; warned {
			sleep(ctx, lanRetry)
		}
	}
}

func (n *Node) runLANRound(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lanRound)
	defer cancel()
	lans, _ := n.interfaces.networks()
	var records, ips []string
	listening, _ := n.host.Network().InterfaceListenAddresses() // With none, the node only looks.
	for _, addr := range onLANs(listening, lans) {
		records = append(records, lanAddrPrefix+addr.String()+"/p2p/"+n.host.ID().String())
		ips = append(ips, ipOf(addr).String())
	}
	if len(records) > 0 {
		const unusedPort = 4001 // The records hold the ports.
		name := n.host.ID().String()
		server, err := zeroconf.RegisterProxy(name, lanService, lanDomain, unusedPort, name, ips[:1], records, nil)
		if err != nil {
			return err
		}
		defer server.Shutdown()
	}

	entries, ended := make(chan *zeroconf.ServiceEntry), make(chan struct{})
	traffic := zeroconf.IPv4 // Browsing fails outright if it is to use IPv6 where there is none.
	if slices.ContainsFunc(lans, func(lan netip.Prefix) bool { return lan.Addr().Is6() }) {
		traffic = zeroconf.IPv4AndIPv6
	}
	var browsing errgroup.Group
	browsing.Go(func() error {
		defer close(ended)
		return zeroconf.Browse(ctx, lanService, lanDomain, entries, zeroconf.SelectIPTraffic(traffic))
	})
	for found := (<-chan *zeroconf.ServiceEntry)(entries); ; {
		select {
		case <-ended:
			return browsing.Wait()
		case entry, open := <-found:
			if !open {
				found = nil
				continue
			}
			for _, info := range lanPeers(entry.Text, lans) {
				n.dialLater(info)
			}
		}
	}
}

// lanPeers reads an announcement. Anyone can send one, so it may point nowhere but into the LAN.
func lanPeers(records []string, lans []netip.Prefix) []peer.AddrInfo {
	var addrs []multiaddr.Multiaddr
	for _, record := range records {
		addr, err := multiaddr.NewMultiaddr(strings.TrimPrefix(record, lanAddrPrefix))
		if _, id := peer.SplitAddr(addr); err == nil && id != "" {
			addrs = append(addrs, addr)
		}
	}
	peers, _ := peer.AddrInfosFromP2pAddrs(onLANs(addrs, lans)...) // Each has an id.
	return peers
}

func onLANs(addrs []multiaddr.Multiaddr, lans []netip.Prefix) []multiaddr.Multiaddr {
	addrs = slices.DeleteFunc(addrs, func(addr multiaddr.Multiaddr) bool { return isRelayed(addr) || !within(lans, ipOf(addr)) })
	return addrs[:min(len(addrs), maxLANAddrs)]
}
