package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// Peers take two processes with one key for one, and gossip reaches only one of them. So whoever uses
// a DID locks a file of that name. A node leaves its local address there, for callers, and a record
// of its settings beside it, for doctor and invite.

const (
	runningFolder   = "running"
	addrExtension   = ".addr"
	recordExtension = ".json"
	followInterval  = time.Second
)

// runningNode is what a node tells this user's other commands. It holds no secret.
// One that an older fhsnode runs has only a DID and a LocalAddr.
type runningNode struct {
	doctor.Condition
	Role, IdentityFile string
	// LocalAddr is empty for a node that does not listen.
	LocalAddr    string
	FollowsSaved bool
	Tools        []string
}

// claimDID returns the lock and the path of the DID's files, less their extension. Any error but errLocked means that there is no place for them.
func claimDID(did proto.DID) (*flock.Flock, string, error) {
	dir, err := statePath(runningFolder)
	if err != nil {
		return nil, "", err
	}
	stem := filepath.Join(dir, strings.TrimPrefix(string(did), "did:key:"))
	held, err := lock(stem + addrExtension)
	if err == nil {
		removeRunningFiles(stem) // A node that was killed has left them.
	}
	return held, stem, err
}

func removeRunningFiles(stem string) {
	_, _ = os.Remove(stem+addrExtension), os.Remove(stem+recordExtension) // What stays behind is known to be stale by its lock.
}

func errDIDInUse(did proto.DID) error {
	return fmt.Errorf("another fhsnode runs with the DID %s: each needs an identity of its own", did)
}

// announceLocally claims the node's DID, lets this user's other commands find the node, and has it follow its swarm's token.
func (a *assembly) announceLocally() error {
	held, stem, err := claimDID(a.node.DID())
	publish := func() {} // A service may have no home folder; callers then try the usual ports.
	if errors.Is(err, errLocked) {
		return errDIDInUse(a.node.DID())
	} else if err == nil {
		publish = a.recordWriter(stem)
		a.closers = append(a.closers, func() error {
			removeRunningFiles(stem)
			_, _ = held.Close(), os.Remove(held.Path())
			return nil
		})
	}
	publish()
	a.supports = append(a.supports, func(ctx context.Context) error {
		for problem := ""; backoff.Sleep(ctx, followInterval); publish() {
			if err := a.followToken(); err == nil {
				problem = ""
			} else if err.Error() != problem {
				problem = err.Error()
				a.console.log.Error("the node stays in the swarm that it is in", "cause", err)
			}
		}
		return nil
	})
	return nil
}

func (a *assembly) followToken() error {
	token, err := a.token.load()
	if err != nil {
		return err
	}
	before := a.node.Token().ID()
	if err := a.node.SetToken(token); err != nil {
		return err
	}
	if token.ID() != before {
		a.introduce()
		wake.Signal(a.swarmChanges)
	}
	return nil
}

// condition may be called from any goroutine while the node runs.
func (a *assembly) condition(state node.State) doctor.Condition {
	condition := doctor.ConditionOf(state, a.config, a.servesHTTP)
	condition.Faults = append(condition.Faults, doctor.Warnings("cache", a.cacheStats().Warnings)...)
	return condition
}

// recordWriter returns a function that brings the node's files up to date. It writes only what has changed.
func (a *assembly) recordWriter(stem string) func() {
	var written []byte
	return func() {
		record := runningNode{
			Condition: a.condition(a.node.State()), Role: a.role, IdentityFile: a.identityFile,
			FollowsSaved: !a.token.given(), Tools: a.tools,
		}
		// The address with the fewest parts needs least: plain TCP before WebSocket before TLS.
		if addrs := doctor.LocalAddrs(a.node.Host().Network().ListenAddresses(), record.DID); len(addrs) > 0 {
			slices.Sort(addrs)
			record.LocalAddr = slices.MinFunc(addrs, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
		}
		text, _ := json.Marshal(record) // It holds only plain values.
		if !bytes.Equal(text, written) && errors.Join(atomicfile.Write(stem+recordExtension, text), atomicfile.Write(stem+addrExtension, []byte(record.LocalAddr))) == nil {
			written = text
		}
	}
}

// awaitTurn has callers that were given one key use it one after another.
func awaitTurn(ctx context.Context, console *console, did proto.DID) (release func(), err error) {
	for waited := false; ; waited = true {
		held, _, err := claimDID(did)
		switch {
		case err == nil:
			return func() { _ = held.Close() }, nil
		case !errors.Is(err, errLocked):
			return func() {}, nil
		case findRunning(did).LocalAddr != "":
			return nil, errDIDInUse(did)
		case !waited:
			console.say("Waiting for another fhsnode that uses this --identity. To run at once, each needs its own.")
		}
		if !backoff.Sleep(ctx, 50*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// runningNodes returns this user's running nodes, whatever their data folders.
func runningNodes() (nodes []runningNode) {
	dir, err := statePath(runningFolder)
	if err != nil {
		return nil
	}
	files, _ := os.ReadDir(dir) // There is no folder until a node has run.
	for _, file := range files {
		key, isAddr := strings.CutSuffix(file.Name(), addrExtension)
		if !isAddr || !isLocked(filepath.Join(dir, file.Name())) {
			continue
		}
		addr, _ := os.ReadFile(filepath.Join(dir, file.Name()))
		running := runningNode{Condition: doctor.Condition{DID: proto.DID("did:key:" + key)}, LocalAddr: string(addr)}
		if text, err := os.ReadFile(filepath.Join(dir, key+recordExtension)); err == nil {
			_ = json.Unmarshal(text, &running) // It is written whole or not at all.
		}
		nodes = append(nodes, running)
	}
	return nodes
}

func isLocked(path string) bool {
	probe := flock.New(path + ".lock")
	defer probe.Close()
	free, _ := probe.TryRLock()
	return !free
}

// findRunning returns the zero value unless this user runs a node with the DID.
func findRunning(did proto.DID) runningNode {
	for _, running := range runningNodes() {
		if running.DID == did {
			return running
		}
	}
	return runningNode{}
}

// localAddrs is how a caller finds this machine's nodes: this user's, or else those on the usual ports, where a system service listens.
func localAddrs() (addrs []string) {
	for _, running := range runningNodes() {
		if running.LocalAddr != "" {
			addrs = append(addrs, running.LocalAddr)
		}
	}
	if len(addrs) > 0 {
		return addrs
	}
	for _, role := range listeningRoles() {
		addrs = append(addrs, loopbackAddr(usualPort(role)))
	}
	return addrs
}

// localMembers has addresses only for this user's nodes in the same swarm. The others are trusted but not dialled,
// since a connection could carry one that serves this machine alone onto an open network.
func (f tokenFlags) localMembers() (addrs []string) {
	token, _ := f.load() // The node itself reports a token that cannot be read.
	for _, running := range runningNodes() {
		if token != nil && running.Access.Swarm == token.ID() && running.LocalAddr != "" {
			addrs = append(addrs, running.LocalAddr)
		} else if id, err := running.DID.PeerID(); err == nil {
			addrs = append(addrs, "/p2p/"+id.String())
		}
	}
	return addrs
}

func loopbackAddr(port int) string { return fmt.Sprintf("/ip4/127.0.0.1/tcp/%d", port) }
