package nodetest

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/marcopolo/simnet"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	simulatedLatency   = 2 * time.Millisecond
	simulatedBandwidth = 1_000_000_000
)

// Simulate runs test in simulated time, on a swarm of real hosts over a simulated network, where
// ten minutes cost a fraction of a second. A node that is started again keeps its address.
func Simulate(t *testing.T, test func(*testing.T, *Swarm)) {
	t.Helper()
	// With more, timers that fire together upset the race detector: https://go.dev/issue/78156.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		world := &world{
			network: &simnet.Simnet{LatencyFunc: simnet.StaticLatency(simulatedLatency), Logger: slog.New(slog.DiscardHandler)},
			links:   make(map[string]*Link), ips: make(map[proto.DID]net.IP), random: rand.New(rand.NewPCG(1, 2)),
		}
		world.network.Start()
		t.Cleanup(func() {
			world.network.Close()
			time.Sleep(5 * time.Minute) // Some of libp2p's goroutines end only at their next tick.
		})
		s := &Swarm{tb: t, place: world.place, world: world}
		s.Hub = s.Start(node.Config{Name: "hub", Hub: true})
		test(t, s)
	})
}

type world struct {
	network *simnet.Simnet

	mu     sync.Mutex
	links  map[string]*Link
	ips    map[proto.DID]net.IP
	random *rand.Rand
}

// Link is one run of a node's cable to the simulated network.
type Link struct {
	net.PacketConn
	world *world
	ip    net.IP
	sent  atomic.Int64

	// The world's lock guards these.
	cut  bool
	side int
	loss float64
}

// StartElsewhere is Start at a new simulated address, even if the node's identity has one.
func (s *Swarm) StartElsewhere(config node.Config) *Member {
	s.tb.Helper()
	s.world.mu.Lock()
	delete(s.world.ips, config.Identity.DID())
	s.world.mu.Unlock()
	return s.Start(config)
}

func (w *world) place(config *node.Config) *Link {
	if config.Identity == nil {
		config.Identity = proto.NewIdentity()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	ip := w.ips[config.Identity.DID()]
	if ip == nil {
		ip = net.IPv4(10, 1, byte(len(w.links)/250), byte(1+len(w.links)%250))
		w.ips[config.Identity.DID()] = ip
	}
	link := &Link{world: w, ip: ip}
	w.links[ip.String()] = link
	if config.Service != nil || config.Hub {
		config.Listen = []string{fmt.Sprintf("/ip4/%s/udp/4001/quic-v1", ip)}
	}
	config.Transports = []libp2p.Option{libp2p.Transport(libp2pquic.NewTransport), libp2p.QUICReuse(link.connManager)}
	return link
}

func (l *Link) connManager(life fx.Lifecycle, resetKey quic.StatelessResetKey, tokenKey quic.TokenGeneratorKey, _ ...quicreuse.Option) (*quicreuse.ConnManager, error) {
	manager, err := quicreuse.NewConnManager(resetKey, tokenKey, quicreuse.OverrideListenUDP(l.listen),
		quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return l, nil }))
	if err == nil {
		life.Append(fx.StopHook(manager.Close))
	}
	return manager, err
}

// PreferredSourceIPForDestination implements quicreuse.SourceIPSelector.
func (l *Link) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) { return l.ip, nil }

func (l *Link) listen(_ string, addr *net.UDPAddr) (net.PacketConn, error) {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	speed := simnet.LinkSettings{BitsPerSecond: simulatedBandwidth}
	l.PacketConn = l.world.network.NewEndpoint(&net.UDPAddr{IP: l.ip, Port: max(addr.Port, 4001)}, simnet.NodeBiDiLinkSettings{Downlink: speed, Uplink: speed})
	return l, nil
}

// WriteTo drops what a cut, a partition or the loss rate would.
func (l *Link) WriteTo(packet []byte, to net.Addr) (int, error) {
	l.sent.Add(int64(len(packet)))
	host, _, _ := net.SplitHostPort(to.String())
	l.world.mu.Lock()
	far := l.world.links[host]
	lost := far == nil || l.cut || far.cut || l.side != far.side || l.world.random.Float64() < l.loss
	l.world.mu.Unlock()
	if lost {
		return len(packet), nil
	}
	return l.PacketConn.WriteTo(packet, to)
}

func (l *Link) change(edit func()) {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	edit()
}

// Cut pulls the cable. A node that is stopped after that has crashed, as far as the others can tell.
func (l *Link) Cut() { l.change(func() { l.cut = true }) }

// Mend plugs the cable in again.
func (l *Link) Mend() { l.change(func() { l.cut = false }) }

// SetSide partitions the network: packets pass only between links on the same side. All start on side 0.
func (l *Link) SetSide(side int) { l.change(func() { l.side = side }) }

// SetLoss drops that share of the packets that the node sends.
func (l *Link) SetLoss(share float64) { l.change(func() { l.loss = share }) }

// Sent is how many bytes the node has sent.
func (l *Link) Sent() int64 { return l.sent.Load() }
