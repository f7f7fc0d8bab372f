package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// Peers take two processes with one key for one, and gossip reaches only one of them. So whoever uses
// a DID locks a file of that name. A node leaves its local address there, for callers.

func runningDir() (string, error) {
	home, err := stateHome()
	return filepath.Join(home, "running"), err
}

// claimDID returns the lock and the path of the DID's address file. Any error but errLocked means that there is no place for them.
func claimDID(did proto.DID) (*flock.Flock, string, error) {
	dir, err := runningDir()
	if err != nil {
		return nil, "", err
	}
	path := filepath.Join(dir, strings.TrimPrefix(string(did), "did:key:")+".addr")
	held, err := lock(path)
	if err == nil {
		_ = os.Remove(path) // A node that was killed has left one.
	}
	return held, path, err
}

func errDIDInUse(did proto.DID) error {
	return fmt.Errorf("another fhsnode runs with the DID %s: each needs an identity of its own", did)
}

// announceLocally claims the node's DID, and lets callers on this machine find the node if it listens.
func (a *assembly) announceLocally() error {
	held, path, err := claimDID(a.node.DID())
	if errors.Is(err, errLocked) {
		return errDIDInUse(a.node.DID())
	} else if err != nil {
		return nil //nolint:nilerr // A service may have no home folder; callers then try the usual ports.
	}
	if addr := localAddr(a.node); addr != "" {
		_ = os.WriteFile(path, []byte(addr), 0o600) // The same goes for a full disk.
	}
	a.closers = append(a.closers, func() error {
		_, _, _ = os.Remove(path), held.Close(), os.Remove(held.Path()) // What stays behind is known to be stale.
		return nil
	})
	return nil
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
		case runningAddr(did) != "":
			return nil, errDIDInUse(did)
		case !waited:
			console.say("Waiting for another fhsnode that uses this --identity. To run at once, each needs its own.")
		}
		if !backoff.Sleep(ctx, 50*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// localAddr picks the listening address that needs least: plain TCP before WebSocket before TLS.
func localAddr(n *node.Node) string {
	addrs := doctor.LocalAddrs(n.Host().Network().ListenAddresses(), n.DID())
	if len(addrs) == 0 {
		return ""
	}
	return slices.MinFunc(addrs, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
}

// localNodes returns the addresses of this user's running nodes.
func localNodes() []string {
	dir, err := runningDir()
	if err != nil {
		return nil
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.addr"))
	var addrs []string
	for _, path := range paths {
		probe := flock.New(path + ".lock")
		if free, _ := probe.TryRLock(); free {
			_ = probe.Close() // Its node was killed.
		} else if addr, err := os.ReadFile(path); err == nil && len(addr) > 0 {
			addrs = append(addrs, string(addr))
		}
	}
	return addrs
}

// runningAddr is empty unless this user runs a node with the DID.
func runningAddr(did proto.DID) string {
	id, _ := did.PeerID() // It comes from a key.
	for _, addr := range localNodes() {
		if strings.HasSuffix(addr, "/"+id.String()) {
			return addr
		}
	}
	return ""
}
