package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node"
)

const maxExamined = 16

// listen waits for adverts: galaxIA's providers send one only every 30 s, and ours do not answer a
// newcomer whose clock is far out.
func (e *exam) listen(ctx context.Context, deadline time.Time, heard func() bool) bool {
	if left := time.Until(deadline).Round(time.Second); left > 0 && !heard() {
		e.Progress(fmt.Sprintf("Listening for adverts, for up to %s.", left))
	}
	return backoff.Until(ctx, time.Until(deadline), heard)
}

func isCertificateFault(err error) bool {
	return errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.HostnameError)) || errors.As(err, new(x509.CertificateInvalidError))
}

// join checks each bootstrap address, and calls joined if they lead into a swarm.
func (e *exam) join(ctx context.Context, config node.Config, joined func(*node.Node)) {
	e.joinedAs = config.Identity
	n, states, stop, err := startDialling(ctx, config)
	if err != nil {
		e.advise(checkBootstrap, Fail, err.Error(), "copy the address that the other node prints at start")
		return
	}
	defer func() { _ = stop() }() // A caller has nothing that can fail.
	anyConnected := slices.ContainsFunc(states, func(state node.BootstrapState) bool { return state.Connected })
	for _, state := range states {
		if state.Connected {
			e.note(checkBootstrap, Pass, "%s answers", state.Addr)
			continue
		}
		finding := judgeDial(state.Err, anyConnected)
		if strings.Contains(finding.Fix, "--allow") || strings.Contains(finding.Fix, "Config.Allow") {
			finding.Fix += fmt.Sprintf(" (this check dialled as %s)", n.DID())
		}
		e.Report(finding)
	}
	if anyConnected || len(states) == 0 {
		err := n.WaitJoined(ctx)
		if err == nil {
			joined(n)
			return
		}
		e.Report(judgeFailedJoin(err, config))
	}
	e.note(checkClock, Skip, "there is no swarm to compare it with")
}

// judgeFailedJoin takes the error of a caller that found nobody to gossip with.
func judgeFailedJoin(err error, caller node.Config) Finding {
	switch {
	case len(caller.Bootstrap) > 0 && !errors.Is(err, node.ErrRefused):
		return Finding{checkBootstrap, Fail, "no peer there takes part in FHS gossip", fmt.Sprintf("check that it is an FHS node, and that its --allow lists %s", caller.Identity.DID())}
	case caller.Token != nil || errors.Is(err, node.ErrRefused):
		return Finding{checkSwarm, Fail, err.Error(), "start a node on a member, open its port in the firewall, or join again with a token from it"}
	}
	return Finding{checkBootstrap, Fail, "none is given, and no node is running on this machine", "start a node, run fhsnode join TOKEN, or give --bootstrap HOST:PORT or a node's own flags"}
}

// examineMembership checks the node's way into its swarm.
func (e *exam) examineMembership(ctx context.Context) {
	config := e.Caller
	config.Local = nil
	// A fleet shares one list, which names this node too.
	self, _ := e.Node.did().PeerID() // It comes from a key.
	config.Bootstrap = slices.DeleteFunc(slices.Clone(config.Bootstrap), func(addr string) bool { return strings.HasSuffix(addr, self.String()) })
	if len(config.Bootstrap) == 0 {
		e.note(checkBootstrap, Skip, "none is given, so the node is on no network of others")
		return
	}
	if len(e.Node.Running) == 0 {
		config.Identity = e.Node.Config.Identity // It is the one that a bootstrap's --allow lists.
	}
	e.join(ctx, config, func(n *node.Node) {
		deadline := time.Now().Add(e.Wait)
		n.WaitRoster(ctx)
		if len(e.Node.Running) > 0 && e.Node.Provides {
			e.heard = new(e.listen(ctx, deadline, func() bool { _, listed := n.Roster().Peer(e.Node.did()); return listed }))
		}
		e.checkClock(ctx, n, deadline)
	})
}

// examineSwarm checks the providers that a caller would find, and says who can read its prompts.
func (e *exam) examineSwarm(ctx context.Context) {
	var providers []beacon.Peer
	e.join(ctx, e.Caller, func(n *node.Node) {
		deadline := time.Now().Add(e.Wait)
		n.WaitRoster(ctx)
		e.listen(ctx, deadline, func() bool {
			providers = slices.DeleteFunc(n.Roster().Peers(), func(p beacon.Peer) bool {
				return !p.Provides() || slices.Contains(e.Examined, p.DID) || (len(e.Caller.Providers) > 0 && !n.Caller().Trusts(p.DID))
			})
			return len(providers)+len(e.Examined) > 0 || n.State().ClockSkew != nil
		})
		condition := ConditionOf(n.State(), e.Caller, false)
		if access := condition.Access; access.Swarm != "" {
			e.note(checkSwarm, Pass, "this user is in the swarm %s, and found %d of its nodes", access.Swarm, len(access.Members))
		}
		e.Report(condition.judgePrompts())
		e.checkClock(ctx, n, deadline)
		if len(providers)+len(e.Examined) == 0 {
			e.advise(checkEngine, Fail, "no provider in the swarm is ready", "start a Star or a Satellite; if one is running, run doctor on its machine")
		}
		if len(providers) > maxExamined {
			e.note(checkEngine, Skip, "%d of %d providers are left out; choose with --provider", len(providers)-maxExamined, len(providers))
			providers = providers[:maxExamined]
		}
		for _, provider := range providers {
			e.checkProvider(ctx, n, provider, false)
		}
	})
	for _, provider := range providers {
		e.checkAddresses(ctx, provider.DID, provider.Addrs.Addrs)
	}
}
