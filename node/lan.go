package node

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/zeroconf/v2"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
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

// discoverLAN announces the node by mDNS under a service's name, and connects to the others that do, until ctx ends.
func (n *Node) discoverLAN(ctx context.Context, service string) {
	for warned := false; ctx.Err() == nil; {
		err := n.runLANRound(ctx, service)
		if err != nil && !warned {
			n.config.Log.Warn("cannot look for nodes on the LAN yet; will keep trying", "error", err)
		}
		if warned = err != nil; warned {
			sleep(ctx, lanRetry)
		}
	}
}

func (n *Node) runLANRound(ctx context.Context, service string) error {
	ctx, cancel := context.WithTimeout(ctx, lanRound)
	defer cancel()
	lans, _ := n.interfaces.networks()
	n.tasks.start(func() {
		defer cancel()
		n.awaitNewLANs(ctx, lans)
	})
	var records, ips []string
	// libp2p's own list of interfaces can be a minute old.
	var own []multiaddr.Multiaddr
	for _, lan := range lans {
		addr, _ := manet.FromIP(lan.Addr().AsSlice()) // It is well formed.
		own = append(own, addr)
	}
	listening, _ := manet.ResolveUnspecifiedAddresses(n.host.Network().ListenAddresses(), own) // With none, the node only looks.
	for _, addr := range onLANs(listening, lans) {
		records = append(records, lanAddrPrefix+addr.String()+"/p2p/"+n.host.ID().String())
		ips = append(ips, ipOf(addr).String())
	}
	if len(records) > 0 {
		const unusedPort = 4001 // The records hold the ports.
		name := n.host.ID().String()
		server, err := zeroconf.RegisterProxy(name, service, lanDomain, unusedPort, name, ips[:1], records, nil)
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
		return zeroconf.Browse(ctx, service, lanDomain, entries, zeroconf.SelectIPTraffic(traffic))
	})
	// A peer is reported once a round, perhaps while it cannot be dialled yet.
	found, _ := simplelru.NewLRU[peer.ID, peer.AddrInfo](maxBackgroundDials, nil) // It fails only for a size below one.
	retry := time.NewTicker(lanRetry)
	defer retry.Stop()
	for reports := (<-chan *zeroconf.ServiceEntry)(entries); ; {
		select {
		case <-ended:
			return browsing.Wait()
		case entry, open := <-reports:
			if !open {
				reports = nil
				continue
			}
			for _, info := range lanPeers(entry.Text, lans) {
				found.Add(info.ID, info)
				n.dialLater(info)
				n.probeIfMoved(info)
			}
		case <-retry.C:
			for _, info := range found.Values() {
				n.dialLater(info)
			}
		}
	}
}

// probeIfMoved closes a dead connection to an address that its peer no longer announces.
func (n *Node) probeIfMoved(info peer.AddrInfo) {
	for _, conn := range n.host.Network().ConnsToPeer(info.ID) {
		if !slices.ContainsFunc(info.Addrs, func(addr multiaddr.Multiaddr) bool { return ipOf(addr) == ipOf(conn.RemoteMultiaddr()) }) {
			n.closeIfDead(conn)
		}
	}
}

// awaitNewLANs returns when this machine's addresses change or ctx ends. It closes the connections from
// an address that is gone, which would otherwise keep their peers from being dialled for a minute.
func (n *Node) awaitNewLANs(ctx context.Context, before []netip.Prefix) {
	for sleep(ctx, time.Second) {
		now, _ := n.interfaces.networks()
		if slices.Equal(now, before) {
			continue
		}
		for _, conn := range n.host.Network().Conns() {
			isSource := func(lan netip.Prefix) bool { return lan.Addr() == ipOf(conn.LocalMultiaddr()) }
			if slices.ContainsFunc(before, isSource) && !slices.ContainsFunc(now, isSource) {
				_ = conn.Close()
			}
		}
		return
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
