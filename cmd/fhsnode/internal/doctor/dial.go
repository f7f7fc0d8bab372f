package doctor

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node"
)

// Longer than a node takes to give up on a dial, which it may make twice.
const dialPatience = 30 * time.Second

// start runs a node in the background, for as long as running lasts. stop ends it, and returns why it failed, if it did.
func start(ctx context.Context, n *node.Node) (running context.Context, stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return n.Run(running) })
	return running, func() error {
		cancel()
		n.Abort()
		return group.Wait()
	}
}

// startDialling starts a node, and returns how the first dial of each bootstrap address went.
func startDialling(ctx context.Context, config node.Config) (n *node.Node, states []node.BootstrapState, stop func() error, err error) {
	n, err = node.New(config)
	if err != nil {
		return nil, nil, nil, err
	}
	states = n.Bootstraps()
	// A dial that succeeds and is hung up on leaves no trace in its state.
	var hungUp sync.Map
	addrs := n.Bootstraps()
	n.Host().Network().Notify(&network.NotifyBundle{DisconnectedF: func(_ network.Network, conn network.Conn) {
		for i, state := range addrs {
			if len(addrs) == 1 || state.Addr == conn.RemoteMultiaddr().String() || strings.HasSuffix(state.Addr, "/"+conn.RemotePeer().String()) {
				hungUp.Store(i, true)
			}
		}
	}})
	_, stop = start(ctx, n)
	backoff.Until(ctx, dialPatience, func() bool {
		settled := true
		for i, now := range n.Bootstraps() {
			if isPending(states[i]) {
				_, dropped := hungUp.Load(i)
				states[i], settled = now, settled && (dropped || !isPending(now))
			}
		}
		return settled
	})
	for i, state := range states {
		if isPending(state) {
			states[i].Err = fmt.Errorf("bootstrap %s: it hangs up at once: add %s to that node's --allow list", state.Addr, n.DID())
		}
	}
	return n, states, stop, nil
}

func isPending(state node.BootstrapState) bool { return !state.Connected && state.Err == nil }
