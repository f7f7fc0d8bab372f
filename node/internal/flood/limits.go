// Package flood bounds what peers can make a node hold or do. libp2p's resource manager sets the outer
// limits. Each defence around gossip names the abuse test that fails without it.
package flood

import (
	"time"

	"github.com/libp2p/go-libp2p-kad-dht/amino"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/libp2p/go-libp2p/x/rate"
)

// libp2p's own limits allow one address 8 connections and a new one every 5 s, which locks out a
// household behind a router.
const (
	MaxConnections       = 1024
	maxConnectionsPerIP  = 256
	connectionsPerSecond = 50
	maxCircuits          = 512
	MaxCircuitsPerPeer   = 64
	maxStreams           = 8192
	maxStreamsPerPeer    = 2048
	// The multiplexer books a full window for each stream, used or not.
	streamWindow = 256 << 10
)

// NewResourceManager returns a node's limits. perConnection names its own protocols that run once on each connection.
func NewResourceManager(perConnection ...protocol.ID) (network.ResourceManager, error) {
	all := rcmgr.ResourceLimits{
		Conns: MaxConnections, ConnsInbound: MaxConnections, ConnsOutbound: MaxConnections, FD: MaxConnections,
		Streams: maxStreams, StreamsInbound: maxStreams, StreamsOutbound: maxStreams, Memory: maxStreams * streamWindow,
	}
	one := rcmgr.ResourceLimits{
		Conns: 16, ConnsInbound: 16, ConnsOutbound: 16, FD: 16,
		Streams: maxStreamsPerPeer, StreamsInbound: maxStreamsPerPeer, StreamsOutbound: maxStreamsPerPeer, Memory: 2 * maxStreamsPerPeer * streamWindow,
	}
	limits := rcmgr.PartialLimitConfig{System: all, Transient: all, ProtocolDefault: all, ServiceDefault: all, PeerDefault: one, ProtocolPeerDefault: one}
	limitServices(&limits, perConnection)
	perIP := rate.Limit{RPS: connectionsPerSecond, Burst: maxConnectionsPerIP}
	return rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits.Build(rcmgr.DefaultLimits.Scale(1<<30, MaxConnections))),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: maxConnectionsPerIP}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: maxConnectionsPerIP}}),
		rcmgr.WithConnRateLimiters(&rate.Limiter{SubnetRateLimiter: rate.SubnetLimiter{
			IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: perIP}},
			IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: perIP}},
			GracePeriod:      time.Minute,
		}}))
}

// limitServices bounds the streams of libp2p's own protocols, in all and for one peer.
func limitServices(limits *rcmgr.PartialLimitConfig, perConnection []protocol.ID) {
	streams := func(count rcmgr.LimitVal) rcmgr.ResourceLimits {
		return rcmgr.ResourceLimits{Streams: count, StreamsInbound: count, StreamsOutbound: count, Memory: rcmgr.LimitVal64(count) * streamWindow}
	}
	limits.Service, limits.ServicePeer = map[string]rcmgr.ResourceLimits{}, map[string]rcmgr.ResourceLimits{}
	limits.Protocol, limits.ProtocolPeer = map[protocol.ID]rcmgr.ResourceLimits{}, map[protocol.ID]rcmgr.ResourceLimits{}
	limit := func(all, one rcmgr.LimitVal, service string, protocols ...protocol.ID) {
		limits.Service[service], limits.ServicePeer[service] = streams(all), streams(one)
		for _, id := range protocols {
			limits.Protocol[id], limits.ProtocolPeer[id] = streams(all), streams(one)
		}
	}
	// No connection joins gossip until it is identified, so pushes that stall must not take that room.
	limit(2*MaxConnections, 32, identify.ServiceName, identify.ID)
	limits.Protocol[identify.IDPush], limits.ProtocolPeer[identify.IDPush] = streams(256), streams(8)
	limit(2*MaxConnections, 32, "fhsnode.membership", perConnection...)
	limit(MaxConnections, 8, "fhsnode.dht", amino.ProtocolID)
	limit(128, 4, ping.ServiceName, ping.ID)
	limit(80, 2, holepunch.ServiceName, holepunch.Protocol)
	limit(2*maxCircuits, 2*MaxCircuitsPerPeer, relay.ServiceName, circuit.ProtoIDv2Hop, circuit.ProtoIDv2Stop) // A circuit takes two.
}
