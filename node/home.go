package node

import (
	"cmp"
	"errors"
	"sync"

	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/network"
	basichost "github.com/libp2p/go-libp2p/p2p/host/basic"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/node/internal/access"
)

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

func (h *HomeNetwork) validate() error {
	const defaultRelayMbit = 100
	if h.RelayMbit < 0 {
		return errors.New("the relay's rate must be at least 1 megabit a second")
	}
	h.RelayMbit = cmp.Or(h.RelayMbit, defaultRelayMbit)
	return nil
}

// relays reports whether the node carries others' connections.
func (n *Node) relays() bool {
	c := &n.config
	forInsiders := (c.Hub && len(access.WithoutGroups(c.Allow)) > 0) || (c.serves() && n.Token() != nil)
	return c.Home.Relay == RelayOpen || (c.Home.Relay == RelayAuto && forInsiders)
}

// home is what a node runs for its HomeNetwork. Parts that are not in use are nil.
type home struct {
	relay   *relay.Relay
	puncher *holepunch.Service
	ports   basichost.NATManager

	// circuits are the node's addresses at the relays that hold a place for it.
	mu       sync.Mutex
	circuits []circuitAddr
}

// circuitAddr is hidden if its relay is a member that outsiders must not learn of.
type circuitAddr struct {
	addr   multiaddr.Multiaddr
	hidden bool
}

func (n *Node) portMapper() config.NATManagerC {
	if !n.config.Home.PortMap {
		return nil
	}
	return func(net network.Network) basichost.NATManager {
		n.home.ports = basichost.NewNATManager(net)
		return n.home.ports
	}
}

func (n *Node) openHome() (err error) {
	if n.config.Home.Relay != RelayOff {
		n.home.puncher, err = n.newPuncher()
	}
	return err
}

// setRelay starts or stops the relay, as the node's Token now requires.
func (n *Node) setRelay() (err error) {
	running := n.home.relay
	if running != nil && !n.relays() {
		n.home.relay = nil
		return running.Close()
	}
	if running != nil || !n.relays() {
		return nil
	}
	switch {
	case n.config.Home.Relay == RelayOpen && n.gate.ServesAnyone():
		n.config.Log.Info("relaying for anyone who can connect", "mbit", n.config.Home.RelayMbit)
	case n.Token() == nil:
		n.config.Log.Info("relaying for the allowed DIDs", "mbit", n.config.Home.RelayMbit)
	default:
		n.config.Log.Debug("relaying for members", "mbit", n.config.Home.RelayMbit)
	}
	n.home.relay, err = n.newRelay()
	return err
}

func (h *home) close() (err error) {
	if h.relay != nil {
		err = h.relay.Close()
	}
	if h.puncher != nil {
		err = errors.Join(err, h.puncher.Close())
	}
	return err
}

func (n *Node) identifier() identify.IDService {
	return n.host.(interface{ IDService() identify.IDService }).IDService() // libp2p makes no other kind.
}
