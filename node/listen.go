package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/node/internal/address"
)

func (n *Node) listen() error {
	for _, addr := range n.addrs.listen {
		if err := checkPortFree(addr); err != nil {
			return explainListen(addr, err)
		}
	}
	if err := listenOn(n.host, n.addrs.listen...); err != nil {
		return err
	}
	return n.listenFor(n.config.Token)
}

// listenOn takes one address at a time, because libp2p is content if any one of several works.
func listenOn(h host.Host, addrs ...multiaddr.Multiaddr) error {
	for _, addr := range addrs {
		if err := h.Network().Listen(addr); err != nil {
			return explainListen(addr, err)
		}
	}
	return nil
}

// listenFor moves a provider that was given no address between loopback and every interface, as its token requires.
func (n *Node) listenFor(token *Token) error {
	c := &n.config
	if len(n.addrs.listen) > 0 || !c.serves() {
		return nil
	}
	ip, port := "127.0.0.1", c.Port
	if token != nil || len(n.addrs.bootstrap) > 0 || c.Hub || c.Home.LAN || c.Home.PortMap {
		ip = "0.0.0.0"
	}
	if len(n.listening) > 0 {
		if address.IP(n.listening[0]).String() == ip {
			return nil
		}
		port, _ = strconv.Atoi(n.listening[0][1].Value())
		if listeners, ok := n.host.Network().(*swarm.Swarm); ok {
			listeners.ListenClose(slices.DeleteFunc(listeners.ListenAddresses(), address.IsRelayed)...)
		}
	}
	free, err := freePort(ip, port)
	if err != nil {
		return err
	}
	if port != 0 && free != port {
		c.Log.Warn("the usual port is in use, so another is taken; fix one with Config.Listen", "usual", port, "port", free)
	}
	overTCP, webSocket := fmt.Sprintf("/ip4/%s/tcp/%d", ip, free), "/ws"
	if c.CertFile != "" {
		webSocket = "/tls/ws"
	}
	n.listening = []multiaddr.Multiaddr{multiaddr.StringCast(overTCP + webSocket), multiaddr.StringCast(overTCP)}
	overQUIC := func(port int) multiaddr.Multiaddr {
		return multiaddr.StringCast(fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", ip, port))
	}
	// The UDP port may be another program's. After a move it is QUIC's own, which holds its old socket for a while.
	if err := listenOn(n.host, n.listening...); err != nil || listenOn(n.host, overQUIC(free)) == nil {
		return err
	}
	return listenOn(n.host, overQUIC(0))
}

func explainListen(addr multiaddr.Multiaddr, err error) error {
	fix := "choose another address with Config.Listen"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		fix = "stop what uses the port, or choose another with Config.Listen"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		fix = "this machine does not have that address: listen on 0.0.0.0, and give it to Config.Announce if it leads here"
	}
	return fmt.Errorf("cannot listen on %s: %w; %s", addr, err, fix)
}

// checkPortFree is needed because libp2p shares TCP ports: two nodes on one would each get half the connections.
func checkPortFree(addr multiaddr.Multiaddr) error {
	if len(addr) < 2 || !address.Has(addr, multiaddr.P_TCP) {
		return nil
	}
	listener, err := manet.Listen(addr[:2])
	if err != nil {
		return err
	}
	return listener.Close()
}

// freePort returns the preferred TCP port if it is free, and otherwise any that is.
func freePort(ip string, preferred int) (int, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(ip), Port: preferred})
	if err != nil && preferred != 0 {
		return freePort(ip, 0)
	} else if err != nil {
		return 0, fmt.Errorf("no free port on %s: %w", ip, err)
	}
	return int(netip.MustParseAddrPort(listener.Addr().String()).Port()), listener.Close()
}

// Addrs returns the addresses by which others can join through this node, the best first.
// Each ends in its peer id.
func (n *Node) Addrs() []string { return missionSwarm{n}.AddrsFor("", nil) }
