package node

import (
	"errors"
	"fmt"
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
	// libp2p shares TCP ports, so two nodes on one would each get half the connections.
	for _, addr := range n.addrs.listen {
		if _, err := tryPort(addr[:min(2, len(addr))]); err != nil && address.Has(addr, multiaddr.P_TCP) {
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
	ip, port, webSocket := "127.0.0.1", strconv.Itoa(c.Port), "/ws"
	if token != nil || len(n.addrs.bootstrap) > 0 || c.Hub || c.Home.LAN || c.Home.PortMap {
		ip = "0.0.0.0"
	}
	if c.CertFile != "" {
		webSocket = "/tls/ws"
	}
	if n.listening != nil && n.listening[0].Value() == ip {
		return nil
	} else if listeners, ok := n.host.Network().(*swarm.Swarm); ok && n.listening != nil {
		port = n.listening[1].Value()
		listeners.ListenClose(slices.DeleteFunc(listeners.ListenAddresses(), address.IsRelayed)...)
	}
	at := func(rest string) multiaddr.Multiaddr { return multiaddr.StringCast("/ip4/" + ip + rest) }
	overTCP, err := tryPort(at("/tcp/" + port))
	if err != nil {
		overTCP, err = tryPort(at("/tcp/0"))
		c.Log.Warn("the usual port is in use, so another is taken; fix one with Config.Listen", "usual", port, "addr", overTCP)
	}
	if err != nil {
		return fmt.Errorf("no free port on %s: %w", ip, err)
	}
	n.listening, port = overTCP, overTCP[1].Value()
	// The UDP port may be another program's. After a move it is QUIC's own, which holds its old socket for a while.
	if err := listenOn(n.host, at("/tcp/"+port+webSocket), overTCP); err != nil || listenOn(n.host, at("/udp/"+port+"/quic-v1")) == nil {
		return err
	}
	return listenOn(n.host, at("/udp/0/quic-v1"))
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

// tryPort listens on a TCP address for a moment, and returns it with the port that it got.
func tryPort(addr multiaddr.Multiaddr) (multiaddr.Multiaddr, error) {
	listener, err := manet.Listen(addr)
	if err != nil {
		return nil, err
	}
	return listener.Multiaddr(), listener.Close()
}

// Addrs returns the addresses by which others can join through this node, the best first.
// Each ends in its peer id.
func (n *Node) Addrs() []string { return missionSwarm{n}.AddrsFor("", nil) }
