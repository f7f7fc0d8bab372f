package node

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

func (n *Node) listen() error {
	for _, addr := range n.addrs.listen {
		if err := checkPortFree(addr); err != nil {
			return explainListen(addr, err)
		}
	}
	// One at a time, because libp2p is content if any one of several works.
	for _, addr := range n.addrs.listen {
		if err := n.host.Network().Listen(addr); err != nil {
			return explainListen(addr, err)
		}
	}
	return n.listenFor(n.config.Token)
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
		if ipOf(n.listening[0]).String() == ip {
			return nil
		}
		port, _ = strconv.Atoi(n.listening[0][1].Value())
		if listeners, ok := n.host.Network().(*swarm.Swarm); ok {
			listeners.ListenClose(slices.DeleteFunc(listeners.ListenAddresses(), isRelayed)...)
		}
	}
	// After a move, QUIC holds its old socket for a while, so only the TCP port can stay the same.
	free, err := freePort(ip, port, len(n.listening) == 0)
	if err != nil {
		return err
	}
	if port != 0 && free != port {
		c.Log.Warn("the usual port is in use, so another is taken; fix one with --listen", "usual", port, "port", free)
	}
	overTCP, webSocket := fmt.Sprintf("/ip4/%s/tcp/%d", ip, free), "/ws"
	if c.CertFile != "" {
		webSocket = "/tls/ws"
	}
	n.listening = []multiaddr.Multiaddr{multiaddr.StringCast(overTCP + webSocket), multiaddr.StringCast(overTCP)}
	for _, addr := range n.listening {
		if err := n.host.Network().Listen(addr); err != nil {
			return explainListen(addr, err)
		}
	}
	overQUIC := func(port int) error {
		return n.host.Network().Listen(multiaddr.StringCast(fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", ip, port)))
	}
	if overQUIC(free) == nil {
		return nil
	}
	return overQUIC(0)
}

func explainListen(addr multiaddr.Multiaddr, err error) error {
	fix := "choose another address with --listen"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		fix = "stop what uses the port, or choose another with --listen"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		fix = "this machine does not have that address: listen on 0.0.0.0, and give it to --announce if it leads here"
	}
	return fmt.Errorf("cannot listen on %s: %w; %s", addr, err, fix)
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

// freePort finds a port that is free for TCP, and if asked for UDP too.
func freePort(ip string, preferred int, forUDP bool) (port int, err error) {
	for _, wanted := range []int{preferred, 0, 0, 0} {
		var listener net.Listener
		if listener, err = net.Listen("tcp4", net.JoinHostPort(ip, strconv.Itoa(wanted))); err != nil {
			continue
		}
		if addr, ok := listener.Addr().(*net.TCPAddr); ok && !forUDP {
			return addr.Port, listener.Close()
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
