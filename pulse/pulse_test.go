package pulse

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

type counter struct{ pings, pongs int }

func (c *counter) Ping() error { c.pings++; return nil }
func (c *counter) Pong() error { c.pongs++; return nil }

func TestPulse(t *testing.T) {
	const watched = 10*time.Minute + time.Second
	for name, test := range map[string]struct {
		patience     time.Duration
		peer         func(*Pulse)
		endsAfter    time.Duration
		pings, pongs int
	}{
		"an idle stream ends, unpinged":              {peer: func(*Pulse) {}, endsAfter: Lease},
		"any byte renews the lease":                  {peer: func(p *Pulse) { time.Sleep(20 * time.Second); p.Heard() }, endsAfter: 20*time.Second + Lease},
		"pings are answered at once":                 {peer: func(p *Pulse) { p.Pinged(); p.Pinged() }, endsAfter: Lease, pongs: 2},
		"a peer that never pulses keeps its mission": {peer: (*Pulse).Begin, endsAfter: watched, pings: 60},
		"unless there is a limit to patience":        {patience: 65 * time.Second, peer: (*Pulse).Begin, endsAfter: 65 * time.Second, pings: 6},
		"a peer that pulsed and stopped loses it": {peer: func(p *Pulse) {
			p.Begin()
			time.Sleep(15 * time.Second)
			p.Heard()
			p.Ponged()
		}, endsAfter: 15*time.Second + Lease, pings: 4},
		"a longer lease is honoured": {peer: func(p *Pulse) { p.Extend(95 * time.Second); p.Begin(); p.Ponged() }, endsAfter: 95 * time.Second, pings: 9},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), watched)
				defer cancel()
				p, sent, start := New(test.patience), &counter{}, time.Now()
				go test.peer(p)
				err := p.Run(ctx, sent)
				if took := time.Since(start); took != test.endsAfter || errors.Is(err, ErrLeaseExpired) != (took < watched) || *sent != (counter{test.pings, test.pongs}) {
					t.Errorf("ended after %s with %v, having sent %+v", took, err, *sent)
				}
			})
		})
	}
}
