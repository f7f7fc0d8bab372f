package node

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

func (n *Node) listenAddrs() ([]multiaddr.Multiaddr, error) {
	c := &n.config
	if len(n.addrs.listen) > 0 || !c.serves() {
		for _, addr := range n.addrs.listen {
			if err := checkPortFree(addr); err != nil {
				return nil, explainListen(addr, err)
			}
		}
		return n.addrs.listen, nil
	}
	ip := "127.0.0.1"
	if len(n.addrs.bootstrap) > 0 || c.Hub || c.Home.LAN || c.Home.PortMap {
		ip = "0.0.0.0"
	}
	port, err := freePort(ip, c.Port)
	if err != nil {
		return nil, err
	}
	if c.Port != 0 && port != c.Port {
		c.Log.Warn("the usual port is in use, so another is taken; fix one with --listen", "usual", c.Port, "port", port)
	}
	webSocket := "/ws"
	if c.CertFile != "" {
		webSocket = "/tls/ws"
	}
	overTCP := fmt.Sprintf("/ip4/%s/tcp/%d", ip, port)
	return parseAddrs("listen", []string{overTCP + webSocket, overTCP, fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", ip, port)})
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

// freePort finds a port that is free for both TCP and UDP.
func freePort(ip string, preferred int) (port int, err error) {
	for _, wanted := range []int{preferred, 0, 0, 0} {
		var listener net.Listener
		if listener, err = net.Listen("tcp4", net.JoinHostPort(ip, strconv.Itoa(wanted))); err != nil {
			continue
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
