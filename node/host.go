package node

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"github.com/libp2p/go-libp2p/x/rate"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// libp2p's own limits allow one address 8 connections and a new one every 5 s, which locks out a
// household behind a router.
const (
	maxConnections       = 1024
	maxConnectionsPerIP  = 256
	connectionsPerSecond = 50
	maxStreams           = 8192
	maxStreamsPerPeer    = 2048
	// The multiplexer books a full window for each stream, used or not.
	streamWindow = 256 << 10
)

func (n *Node) newHost() (host.Host, error) {
	transports, err := n.transports()
	if err != nil {
		return nil, err
	}
	listen, err := n.listenAddrs()
	if err != nil {
		return nil, err
	}
	connections, err := connmgr.NewConnManager(maxConnections/2, maxConnections*3/4)
	if err != nil {
		return nil, err
	}
	resources, err := newResourceManager()
	if err != nil {
		return nil, errors.Join(err, connections.Close())
	}
	h, err := libp2p.New(slices.Concat([]libp2p.Option{
		libp2p.Identity(n.config.Identity.PrivKey()), libp2p.UserAgent("fhsnode"), libp2p.NoListenAddrs,
		libp2p.Security(noise.ID, noise.New), libp2p.Muxer(yamux.ID, yamux.DefaultTransport),
		libp2p.ResourceManager(resources), libp2p.ConnectionManager(connections), libp2p.ConnectionGater(n.gate),
		libp2p.SwarmOpts(swarm.WithDialRanker(n.rankDials)), libp2p.AddrsFactory(n.published), libp2p.DisableMetrics(),
	}, transports, n.homeOptions())...)
	if err != nil {
		return nil, err
	}
	boundUnnamedStreams(h)
	// One at a time: libp2p is content if any one of several works.
	for _, addr := range listen {
		if err := h.Network().Listen(addr); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot listen on %s: %w", addr, err), h.Close())
		}
	}
	return h, nil
}

func (n *Node) transports() ([]libp2p.Option, error) {
	if n.config.Transports != nil {
		return n.config.Transports, nil
	}
	client, server, err := n.config.tls()
	if err != nil {
		return nil, err
	}
	return []libp2p.Option{
		libp2p.Transport(websocket.New, websocket.WithTLSClientConfig(client), websocket.WithTLSConfig(server)),
		libp2p.Transport(tcp.NewTCPTransport), libp2p.Transport(quic.NewTransport), libp2p.ShareTCPListener(),
	}, nil
}

func (c *Config) tls() (client, server *tls.Config, err error) {
	client = &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, nil, fmt.Errorf("the TLS certificate %s and key %s: %w", c.CertFile, c.KeyFile, err)
		}
		server = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	// A lab shares one self-signed certificate among its nodes, so a node trusts its own.
	for _, path := range []string{c.CAFile, c.CertFile} {
		if path == "" {
			continue
		}
		certificates, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, fmt.Errorf("certificates to trust: %w", err)
		}
		if client.RootCAs == nil {
			if client.RootCAs, err = x509.SystemCertPool(); err != nil {
				return nil, nil, err
			}
		}
		if !client.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, nil, fmt.Errorf("%s holds no certificate in PEM form (-----BEGIN CERTIFICATE-----)", path)
		}
	}
	return client, server, nil
}

func newResourceManager() (network.ResourceManager, error) {
	all := rcmgr.ResourceLimits{
		Conns: maxConnections, ConnsInbound: maxConnections, ConnsOutbound: maxConnections, FD: maxConnections,
		Streams: maxStreams, StreamsInbound: maxStreams, StreamsOutbound: maxStreams, Memory: maxStreams * streamWindow,
	}
	one := rcmgr.ResourceLimits{
		Conns: 16, ConnsInbound: 16, ConnsOutbound: 16, FD: 16,
		Streams: maxStreamsPerPeer, StreamsInbound: maxStreamsPerPeer, StreamsOutbound: maxStreamsPerPeer, Memory: 2 * maxStreamsPerPeer * streamWindow,
	}
	limits := rcmgr.PartialLimitConfig{System: all, Transient: all, ProtocolDefault: all, ServiceDefault: all, PeerDefault: one, ProtocolPeerDefault: one}
	limitRelay(&limits)
	defaults := rcmgr.DefaultLimits
	libp2p.SetDefaultServiceLimits(&defaults)
	perIP := rate.Limit{RPS: connectionsPerSecond, Burst: maxConnectionsPerIP}
	return rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits.Build(defaults.Scale(1<<30, maxConnections))),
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

