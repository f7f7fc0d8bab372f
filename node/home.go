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
	// RelayAuto relays if the node is a Hub with an Allow list.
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
func (c *Config) relays() bool {
	return c.Home.Relay == RelayOpen || (c.Home.Relay == RelayAuto && c.Hub && len(c.Allow) > 0)
}

// home is what a node runs for its HomeNetwork. Parts that are not in use are nil.
type home struct {
	relay   *relay.Relay
	puncher *holepunch.Service
	ports   basichost.NATManager

	// circuits are the node's addresses at the relays that hold a place for it.
	mu       sync.Mutex
	circuits []multiaddr.Multiaddr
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
	if n.config.Home.Relay == RelayOff {
		return nil
	}
	if n.home.puncher, err = n.newPuncher(); err != nil || !n.config.relays() {
		return err
	}
	if n.home.relay, err = n.newRelay(); err != nil {
		return err
	}
	if len(n.config.Allow) > 0 {
		n.config.Log.Info("relaying for the allowed DIDs", "mbit", n.config.Home.RelayMbit)
	} else {
		n.config.Log.Info("relaying for anyone who can connect", "mbit", n.config.Home.RelayMbit)
	}
	return nil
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
