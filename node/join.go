package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/connect"
)

// WaitJoined waits until the node gossips with a peer. It fails, naming the cause, once every
// bootstrap address has been tried in vain and no remembered peer has answered.
func (n *Node) WaitJoined(ctx context.Context) error {
	if err := (joiner{n}).awaitFirstPeer(ctx); err != nil {
		return err
	}
	// The others may lead to other providers, as when they are a Star and a Satellite on one machine.
	private := n.private.Load().gossip
	backoff.Until(ctx, 125*time.Millisecond, func() bool {
		outcomes, _ := n.bootstraps.Outcomes()
		return !slices.ContainsFunc(outcomes, func(o connect.Outcome) bool {
			return o.Origin != connect.Member && o.Err == nil && o.ID != n.host.ID() && !n.open.reaches(o.ID) && !private.reaches(o.ID)
		})
	})
	// An open network can answer before the node's own swarm does.
	backoff.Until(ctx, time.Second, func() bool { return private == nil || !n.gate.TrustsMembers() || len(private.peers()) > 0 })
	return nil
}

// joiner finds out whether and why a node is still alone.
type joiner struct{ *Node }

func (n joiner) awaitFirstPeer(ctx context.Context) error {
	const gossipWait, poll = 5 * time.Second, 20 * time.Millisecond
	var triedAll time.Time
	for {
		select {
		case <-n.joined:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(poll):
		}
		if _, tried := n.bootstraps.Outcomes(); triedAll.IsZero() && (!tried || n.dialer.Active() > 0 && len(n.host.Network().Peers()) == 0) {
			continue
		}
		triedAll = cmp.Or(triedAll, time.Now())
		hopeless := n.dialFailures() != nil && len(n.host.Network().Peers()) == 0 && !n.searchesLAN(n.Token())
		if hopeless || time.Since(triedAll) > gossipWait {
			return n.whyAlone()
		}
	}
}

// dialFailures returns why the ways into the swarm failed. A refusal says more than any address that is merely dead.
func (n joiner) dialFailures() (failures error) {
	outcomes, _ := n.bootstraps.Outcomes()
	for _, outcome := range outcomes {
		if errors.Is(outcome.Err, ErrRefused) {
			return outcome.Err
		}
		failures = errors.Join(failures, outcome.Err)
	}
	return failures
}

func (n joiner) whyAlone() error {
	failures := n.dialFailures()
	switch {
	case errors.Is(failures, ErrRefused):
		return failures
	case len(n.host.Network().Peers()) > 0 || (failures == nil && len(n.addrs.bootstrap) > 0):
		return errors.New("connected, but no peer takes part in FHS gossip: is the bootstrap an FHS node, and does its Config.Allow list " + string(n.DID()) + "?")
	case n.Token() != nil:
		return errors.Join(errors.New("no other member of the swarm was found: start a node on one of its machines, or join again with a token from one that runs"), failures)
	case failures != nil:
		return failures
	}
	return errors.New("no peer was found: give the bootstrap address of a node that is in the swarm")
}

// WaitRoster waits until the providers that answer a newcomer have had time to. Those of galaxIA
// itself do not answer, and take up to 30 s to appear.
func (n *Node) WaitRoster(ctx context.Context) {
	// Providers answer a greeting well within rosterQuiet.
	const limit, whileEmpty, rosterQuiet = 3 * time.Second, time.Second, 250 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		changed, quiet := n.roster.Changed(), rosterQuiet
		if len(n.roster.Peers()) == 0 {
			quiet = whileEmpty
		}
		select {
		case <-changed:
		case <-time.After(quiet):
			return
		case <-ctx.Done():
			return
		}
	}
}
