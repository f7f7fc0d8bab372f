package node

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/net/upgrader"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/tcpreuse"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"go.uber.org/fx"
)

// newHost fills in libp2p's config itself. Importing libp2p's root package for that would link its
// default transports, WebRTC and WebTransport among them: 4 MB of binary, most of it resident.
func (n *Node) newHost() (_ host.Host, err error) {
	stack := config.Config{
		PeerKey: n.config.Identity.PrivKey(), UserAgent: "fhsnode", DisableMetrics: true,
		SecurityTransports: []config.Security{{ID: noise.ID, Constructor: noise.New}},
		Muxers:             []upgrader.StreamMuxer{{ID: yamux.ID, Muxer: newMuxer()}},
		ConnectionGater:    n.gate, DialRanker: n.rankDials, AddrsFactory: n.published,
		Relay: n.config.Home.Relay != RelayOff, NATManager: n.portMapper(),
		// Where hardly any dial of a kind succeeds, most are not made.
		UDPBlackHoleSuccessCounter:  &swarm.BlackHoleSuccessCounter{Name: "UDP", N: 100, MinSuccesses: 5},
		IPv6BlackHoleSuccessCounter: &swarm.BlackHoleSuccessCounter{Name: "IPv6", N: 100, MinSuccesses: 5},
	}
	if err := n.addTransports(&stack); err != nil {
		return nil, err
	}
	if stack.ResourceManager, err = newResourceManager(); err != nil {
		return nil, err
	}
	if stack.ConnManager, err = connmgr.NewConnManager(maxConnections/2, maxConnections*3/4); err != nil {
		return nil, errors.Join(err, stack.ResourceManager.Close())
	}
	if stack.Peerstore, err = pstoremem.NewPeerstore(); err != nil {
		return nil, errors.Join(err, stack.ResourceManager.Close(), stack.ConnManager.Close())
	}
	h, err := stack.NewNode()
	if err != nil {
		return nil, err
	}
	boundUnnamedStreams(h)
	return h, nil
}

func (n *Node) addTransports(stack *config.Config) error {
	if n.config.Transports != nil {
		return stack.Apply(n.config.Transports...)
	}
	client, server, err := n.config.tls()
	if err != nil {
		return err
	}
	newWebSocket := func(u transport.Upgrader, resources network.ResourceManager, shared *tcpreuse.ConnMgr) (*websocket.WebsocketTransport, error) {
		return websocket.New(u, resources, shared, websocket.WithTLSClientConfig(client), websocket.WithTLSConfig(server))
	}
	stack.ShareTCPListener = true
	stack.Transports = []fx.Option{provideTransport(newWebSocket), provideTransport(tcp.NewTCPTransport), provideTransport(quic.NewTransport)}
	return nil
}

func provideTransport(constructor any) fx.Option {
	return fx.Provide(fx.Annotate(constructor, fx.As(new(transport.Transport)), fx.ResultTags(`group:"transport"`)))
}

func (c *Config) tls() (client, server *tls.Config, err error) {
	const maxPEM = 16 << 20
	client = &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CertFile != "" {
		chain, chainErr := readText(c.CertFile, maxPEM)
		key, keyErr := readText(c.KeyFile, maxPEM)
		certificate, err := tls.X509KeyPair(chain, key)
		if err = cmp.Or(chainErr, keyErr, err); err != nil {
			return nil, nil, fmt.Errorf("the TLS certificate %s and key %s: %w", c.CertFile, c.KeyFile, err)
		}
		server = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	// A lab shares one self-signed certificate among its nodes, so a node trusts its own.
	for _, path := range []string{c.CAFile, c.CertFile} {
		if path == "" {
			continue
		}
		certificates, err := readText(path, maxPEM)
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
		bare, _ := peer.SplitAddr(addr)
		addrs = append(addrs, bare)
	}
	return addrs
}
