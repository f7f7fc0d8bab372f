package nat

import (
	"bufio"
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	identifypb "github.com/libp2p/go-libp2p/p2p/protocol/identify/pb"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/exchange"
)

// seenFrom asks the peer at the other end of a new stream which address the node has there.
func seenFrom[S network.MuxedStream](ctx context.Context, open func(context.Context) (S, error)) (multiaddr.Multiaddr, error) {
	const maxIdentify = 8 << 10
	var message identifypb.Identify
	read := func(stream S) error {
		return protodelim.UnmarshalOptions{MaxSize: maxIdentify}.UnmarshalFrom(bufio.NewReader(stream), &message)
	}
	if err := exchange.Talk(ctx, open, identify.ID, read); err != nil {
		return nil, err
	}
	return multiaddr.NewMultiaddrBytes(message.GetObservedAddr())
}

// checkAddrs warns if the bootstrap sees the node at an address that the node does not tell others.
func (t *Traversal) checkAddrs(ctx context.Context, toBootstrap network.Conn, relays bool) {
	if manet.IsIPLoopback(toBootstrap.RemoteMultiaddr()) {
		return
	}
	observed, err := seenFrom(ctx, toBootstrap.NewStream)
	if err != nil {
		return
	}
	seen, networks := address.IP(observed), t.Interfaces.Networks()
	// A name, or a public address that a router forwards, cannot be judged from here.
	mayWork := func(addr multiaddr.Multiaddr) bool {
		ip := address.IP(addr)
		return !ip.IsValid() || ip == seen || address.Owns(networks.LANs, ip) || manet.IsPublicAddr(addr)
	}
	switch {
	case len(t.Announce) > 0 && !slices.ContainsFunc(t.Announce, mayWork):
		t.Log.Warn("the announced address is neither on this machine's LAN nor the one that the bootstrap sees: correct Config.Announce", "announced", t.Announce[0], "seen", seen)
	case len(t.Announce) == 0 && !address.Owns(slices.Concat(networks.LANs, networks.Virtual), seen) && !relays && !t.MapPorts:
		t.Log.Warn("this node is behind NAT or in a container, with no relay, so callers outside cannot dial it: "+
			"give the bootstrap Config.Allow or Config.Home.Relay open, or forward a port and give this node Config.Announce", "seen", seen)
	}
}
