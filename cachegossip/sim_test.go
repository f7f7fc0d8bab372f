package cachegossip

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/spread"
)

// sim is real hosts on a simulated network. Each knows the others' adverts, but starts
// connected only to a bootstrap that, like Atlas, does not relay the cache's topic.
type sim struct {
	t           *testing.T
	network     *simnet.Simnet
	bootstrap   *member
	stranger    peer.ID // the one peer that private caches do not admit
	repairBytes repairMeter

	mu                     sync.Mutex
	hosts                  int
	adverts                []peer.AddrInfo
	random                 *rand.Rand
	packetLoss, gossipLoss float64
	cutBelow               int // members numbered below this cannot reach the rest
}

type member struct {
	*Cache
	host   host.Host
	pubsub *pubsub.PubSub
	stop   func()
}

type repairMeter struct {
	metrics.Reporter
	atomic.Int64
}

func (m *repairMeter) LogSentMessage(int64)                             {}
func (m *repairMeter) LogRecvMessage(int64)                             {}
func (m *repairMeter) LogRecvMessageStream(int64, protocol.ID, peer.ID) {}

func (m *repairMeter) LogSentMessageStream(size int64, id protocol.ID, _ peer.ID) {
	if id == spread.Protocol(entry.MeshOf(DefaultMesh)) {
		m.Add(size)
	}
}

func simulate(t *testing.T, test func(t *testing.T, s *sim)) {
	// Timers that fire together in a bubble can crash the race detector: go.dev/issue/78156.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		s := &sim{t: t, random: rand.New(rand.NewPCG(5, 6))}
		s.network = &simnet.Simnet{LatencyFunc: s.delay, Logger: slog.New(slog.DiscardHandler)}
		s.network.Start()
		t.Cleanup(s.network.Close)
		s.bootstrap = s.bare(200)
		test(t, s)
	})
}

// delay loses a packet by holding it for longer than any test lasts.
func (s *sim) delay(packet *simnet.Packet) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	side := func(address net.Addr) bool { return int(address.(*net.UDPAddr).IP.To4()[2]) < s.cutBelow }
	if side(packet.From) != side(packet.To) || s.random.Float64() < s.packetLoss {
		return 1000 * time.Hour
	}
	return 5 * time.Millisecond
}

// loseGossip drops whole messages, which lost packets alone never do because the transport resends them.
func (s *sim) loseGossip(_ context.Context, _ peer.ID, message *pubsub.Message) pubsub.ValidationResult {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.random.Float64() < s.gossipLoss {
		return pubsub.ValidationIgnore
	}
	return pubsub.ValidationAccept
}

func (s *sim) impair(packetLoss, gossipLoss float64, cutBelow int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packetLoss, s.gossipLoss, s.cutBelow = packetLoss, gossipLoss, cutBelow
}

// bare starts a host with identity(n) and no cache.
func (s *sim) bare(n int) *member {
	s.hosts++
	link := simnet.LinkSettings{BitsPerSecond: 100 * simlibp2p.OneMbps}
	h := simlibp2p.MustNewHost(s.t,
		libp2p.Identity(identity(n).PrivKey()),
		libp2p.ListenAddrStrings(fmt.Sprintf("/ip4/10.0.%d.%d/udp/8000/quic-v1", n, s.hosts)),
		simlibp2p.QUICSimnet(s.network, simnet.NodeBiDiLinkSettings{Downlink: link, Uplink: link}),
		libp2p.DisableIdentifyAddressDiscovery(), libp2p.DisableMetrics(),
		libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.BandwidthReporter(&s.repairBytes))
	ctx, cancel := context.WithCancel(context.Background())
	router, err := pubsub.NewGossipSub(ctx, h, pubsub.WithFloodPublish(true),
		pubsub.WithDefaultValidator(s.loseGossip, pubsub.WithValidatorInline(true)))
	must(s.t, err)
	m := &member{host: h, pubsub: router, stop: sync.OnceFunc(func() { cancel(); h.Close() })}
	s.t.Cleanup(m.stop)
	if s.bootstrap != nil {
		must(s.t, h.Connect(ctx, *host.InfoFromHost(s.bootstrap.host)))
	}
	return m
}

func (s *sim) advertise(info peer.AddrInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adverts = append(slices.DeleteFunc(s.adverts, func(old peer.AddrInfo) bool { return old.ID == info.ID }), info)
}

func (s *sim) advertised() []peer.AddrInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.adverts)
}

// join starts a cache node with identity(n).
func (s *sim) join(n int, config Config) *member {
	m := s.bare(n)
	config.Identity = identity(n)
	m.Cache = mustOpen(s.t, config)
	s.advertise(*host.InfoFromHost(m.host))
	network := Network{Host: m.host, PubSub: m.pubsub, Peers: s.advertised}
	if config.Private {
		network.Admits = func(id peer.ID) bool { return id != s.stranger }
	}
	stopRunning, stopHost := runCache(s.t, m.Cache, network), m.stop
	m.stop = sync.OnceFunc(func() {
		stopRunning()
		closeChecked(s.t, m.Cache)
		stopHost()
	})
	s.t.Cleanup(m.stop)
	return m
}

func runCache(t testing.TB, c *Cache, network Network) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx, network) }()
	return func() {
		cancel()
		must(t, <-done)
	}
}

// settle is long enough to connect, gossip and repair, and far short of a round.
func settle() { time.Sleep(5 * time.Second) }