// rankDials tries plain TCP first, which costs a small box the least CPU, and a relay last.
func (n *Node) rankDials(addrs []multiaddr.Multiaddr) []network.AddrDelay {
	mayAnswer := func(addr multiaddr.Multiaddr) bool {
		lans, _ := n.interfaces.networks()
		return !isRelayed(addr) && (manet.IsPublicAddr(addr) || within(lans, ipOf(addr)))
	}
	ranked := make([]network.AddrDelay, len(addrs))
	for i, addr := range addrs {
		ranked[i].Addr = addr
		switch {
		case isRelayed(addr) && slices.ContainsFunc(addrs, mayAnswer):
			ranked[i].Delay = 300 * time.Millisecond
		case isRelayed(addr):
			ranked[i].Delay = 30 * time.Millisecond // Another network's private address is a long shot.
		case has(addr, multiaddr.P_QUIC_V1):
			ranked[i].Delay = 200 * time.Millisecond
		case isWebSocket(addr):
			ranked[i].Delay = 100 * time.Millisecond
		}
	}
	return ranked
}

func (n *Node) published(listening []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	return n.home.withCircuits(n.announced(listening))
}

func (n *Node) announced(listening []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	if len(n.addrs.announce) == 0 {
		return listening
	}
	var addrs []multiaddr.Multiaddr
	for _, addr := range n.addrs.announce {
		transport, _ := peer.SplitAddr(addr)
		addrs = append(addrs, transport)
	}
	return addrs
}

func (n *Node) listenAddrs() ([]multiaddr.Multiaddr, error) {
	c := &n.config
	if len(n.addrs.listen) > 0 || !c.serves() {
		for _, addr := range n.addrs.listen {
			if err := checkPortFree(addr); err != nil {
				return nil, fmt.Errorf("cannot listen on %s: %w; stop what uses the port, or choose another with --listen", addr, err)
			}
		}
		return n.addrs.listen, nil
	}
	ip := "127.0.0.1"
	if len(n.addrs.bootstrap) > 0 || c.Hub || c.Home.LAN || c.Home.PortMap {
		ip = "0.0.0.0"
	}
	port, err := freePort(ip, c.Port)
	if err != nil {
		return nil, err
	}
	if c.Port != 0 && port != c.Port {
		c.Log.Warn("the usual port is in use, so another is taken; fix one with --listen", "usual", c.Port, "port", port)
	}
	webSocket := "/ws"
	if c.CertFile != "" {
		webSocket = "/tls/ws"
	}
	overTCP := fmt.Sprintf("/ip4/%s/tcp/%d", ip, port)
	return parseAddrs("listen", []string{overTCP + webSocket, overTCP, fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", ip, port)})
}

// checkPortFree is needed because libp2p shares TCP ports: two nodes on one would each get half the connections.
func checkPortFree(addr multiaddr.Multiaddr) error {
	if len(addr) < 2 || !has(addr, multiaddr.P_TCP) {
		return nil
	}
	listener, err := manet.Listen(addr[:2])
	if err != nil {
		return err
	}
	return listener.Close()
}

// freePort finds a port that is free for both TCP and UDP.
func freePort(ip string, preferred int) (port int, err error) {
	for _, wanted := range []int{preferred, 0, 0, 0} {
		var listener net.Listener
		if listener, err = net.Listen("tcp4", net.JoinHostPort(ip, strconv.Itoa(wanted))); err != nil {
			continue
		}
		var packets net.PacketConn
		packets, err = net.ListenPacket("udp4", listener.Addr().String())
		_ = listener.Close()
		if addr, ok := listener.Addr().(*net.TCPAddr); ok && err == nil {
			return addr.Port, packets.Close()
		}
	}
	return 0, fmt.Errorf("no free port on %s: %w", ip, err)
}
