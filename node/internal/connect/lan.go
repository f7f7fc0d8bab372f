package connect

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

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/address"
)

const (
	lanDomain     = "local"
	lanAddrPrefix = "dnsaddr="
	maxLANAddrs   = 8
	// Each round starts afresh, which takes in new interfaces and peers that were lost.
	lanRound, lanRetry = time.Minute, 5 * time.Second
)

// DiscoverLAN announces the node by mDNS under a service's name, and connects to the others that do, until ctx ends.
func (d *Dialer) DiscoverLAN(ctx context.Context, service string) {
	for warned := false; ctx.Err() == nil; {
		err := d.runLANRound(ctx, service)
		if err != nil && !warned {
			d.Log.Warn("cannot look for nodes on the LAN yet; will keep trying", "error", err)
		}
		warned = err != nil
		if warned {
			backoff.Sleep(ctx, lanRetry)
		}
	}
}

func (d *Dialer) runLANRound(ctx context.Context, service string) error {
	ctx, cancel := context.WithTimeout(ctx, lanRound)
	defer cancel()
	lans := d.Interfaces.Networks().LANs
	d.Tasks.Go(func() {
		defer cancel()
		d.awaitNewLANs(ctx, lans)
	})
	var records, ips []string
	// libp2p's own list of interfaces can be a minute old.
	var own []multiaddr.Multiaddr
	for _, lan := range lans {
		addr, _ := manet.FromIP(lan.Addr().AsSlice()) // It is well formed.
		own = append(own, addr)
	}
	listening, _ := manet.ResolveUnspecifiedAddresses(d.Host.Network().ListenAddresses(), own) // With none, the node only looks.
	for _, addr := range onLANs(listening, lans) {
		records = append(records, lanAddrPrefix+addr.String()+"/p2p/"+d.Host.ID().String())
		ips = append(ips, address.IP(addr).String())
	}
	if len(records) > 0 {
		const unusedPort = 4001 // The records hold the ports.
		name := d.Host.ID().String()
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
	retry := time.Tick(lanRetry)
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
				d.Later(info)
				d.probeIfMoved(info)
			}
		case <-retry:
			for _, info := range found.Values() {
				d.Later(info)
			}
		}
	}
}

// probeIfMoved closes a dead connection to an address that its peer no longer announces.
func (d *Dialer) probeIfMoved(info peer.AddrInfo) {
	for _, conn := range d.Host.Network().ConnsToPeer(info.ID) {
		if !slices.ContainsFunc(info.Addrs, func(addr multiaddr.Multiaddr) bool { return address.IP(addr) == address.IP(conn.RemoteMultiaddr()) }) {
			d.closeIfDead(conn)
		}
	}
}

// awaitNewLANs returns when this machine's addresses change or ctx ends. It closes the connections from
// an address that is gone, which would otherwise keep their peers from being dialled for a minute.
func (d *Dialer) awaitNewLANs(ctx context.Context, before []netip.Prefix) {
	for backoff.Sleep(ctx, time.Second) {
		now := d.Interfaces.Networks().LANs
		if slices.Equal(now, before) {
			continue
		}
		for _, conn := range d.Host.Network().Conns() {
			if source := address.IP(conn.LocalMultiaddr()); address.Owns(before, source) && !address.Owns(now, source) {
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
	addrs = slices.DeleteFunc(addrs, func(addr multiaddr.Multiaddr) bool {
		return address.IsRelayed(addr) || !address.Within(lans, address.IP(addr))
	})
	return addrs[:min(len(addrs), maxLANAddrs)]
}
