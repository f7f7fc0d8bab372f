package node

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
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
	"go.uber.org/fx"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/node/internal/flood"
)

// newHost fills in libp2p's config itself. Importing libp2p's root package for that would link its
// default transports, WebRTC and WebTransport among them: 4 MB of binary, most of it resident.
func (n *Node) newHost() (host.Host, error) {
	muxer := *yamux.DefaultTransport
	muxer.MaxStreamWindowSize = 1 << 20 // This much unread allows 10 MB/s at 100 ms. libp2p would let it be 16 MiB.
	stack := config.Config{
		PeerKey: n.config.Identity.PrivKey(), UserAgent: "fhsnode", DisableMetrics: true,
		SecurityTransports: []config.Security{{ID: noise.ID, Constructor: noise.New}},
		Muxers:             []upgrader.StreamMuxer{{ID: yamux.ID, Muxer: &muxer}},
		ConnectionGater:    n.gate, DialRanker: n.interfaces.RankDials, AddrsFactory: n.nat.Addrs,
		Relay: n.nat.UseRelays, NATManager: n.nat.PortMapper(),
		// Where hardly any dial of a kind succeeds, most are not made.
		UDPBlackHoleSuccessCounter:  &swarm.BlackHoleSuccessCounter{Name: "UDP", N: 100, MinSuccesses: 5},
		IPv6BlackHoleSuccessCounter: &swarm.BlackHoleSuccessCounter{Name: "IPv6", N: 100, MinSuccesses: 5},
	}
	if err := n.config.addTransports(&stack); err != nil {
		return nil, err
	}
	var failures [3]error
	stack.ResourceManager, failures[0] = flood.NewResourceManager(access.Protocol, connect.DuplicateProtocol)
	stack.ConnManager, failures[1] = connmgr.NewConnManager(flood.MaxConnections/2, flood.MaxConnections*3/4)
	stack.Peerstore, failures[2] = pstoremem.NewPeerstore()
	if err := errors.Join(failures[:]...); err != nil {
		return nil, err // They fail only for settings that are fixed here.
	}
	return stack.NewNode()
}

func (c *Config) addTransports(stack *config.Config) error {
	if c.Transports != nil {
		return stack.Apply(c.Transports...)
	}
	client, server, err := c.tls()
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
		if err := cmp.Or(chainErr, keyErr, err); err != nil {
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
			system, _ := x509.SystemCertPool() // A machine may have none.
			client.RootCAs = cmp.Or(system, x509.NewCertPool())
		}
		if !client.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, nil, fmt.Errorf("%s holds no certificate in PEM form (-----BEGIN CERTIFICATE-----)", path)
		}
	}
	return client, server, nil
}
