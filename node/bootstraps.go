package node

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/node/internal/connect"
)

// BootstrapState is how the node stands with one of its bootstrap addresses.
type BootstrapState struct {
	Addr      string
	Connected bool
	// Err names the step at which the last dial failed, and its fix.
	Err error
}

// Bootstraps returns the state of each bootstrap address.
func (n *Node) Bootstraps() []BootstrapState {
	outcomes, _ := n.bootstraps.Outcomes()
	states := make([]BootstrapState, len(n.addrs.bootstrap))
	for i, addr := range n.addrs.bootstrap {
		states[i].Addr = addr.String()
		for _, outcome := range outcomes {
			if outcome.Origin == connect.Configured && outcome.Addr == states[i].Addr {
				states[i].Connected, states[i].Err = n.dialer.Connected(outcome.ID), outcome.Err
			}
		}
	}
	return states
}

// listBootstraps returns the addresses to stay connected to: the Config's, the Token's and the local ones.
func (n *Node) listBootstraps() (listed []connect.Bootstrap) {
	token := n.Token()
	for _, addr := range n.addrs.bootstrap {
		listed = append(listed, connect.Bootstrap{Addr: addr.String(), Origin: connect.Configured})
	}
	for _, addr := range token.Addrs() {
		listed = append(listed, connect.Bootstrap{Addr: addr, Origin: connect.Member, Swarm: token.ID()})
	}
	if n.config.Local == nil {
		return listed
	}
	for _, text := range n.config.Local() {
		addr, err := multiaddr.NewMultiaddr(text)
		_, id := peer.SplitAddr(addr)
		switch {
		case err != nil || (id == "" && !manet.IsIPLoopback(addr)):
		case id == "" && token != nil:
			listed = append(listed, connect.Bootstrap{Addr: text, Origin: connect.Member, Swarm: token.ID()})
		default:
			listed = append(listed, connect.Bootstrap{Addr: text, Origin: connect.Local})
		}
	}
	return listed
}

// entrances names the ways by which a node comes into its open network.
func entrances(config Config, addrs addresses) (names []string) {
	ways := addrs.bootstrap
	if len(ways) == 0 {
		ways = addrs.listen
	}
	for _, addr := range ways {
		names = append(names, addr.String())
	}
	if config.Hub && len(ways) == 0 {
		names = []string{"hub"}
	}
	if config.Home.LAN {
		names = append(names, "lan") // So its finds are forgotten once it is off.
	}
	return names
}
