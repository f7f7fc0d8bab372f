package node

import (
	"bufio"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	identifypb "github.com/libp2p/go-libp2p/p2p/protocol/identify/pb"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/encoding/protodelim"
)

// seenFrom asks the peer at the other end of a new stream which address the node has there.
func seenFrom[S network.MuxedStream](ctx context.Context, open func(context.Context) (S, error)) (multiaddr.Multiaddr, error) {
	const maxIdentify = 8 << 10
	stream, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	defer func() { _ = stream.Reset() }()
	if err := multistream.SelectProtoOrFail(identify.ID, stream); err != nil {
		return nil, err
	}
	var message identifypb.Identify
	if err := (protodelim.UnmarshalOptions{MaxSize: maxIdentify}).UnmarshalFrom(bufio.NewReader(stream), &message); err != nil {
		return nil, err
	}
	return multiaddr.NewMultiaddrBytes(message.GetObservedAddr())
}

// checkAddrs warns if the bootstrap sees the node at an address that the node does not tell others.
func (n *Node) checkAddrs(ctx context.Context, toBootstrap network.Conn, relays bool) {
	if manet.IsIPLoopback(toBootstrap.RemoteMultiaddr()) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	observed, err := seenFrom(ctx, toBootstrap.NewStream)
	if err != nil {
		return
	}
	seen := ipOf(observed)
	lans, virtual := n.interfaces.networks()
	isOwn := func(ip netip.Addr) bool {
		return slices.ContainsFunc(lans, func(lan netip.Prefix) bool { return lan.Addr() == ip })
	}
	isVirtual := slices.ContainsFunc(virtual, func(bridge netip.Prefix) bool { return bridge.Addr() == seen })
	// A name, or a public address that a router forwards, cannot be judged from here.
	mayWork := func(addr multiaddr.Multiaddr) bool {
		ip := ipOf(addr)
		return !ip.IsValid() || ip == seen || isOwn(ip) || manet.IsPublicAddr(addr)
	}
	switch {
	case len(n.addrs.announce) > 0 && !slices.ContainsFunc(n.addrs.announce, mayWork):
		n.config.Log.Warn("the announced address is neither on this machine's LAN nor the one that the bootstrap sees: correct --announce", "announced", n.addrs.announce[0], "seen", seen)
	case len(n.addrs.announce) == 0 && !isOwn(seen) && !isVirtual && !relays && !n.config.Home.PortMap:
		n.config.Log.Warn("this node is behind NAT or in a container, with no relay, so callers outside cannot dial it: "+
			"give the bootstrap --allow or --relay open, or forward a port and give this node --announce", "seen", seen)
	}
}

// reportPortMap says what came of asking the router, which libp2p keeps to itself.
func (n *Node) reportPortMap(ctx context.Context) {
	const patience = 30 * time.Second
	for start := time.Now(); sleep(ctx, time.Second); {
		for _, addr := range (reach{}).order(n.host.Network().ListenAddresses()) {
			if outside := n.home.ports.GetMapping(addr); outside != nil {
				n.config.Log.Info("the router forwards a port; from outside, join through it", "bootstrap", fmt.Sprintf("%s/p2p/%s", outside, n.host.ID()))
				return
			}
		}
		if time.Since(start) > patience {
			n.config.Log.Warn("no router forwards a port: turn on UPnP there and restart, or forward one by hand and give --announce")
			return
		}
	}
}
