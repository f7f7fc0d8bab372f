package nat

import (
	"cmp"
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/flood"
)

// A relay limits how many connections it carries and how fast, and not for how long or how much:
// that would cut missions short, and gossip shuns a connection that has such a limit.
const (
	maxReservations      = 256
	maxReservationsPerIP = 64
	relayBuffer          = 16 << 10
)

// StartRelay carries others' connections, at mbit megabits a second in all. If open is false, it
// does so only for members and allowed DIDs. Calls of it and of StopRelay must not overlap.
func (t *Traversal) StartRelay(open bool, mbit int) (err error) {
	const bytesPerMegabit, defaultMbit = 1e6 / 8, 100
	if t.relay != nil {
		return nil
	}
	mbit = cmp.Or(mbit, defaultMbit)
	switch {
	case open && t.Gate.ServesAnyone():
		t.Log.Info("relaying for anyone who can connect", "mbit", mbit)
	case !t.Gate.HasSwarm():
		t.Log.Info("relaying for the allowed DIDs", "mbit", mbit)
	}
	paced := pacedHost{t.Gate.AdmittedView(t.host), t.Tasks.Life, rate.NewLimiter(rate.Limit(mbit)*bytesPerMegabit, 4*relayBuffer)}
	t.relay, err = relay.New(paced, relay.WithACL(access.RelayACL{Gate: t.Gate, Open: open, Network: t.host.Network()}), relay.WithResources(relay.Resources{
		ReservationTTL: time.Hour, MaxCircuits: flood.MaxCircuitsPerPeer, BufferSize: relayBuffer,
		MaxReservations: maxReservations, MaxReservationsPerIP: maxReservationsPerIP, MaxReservationsPerASN: maxReservations,
	}))
	return err
}

// StopRelay ends the relay, if it runs.
func (t *Traversal) StopRelay() (err error) {
	if t.relay != nil {
		err, t.relay = t.relay.Close(), nil
	}
	return err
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
