package node

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/node/internal/access"
)

// A relay limits how many connections it carries and how fast, and not for how long or how much:
// that would cut missions short, and gossip shuns a connection that has such a limit.
const (
	maxReservations      = 256
	maxReservationsPerIP = 64
	maxCircuits          = 512
	maxCircuitsPerPeer   = 64
	relayBuffer          = 16 << 10
)

func (n *Node) newRelay() (*relay.Relay, error) {
	const bytesPerMegabit = 1e6 / 8
	pace := rate.NewLimiter(rate.Limit(n.config.Home.RelayMbit)*bytesPerMegabit, 4*relayBuffer)
	acl := access.RelayACL{Gate: n.gate, Open: n.config.Home.Relay == RelayOpen, Hidden: n.hidden}
	return relay.New(pacedHost{n.admitted, n.life, pace}, relay.WithACL(acl), relay.WithResources(relay.Resources{
		ReservationTTL: time.Hour, MaxCircuits: maxCircuitsPerPeer, BufferSize: relayBuffer,
		MaxReservations: maxReservations, MaxReservationsPerIP: maxReservationsPerIP, MaxReservationsPerASN: maxReservations,
	}))
}

// pacedHost slows the streams that it accepts. Both directions of a circuit pass through one of those.
type pacedHost struct {
	host.Host
	life context.Context
	pace *rate.Limiter
}

func (h pacedHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(stream network.Stream) { handler(pacedStream{stream, h}) })
}

type pacedStream struct {
	network.Stream
	host pacedHost
}

func (s pacedStream) Read(buffer []byte) (int, error) {
	size, err := s.Stream.Read(buffer)
	if err != nil {
		return size, err
	}
	return size, s.host.pace.WaitN(s.host.life, size)
}

func (s pacedStream) Write(data []byte) (int, error) {
	if err := s.host.pace.WaitN(s.host.life, len(data)); err != nil {
		return 0, err
	}
	return s.Stream.Write(data)
}
