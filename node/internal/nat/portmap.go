package nat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/network"
	basichost "github.com/libp2p/go-libp2p/p2p/host/basic"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/address"
)

// PortMapper is nil unless the router is to be asked for ports.
func (t *Traversal) PortMapper() config.NATManagerC {
	if !t.MapPorts {
		return nil
	}
	return func(net network.Network) basichost.NATManager {
		t.ports = &portMappers{
			tcp: basichost.NewNATManager(oneProtocol{net, multiaddr.P_TCP}),
			udp: basichost.NewNATManager(oneProtocol{net, multiaddr.P_UDP}),
		}
		return t.ports
	}
}

// ReportPortMap says what came of asking the router, which libp2p keeps to itself.
func (t *Traversal) ReportPortMap(ctx context.Context) {
	const patience = 30 * time.Second
	for start := time.Now(); backoff.Sleep(ctx, time.Second); {
		for _, addr := range (address.Reach{}).Order(t.host.Network().ListenAddresses()) {
			// The host takes up a mapping some seconds later. Until then, an invitation would lack it.
			if outside := t.ports.GetMapping(addr); outside != nil && (len(t.Announce) > 0 || multiaddr.Contains(t.host.Addrs(), outside)) {
				t.Log.Info("the router forwards a port; from outside, join through it", "bootstrap", fmt.Sprintf("%s/p2p/%s", outside, t.host.ID()))
				return
			}
		}
		if time.Since(start) > patience {
			t.Log.Warn("no router forwards a port: turn on UPnP there and restart, or forward one by hand and give Config.Announce")
			return
		}
	}
}

// UnmapPorts has the router stop forwarding. It must come before the host's Close, which cancels its own request to the router.
func (t *Traversal) UnmapPorts() error {
	if t.ports == nil {
		return nil
	}
	return t.ports.Close()
}

// portMappers has a manager for each protocol, since libp2p's deletes only one of two mappings that share a port.
type portMappers struct{ tcp, udp basichost.NATManager }

func (m *portMappers) GetMapping(addr multiaddr.Multiaddr) multiaddr.Multiaddr {
	if address.Has(addr, multiaddr.P_UDP) {
		return m.udp.GetMapping(addr)
	}
	return m.tcp.GetMapping(addr)
}

func (m *portMappers) HasDiscoveredNAT() bool {
	return m.tcp.HasDiscoveredNAT() || m.udp.HasDiscoveredNAT()
}

func (m *portMappers) Close() error { return errors.Join(m.tcp.Close(), m.udp.Close()) }

// oneProtocol is a network that shows only its TCP or only its UDP listeners.
type oneProtocol struct {
	network.Network
	protocol int
}

func (n oneProtocol) ListenAddresses() []multiaddr.Multiaddr {
	return slices.DeleteFunc(slices.Clone(n.Network.ListenAddresses()), func(addr multiaddr.Multiaddr) bool { return !address.Has(addr, n.protocol) })
}
