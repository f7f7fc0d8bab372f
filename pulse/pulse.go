// Package pulse keeps a mission's stream alive, and notices when its peer is gone, on a timer of
// its own: a mission that computes for minutes does not delay a ping or a pong.
package pulse

import (
	"context"
	"errors"
	"sync"
	"time"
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

	mu    sync.Mutex
	state state
}

// New starts a lease. Stock Navigators never pulse, so during a mission the lease binds only a peer
// that has; one that has not may stay silent for patience, or for ever if that is zero.
func New(patience time.Duration) *Pulse {
	return &Pulse{wake: make(chan struct{}, 1), state: state{lease: Lease, patience: patience, heard: time.Now()}}
}

// Heard renews the lease.
func (p *Pulse) Heard() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.heard = time.Now()
}

// Pinged notes a ping, which Run then answers.
func (p *Pulse) Pinged() { p.change(func(s *state) { s.peerPulses = true; s.pongsOwed++ }) }

// Ponged notes a pong.
func (p *Pulse) Ponged() { p.change(func(s *state) { s.peerPulses = true }) }

// Begin notes that the mission runs. Pings start only now: other providers refuse one before the request.
func (p *Pulse) Begin() { p.change(func(s *state) { s.nextPing = time.Now().Add(Heartbeat) }) }

// Extend adopts the longer lease of a peer that pulses less often.
func (p *Pulse) Extend(lease time.Duration) {
	p.change(func(s *state) { s.lease = max(s.lease, lease) })
}

func (p *Pulse) change(apply func(*state)) {
	p.mu.Lock()
	apply(&p.state)
	p.mu.Unlock()
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Run pings, answers pings and watches the lease. It returns nil when ctx ends.
func (p *Pulse) Run(ctx context.Context, sender Sender) error {
	timer := time.NewTimer(Lease)
	defer timer.Stop()
	for {
		p.mu.Lock()
		next, after := p.state.step(time.Now())
		p.mu.Unlock()

		var err error
		switch next {
		case expire:
			err = ErrLeaseExpired
		case ping:
			err = sender.Ping()
		case pong:
			err = sender.Pong()
		case wait:
			timer.Reset(after)
			select {
			case <-ctx.Done():
				return nil
			case <-p.wake:
			case <-timer.C:
			}
		}
		if err != nil {
			return err
		}
	}
}

type action int

const (
	wait action = iota
	ping
	pong
	expire
)

type state struct {
	lease, patience time.Duration
	heard           time.Time
	nextPing        time.Time // Zero until the mission runs.
	peerPulses      bool
	pongsOwed       int
}

// step says what is due at now or, with wait, for how long nothing is.
func (s *state) step(now time.Time) (action, time.Duration) {
	running := !s.nextPing.IsZero()
	allowed := s.lease
	if running && !s.peerPulses {
		allowed = s.patience
	}
	left := s.heard.Add(allowed).Sub(now)
	switch {
	case allowed > 0 && left <= 0:
		return expire, 0
	case s.pongsOwed > 0:
		s.pongsOwed--
		return pong, 0
	case !running:
		return wait, left
	case !now.Before(s.nextPing):
		s.nextPing = now.Add(Heartbeat)
		return ping, 0
	case allowed > 0:
		return wait, min(left, s.nextPing.Sub(now))
	}
	return wait, s.nextPing.Sub(now)
}
