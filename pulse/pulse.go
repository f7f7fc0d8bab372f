// Package pulse keeps a mission's stream alive, and notices when its peer is gone, on a timer of
// its own: a mission that computes for minutes does not delay a ping or a pong.
package pulse

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/wake"
)

const (
	// Heartbeat is the time between pings while a mission runs.
	Heartbeat = 10 * time.Second
	// Lease is how long a peer may stay silent. Any byte from it renews the lease.
	Lease = 30 * time.Second
)

// ErrLeaseExpired is what Run returns when the peer has been silent for too long.
var ErrLeaseExpired = errors.New("the peer stayed silent for a whole lease")

// Sender writes Pulse frames to the stream.
type Sender interface {
	Ping() error
	Pong() error
}

// Pulse watches one stream. Its methods may be called from any goroutine, and only Run blocks.
type Pulse struct {
	wake chan struct{}

	mu              sync.Mutex
	lease, patience time.Duration
	heard           time.Time
	nextPing        time.Time // Zero until the mission runs.
	peerPulses      bool
	pongsOwed       int
}

// New starts a lease. Stock Navigators never pulse, so during a mission the lease binds only a peer
// that has. One that has not may stay silent for patience, or for ever if that is zero.
func New(patience time.Duration) *Pulse {
	return &Pulse{wake: make(chan struct{}, 1), lease: Lease, patience: cmp.Or(patience, math.MaxInt64), heard: time.Now()}
}

// Heard renews the lease.
func (p *Pulse) Heard() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heard = time.Now()
}

// Pinged notes a ping, which Run then answers.
func (p *Pulse) Pinged() { p.change(func() { p.peerPulses, p.pongsOwed = true, p.pongsOwed+1 }) }

// Ponged notes a pong.
func (p *Pulse) Ponged() { p.change(func() { p.peerPulses = true }) }

// Begin notes that the mission runs. Pings start only now: other providers refuse one before the request.
func (p *Pulse) Begin() { p.change(func() { p.nextPing = time.Now().Add(Heartbeat) }) }

// Extend adopts the longer lease of a peer that pulses less often.
func (p *Pulse) Extend(lease time.Duration) { p.change(func() { p.lease = max(p.lease, lease) }) }

func (p *Pulse) change(apply func()) {
	p.mu.Lock()
	apply()
	p.mu.Unlock()
	wake.Signal(p.wake)
}

// Run pings, answers pings and watches the lease. It returns nil when ctx ends.
func (p *Pulse) Run(ctx context.Context, sender Sender) error {
	for {
		act, wait := p.due(sender, time.Now())
		if act != nil {
			if err := act(); err != nil {
				return err
			}
			continue
		}
		select {
		case <-ctx.Done():
			return nil
		case <-p.wake:
		case <-time.After(wait):
		}
	}
}

// due returns what must be done now or, if nothing, how long that will stay so.
func (p *Pulse) due(sender Sender, now time.Time) (act func() error, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	running, allowed := !p.nextPing.IsZero(), p.lease
	if running && !p.peerPulses {
		allowed = p.patience
	}
	left := allowed - max(0, now.Sub(p.heard))
	switch {
	case left <= 0:
		return func() error { return ErrLeaseExpired }, 0
	case p.pongsOwed > 0:
		p.pongsOwed--
		return sender.Pong, 0
	case !running:
		return nil, left
	case !now.Before(p.nextPing):
		p.nextPing = now.Add(Heartbeat)
		return sender.Ping, 0
	}
	return nil, min(left, p.nextPing.Sub(now))
}
