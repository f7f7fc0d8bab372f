package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const waitingNoteDelay = 3 * time.Second

// callerFlags belong to each command that uses the swarm and then ends.
type callerFlags struct {
	Swarm    swarmFlags `embed:""`
	DataDir  string     `help:"Where callers keep their identities (default: fhsnode/caller under XDG_STATE_HOME)." placeholder:"DIR" type:"path"`
	Identity string     `help:"Use this key file, such as one that a provider's --allow lists." placeholder:"FILE" type:"path" env:"FHSNODE_CALLER_IDENTITY"`
}

// join enters the swarm as a caller. The returned function leaves it.
func (f callerFlags) join(ctx context.Context, console *console) (*node.Node, func(), error) {
	config, err := f.Swarm.callerConfig()
	if err != nil {
		return nil, nil, err
	}
	config.Local = withoutSilentPorts(ctx, config.Local)
	alone := config.Token == nil && len(config.Bootstrap) == 0
	if alone && len(config.Local()) == 0 {
		return nil, nil, errors.New("no node is running on this machine: start one (fhsnode --type star, or satellite), join a swarm (fhsnode join TOKEN), or give --bootstrap HOST:PORT")
	}
	identity, release, err := f.identity(ctx, console)
	if err != nil {
		return nil, nil, err
	}
	config.Identity, config.Log = identity, console.quiet().log
	if !alone && f.DataDir == "" {
		config.DataDir, _ = roleDir("", roleCaller) // Without a home folder it remembers no peers.
	}
	n, err := node.Join(ctx, config)
	if err != nil {
		release()
		return nil, nil, err
	}
	note := time.AfterFunc(waitingNoteDelay, func() {
		activity := n.Caller().Activity()
		if activity.Waiting > 0 || slices.ContainsFunc(activity.Missions, func(info mission.Info) bool { return info.Queued }) {
			console.say("Waiting for a provider that is busy or loading; fhsnode peers shows which.")
		}
	})
	return n, func() {
		note.Stop()
		_ = n.Close() // The command has its result.
		release()
	}, nil
}

// withoutSilentPorts leaves out the guessed ports that nothing listens on now, which would only clutter an error.
func withoutSilentPorts(ctx context.Context, local func() []string) func() []string {
	silent := slices.DeleteFunc(local(), func(addr string) bool { return strings.Contains(addr, "/p2p/") || doctor.Listens(ctx, addr) })
	return func() []string {
		return slices.DeleteFunc(local(), func(addr string) bool { return slices.Contains(silent, addr) })
	}
}

func (f callerFlags) identity(ctx context.Context, console *console) (identity *proto.Identity, release func(), err error) {
	if f.Identity != "" {
		identity, err = node.LoadIdentity(f.Identity)
		if err == nil {
			release, err = awaitTurn(ctx, console, identity.DID())
		}
		return identity, release, err
	}
	identity, held, err := leaseCallerIdentity(f.DataDir)
	return identity, func() { _ = held.Close() }, err
}

// withTrustAdvice adds the fixes to the error of a mission that only strangers could serve.
func withTrustAdvice(err error) error {
	if _, untrusted := errors.AsType[*mission.UntrustedError](err); !untrusted {
		return err
	}
	return fmt.Errorf("%w\nIf such a machine is yours, run fhsnode invite on it and fhsnode join here, or add --provider DID. "+
		"To let strangers read what you send, as on a galaxIA network, add --provider any", err)
}

// withChoices adds what the swarm does have to the error of an auction for a name that nobody advertises.
func withChoices(err error, n *node.Node, wanted string, kind proto.ProviderType) error {
	if wanted == "" || proto.CodeOf(err) != proto.BidTimeout {
		return err
	}
	var names []string
	for _, peer := range n.Roster().Peers() {
		if peer.Type() == kind && n.Caller().Trusts(peer.DID) {
			names = slices.Concat(names, peer.Beacon.ToolNames(), peer.ModelIDs())
		}
	}
	slices.Sort(names)
	if len(names) == 0 || slices.Contains(names, wanted) {
		return err
	}
	return fmt.Errorf("%w\nThe swarm has: %s", err, oneLine(strings.Join(slices.Compact(names), ", "), 400))
}
