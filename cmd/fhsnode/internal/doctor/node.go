package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A model may have to be downloaded first.
	loadPatience = time.Hour
	// A problem that lasts this long is not part of starting up.
	problemPatience = 2 * time.Second

	fixEngine = "start the engine, and check --engine-url, --engine-key and --model"
	fixMCP    = "mend the [mcp.NAME] table: run its command by hand, and compare the tools' names"
)

func (e *exam) examineNode(ctx context.Context) {
	access := node.Access{Swarm: e.Node.Config.Token.ID(), Serves: e.Node.Config.Allow}
	access.ServesAnyone = len(access.Serves) == 0 || slices.Contains(access.Serves, node.Anyone)
	if e.Node.Condition != nil {
		access = e.Node.Condition.Access
	}
	caller := e.Caller.Identity.DID()
	switch {
	case len(e.Node.Running) == 0:
		e.examineOnTrial(ctx)
	case access.ServesAnyone || slices.Contains(access.Serves, caller) || (access.Swarm != "" && access.Swarm == e.Caller.Token.ID()):
		e.visit(ctx, e.Node.Running, e.Node.Provides, "it is running")
	case access.Swarm != "":
		e.advise(checkNode, Warn, "it is running in another swarm than this user's, so engine, mission and address are not checked", "give doctor that node's --config or token")
	default:
		e.advise(checkNode, Warn, "it is running, and its --allow list keeps this check out, so engine, mission and address are not checked",
			fmt.Sprintf("run fhsnode invite, stop the node and run doctor again, or restart it with --allow %s", caller))
	}
}

// examineOnTrial starts the node on its own addresses, but outside the swarm and for the doctor alone:
// a Navigator that saw its advert would count on it.
func (e *exam) examineOnTrial(ctx context.Context) {
	config := e.Node.Config
	if config.Service == nil && !config.Hub {
		return // Why it has none has been reported.
	}
	config.Hub = config.Hub || config.Token != nil || len(config.Bootstrap) > 0 || config.Home.LAN || config.Home.PortMap // It then listens where it would.
	config.Bootstrap, config.DataDir, config.Home, config.Log = nil, "", node.HomeNetwork{Relay: node.RelayOff}, nil
	config.Token, config.Local, e.Caller.Token = nil, nil, nil
	config.Allow = []proto.DID{e.Caller.Identity.DID()}
	trial, err := node.New(config)
	if err != nil {
		e.advise(checkNode, Fail, "it cannot start: "+err.Error(), "give --listen an address of this machine and a free port, and check the other flags that this names")
		return
	}
	running, stop := start(ctx, trial)
	defer func() { _ = stop() }() // A failure that matters has been reported.

	var status mission.Status
	if e.Node.Provides {
		e.Progress("Starting the node on trial.")
		status = awaitService(running, trial)
		if running.Err() != nil || (!status.Ready && status.Problem == "") {
			e.advise(checkEngine, Fail, fmt.Sprint("the node stops: ", stop()), fixEngine)
			return
		} else if status.Problem != "" {
			e.Report(judgeProblem(status))
		}
	}
	e.visit(ctx, LocalAddrs(trial.Host().Network().ListenAddresses(), trial.DID()), status.Ready, "it was not running, so it is started on trial, outside its swarm")
}

// awaitService waits until the service has started, has failed to, or the node has ended.
func awaitService(running context.Context, n *node.Node) (status mission.Status) {
	since := time.Now()
	backoff.Until(running, loadPatience, func() bool {
		status = n.State().Provider.Status
		if isStarting(status) {
			since = time.Now()
		}
		return (status.Ready && status.Problem == "") || time.Since(since) > problemPatience
	})
	return status
}

func isStarting(status mission.Status) bool {
	return status.State == beacon.Loading || slices.Contains(strings.Split(status.Problem, "; "), "starting")
}

// visit examines the node as a caller on the same machine.
func (e *exam) visit(ctx context.Context, addrs []string, provides bool, state string) {
	config, did := e.Caller, e.Node.did()
	config.Bootstrap, config.Local, config.Providers = addrs, nil, []proto.DID{did}
	n, err := node.Join(ctx, config)
	if err != nil {
		cause, fix := splitAdvice(err)
		e.advise(checkNode, Fail, fmt.Sprintf("%s, but cannot be reached from this machine: %s", state, strings.TrimPrefix(cause, "bootstrap ")), fix)
		return
	}
	e.note(checkNode, Pass, "%s", state)
	var announced []multiaddr.Multiaddr
	if provides {
		announced = e.checkAdvertised(ctx, n)
	}
	if announced == nil {
		announced = e.ownAddresses(n)
	}
	_ = n.Close() // It is only a caller.
	e.checkAddresses(ctx, did, announced)
}

// checkAdvertised returns the addresses in the node's advert, if it has one.
func (e *exam) checkAdvertised(ctx context.Context, n *node.Node) []multiaddr.Multiaddr {
	var provider beacon.Peer
	wait := min(e.Wait, 5*time.Second) // It answers a newcomer at once.
	if len(e.Node.Running) == 0 {
		wait = time.Minute // It is known to be ready.
	}
	ready := func() (listed bool) {
		provider, listed = n.Roster().Peer(e.Node.did())
		return listed && provider.State.Serving()
	}
	if !backoff.Until(ctx, wait, ready) {
		e.Report(e.explainSilence())
		return nil
	}
	if e.heard != nil && !*e.heard {
		e.advise(checkBootstrap, Fail, "the node is ready, but its advert does not come by way of the bootstrap",
			fmt.Sprintf("restart the node with these flags, and check that the bootstrap's --allow lists %s", provider.DID))
	}
	if missing := slices.DeleteFunc(slices.Clone(e.Node.Tools), provider.Beacon.Offers); len(missing) > 0 {
		e.advise(checkTools, Fail, "it does not offer "+strings.Join(missing, ", "), "the node's log says why; "+fixMCP)
	}
	e.checkProvider(ctx, n, provider, true)
	return provider.Addrs.Addrs
}

// explainSilence gives a running node's own reason, where it can, for taking no missions.
func (e *exam) explainSilence() Finding {
	if condition := e.Node.Condition; condition != nil {
		for _, fault := range condition.Faults {
			if fault.Check == checkEngine {
				return Finding{checkEngine, Fail, "the node takes no missions: " + fault.Detail, fault.Fix}
			}
		}
	}
	return Finding{
		checkEngine, Fail, "the node takes no missions, so its engine is loading or down",
		"its log says which; or stop the node and run doctor again, to have the engine tried",
	}
}
