package node

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/config"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

// Config sets up a Node.
type Config struct {
	// Identity is the node's key. Keep it with LoadIdentity: Atlas stops gossiping with an address
	// that shows a dozen identities within an hour. Nil makes a new one.
	Identity *proto.Identity
	// DataDir, if set, is where the node remembers peers, to rejoin through when the bootstrap is gone.
	DataDir string

	// Token makes the node a member of a private swarm. Without a Bootstrap, it then deals only with
	// the other members, and with those that Allow and Providers name.
	Token *Token
	// Bootstrap holds the multiaddrs, or HOST:PORT, of nodes in an FHS network, which the node joins and serves.
	Bootstrap []string
	// Local, if set, is asked every second for the multiaddrs of the user's own nodes on this machine. The node
	// connects to them and trusts them. A bare /p2p/ID is trusted and not dialled. At a loopback address with no
	// peer id, whoever answers is trusted, or with a Token only a member.
	Local func() []string
	// Listen holds multiaddrs to listen on. Without any, a node that only calls does not listen; a
	// provider listens on loopback, or on every interface with a Token, a Bootstrap, Home.LAN or Home.PortMap, as a Hub always does.
	Listen []string
	// Port is tried first when Listen is empty. Any free one is taken if it is zero or in use.
	Port int
	// Announce, if set, replaces the addresses that the node tells others.
	Announce []string
	// CertFile and KeyFile serve /tls/ws. CAFile holds certificates to trust beside the system's.
	CertFile, KeyFile, CAFile string
	// Hub is for a node that is there to be others' bootstrap.
	Hub bool
	// Home is how the node gets through home routers.
	Home HomeNetwork

	// Service, if set, makes the node a provider.
	Service mission.Service
	// Name is what peers see. If it is empty, members see the host's name and others see none.
	Name string
	// Visibility is COMMUNITY unless set.
	Visibility proto.Visibility
	// Slots, if set, replaces what the Service reports.
	Slots int
	// Tags go into the Beacon, beside the Service's. Only members see MemberTags.
	Tags, MemberTags []string

	// Allow, if set, closes the node to all but members and these DIDs, though its bootstrap nodes may
	// still carry gossip. It may also hold Members, which adds no one, or Anyone, which opens the node.
	Allow []proto.DID
	// Providers are the only ones that the node's Caller sends content to: DIDs, Members or Anyone. If it is
	// empty, they are the members, the Local nodes, and each Bootstrap whose address ends in its peer id.
	Providers []proto.DID

	// Transports replaces WebSocket, TCP and QUIC, as a simulated network needs. It takes libp2p.Transport options.
	Transports []config.Option
	// Log is silent if nil.
	Log *slog.Logger
}

const maxName = 100

// addresses are a Config's multiaddrs, parsed.
type addresses struct {
	bootstrap, listen, announce []multiaddr.Multiaddr
}

// validate checks the Config and fills in its defaults.
func (c *Config) validate() (parsed addresses, err error) {
	if c.Identity == nil {
		c.Identity = proto.NewIdentity()
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	switch {
	case c.Slots < 0:
		return parsed, errors.New("the number of slots must be at least 1")
	case len(c.Name) > maxName:
		return parsed, fmt.Errorf("the name has %d bytes; the limit is %d", len(c.Name), maxName)
	case (c.CertFile == "") != (c.KeyFile == ""):
		return parsed, errors.New("TLS needs both a certificate and its key: give --tls-cert and --tls-key")
	}
	if err := errors.Join(c.Home.validate(), c.Token.validate()); err != nil {
		return parsed, err
	}
	for _, did := range access.WithoutGroups(slices.Concat(c.Allow, c.Providers)) {
		if _, err := did.PublicKey(); err != nil {
			return parsed, err
		}
	}
	if parsed.bootstrap, err = parseAddrs("bootstrap", c.Bootstrap); err != nil {
		return parsed, err
	}
	if parsed.announce, err = parseAddrs("announce", c.Announce); err != nil {
		return parsed, err
	}
	if parsed.listen, err = parseAddrs("listen", c.Listen); err != nil {
		return parsed, err
	}
	for _, addr := range parsed.listen {
		if isTLS(addr) && c.CertFile == "" {
			return parsed, fmt.Errorf("listening on %s needs a certificate: give --tls-cert and --tls-key", addr)
		}
	}
	return parsed, nil
}

func parseAddrs(kind string, texts []string) ([]multiaddr.Multiaddr, error) {
	var addrs []multiaddr.Multiaddr
	for _, text := range texts {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		addr, err := multiaddr.NewMultiaddr(text)
		if host, port, notHostPort := net.SplitHostPort(text); err != nil && notHostPort == nil && host != "" && kind != "listen" && kind != "announce" {
			addr, err = tcpAddr(host, port)
		}
		if err != nil || !has(addr, multiaddr.P_TCP) && !has(addr, multiaddr.P_QUIC_V1) && !has(addr, multiaddr.P_DNSADDR) {
			return nil, fmt.Errorf("the %s address %q is not a multiaddr such as /ip4/192.168.1.10/tcp/4001/ws", kind, text)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

func tcpAddr(host, port string) (multiaddr.Multiaddr, error) {
	family := "dns"
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is4() {
		family = "ip4"
	} else if err == nil {
		family = "ip6"
	}
	return multiaddr.NewMultiaddr(fmt.Sprintf("/%s/%s/tcp/%s", family, host, port))
}

// serves reports whether others are meant to reach the node.
func (c *Config) serves() bool { return c.Service != nil || c.Hub || len(c.Listen) > 0 }
