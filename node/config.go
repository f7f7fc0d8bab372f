package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/libp2p/go-libp2p/config"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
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
	// Listen holds multiaddrs to listen on. Without any, a node that only calls does not listen, and a Hub
	// listens on every interface. So does a provider with a Token, a Bootstrap, Home.LAN or Home.PortMap.
	// Any other provider listens on loopback.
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
	// Name is what peers see. If it is empty, members see the host's name and others only its role.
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
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	switch {
	case c.Slots < 0:
		return parsed, errors.New("the number of slots must be at least 1")
	case c.Port < 0 || c.Port > 65535:
		return parsed, fmt.Errorf("there is no port %d", c.Port)
	case c.Home.RelayMbit < 0:
		return parsed, errors.New("the relay's rate must be at least 1 megabit a second")
	case len(c.Name) > maxName:
		return parsed, fmt.Errorf("the name has %d bytes; the limit is %d", len(c.Name), maxName)
	case (c.CertFile == "") != (c.KeyFile == ""):
		return parsed, errors.New("TLS needs both a certificate and its key: give Config.CertFile and Config.KeyFile")
	}
	if err := c.Token.validate(); err != nil {
		return parsed, err
	}
	for _, did := range access.WithoutGroups(slices.Concat(c.Allow, c.Providers)) {
		if _, err := did.PublicKey(); err != nil {
			return parsed, err
		}
	}
	bootstrap, bootstrapErr := address.Parse("bootstrap", c.Bootstrap)
	announce, announceErr := address.Parse("announce", c.Announce)
	listen, listenErr := address.Parse("listen", c.Listen)
	if slices.ContainsFunc(listen, address.IsTLS) && c.CertFile == "" {
		return parsed, errors.New("listening with TLS needs a certificate: give Config.CertFile and Config.KeyFile")
	}
	return addresses{bootstrap, listen, announce}, cmp.Or(bootstrapErr, announceErr, listenErr)
}

// serves reports whether others are meant to reach the node.
func (c *Config) serves() bool { return c.Service != nil || c.Hub || len(c.Listen) > 0 }

// HomeNetwork is how a node gets through home routers. With the zero value, a provider can be reached
// through any of its bootstrap nodes that relays, and relayed peers try to punch a direct way.
type HomeNetwork struct {
	Relay RelayMode
	// RelayMbit caps what the node relays for all others together, in megabits a second. The default is 100.
	RelayMbit int
	// LAN finds, and is found by, the nodes on the local network that have it set too.
	LAN bool
	// PortMap asks the router to forward the node's ports, by UPnP.
	PortMap bool
}

// RelayMode says whether a node carries others' connections. It never does for a DID that Allow shuts out.
type RelayMode int

const (
	// RelayAuto relays for members and allowed DIDs, if the node has a Token or is a Hub with an Allow list.
	RelayAuto RelayMode = iota
	// RelayOpen relays for whoever may connect.
	RelayOpen
	// RelayOff neither relays nor uses a relay.
	RelayOff
)

// relays reports whether a node with that token carries others' connections.
func (c *Config) relays(token *Token) bool {
	forInsiders := (c.Hub && len(access.WithoutGroups(c.Allow)) > 0) || (c.serves() && token != nil)
	return c.Home.Relay == RelayOpen || (c.Home.Relay == RelayAuto && forInsiders)
}
