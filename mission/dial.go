package mission

import (
	"context"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

const (
	dialTimeout = 15 * time.Second
	// A dial that takes longer than this may be to a provider behind NAT.
	slowDial = 500 * time.Millisecond
	// A provider starts to dial as it bids, and has this long to connect.
	dialBackTime = 300 * time.Millisecond
)

// openStream dials the attempt's provider. If that is slow or fails in a direct mission, it invites
// the provider to dial the caller, and tries once more.
func (c *Caller) openStream(ctx context.Context, try *attempt) (Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if try.invite == nil {
		return c.config.Swarm.OpenStream(ctx, try.peer.DID, try.bid.GetProviderMultiaddrs())
	}
	firstDial, interrupt := context.WithCancel(ctx)
	defer interrupt()
	accepted := make(chan bool, 1)
	invite := func() {
		dialling := try.invite(ctx) && backoff.Sleep(ctx, dialBackTime)
		if dialling {
			interrupt()
		}
		accepted <- dialling
	}
	slow := time.AfterFunc(slowDial, invite)
	stream, err := c.config.Swarm.OpenStream(firstDial, try.peer.DID, nil)
	if slow.Stop() && err != nil {
		invite()
	}
	if err == nil || !<-accepted {
		return stream, err
	}
	return c.config.Swarm.OpenStream(ctx, try.peer.DID, nil)
}

// invite offers the mission once, because a provider dials the caller that it bids to. That is the
// only way to reach one behind NAT that has no relay. It reports whether the provider bid.
func (c *Caller) invite(ctx context.Context, t terms, provider beacon.Peer) bool {
	if len(c.config.Swarm.AddrsFor("", nil)) == 0 {
		return false
	}
	t.Prefer = provider.DID
	a := c.newAuction(t)
	defer a.close()
	a.admits = func(peer beacon.Peer) bool { return peer.DID == provider.DID }
	return a.collect(ctx, time.Now().Add(reofferAfter)) == nil && len(a.bids) > 0
}
