package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// swarmFlags say which swarm to join, for nodes and callers alike.
type swarmFlags struct {
	Bootstrap []string    `help:"A node of the swarm, as it prints at start. Repeatable." placeholder:"MULTIADDR" env:"FHSNODE_BOOTSTRAP,FHS_BOOTSTRAP_ADDRS"`
	Provider  []proto.DID `help:"Send missions only to this provider. Repeatable." placeholder:"DID"`
	TLSCA     string      `name:"tls-ca" help:"A PEM file of certificates to trust for /tls/ws." placeholder:"FILE" type:"path" env:"FHSNODE_TLS_CA,NODE_EXTRA_CA_CERTS"`
}

// bootstrapOrLocal is how a caller finds a swarm: by the flag, by this user's running nodes, or on the
// usual ports, where a system service listens.
func (f swarmFlags) bootstrapOrLocal(ctx context.Context) (addrs []string, guessed bool) {
	if len(f.Bootstrap) > 0 {
		return f.Bootstrap, false
	}
	if addrs = localNodes(); len(addrs) > 0 {
		return addrs, false
	}
	for _, role := range []string{roleBootstrap, roleStar, roleSatellite} {
		addrs = append(addrs, loopbackAddr(ctx, usualPort(role)))
	}
	return addrs, true
}

// loopbackAddr takes a port for WebSocket, which is all that the usual --listen serves, unless
// it hangs up on HTTP. A node with a certificate does, and serves plain TCP beside TLS.
func loopbackAddr(ctx context.Context, port int) string {
	addr := fmt.Sprintf("/ip4/127.0.0.1/tcp/%d", port)
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return addr + "/ws"
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "HEAD / HTTP/1.0\r\n\r\n") // If it fails, so does the read.
	if reply, _ := io.ReadAll(io.LimitReader(conn, 4)); string(reply) == "HTTP" {
		return addr + "/ws"
	}
	return addr
}

// callerFlags belong to each command that uses the swarm and then ends.
type callerFlags struct {
	Swarm    swarmFlags `embed:""`
	DataDir  string     `help:"Where callers keep their identities (default: fhsnode/caller under XDG_STATE_HOME)." placeholder:"DIR" type:"path"`
	Identity string     `help:"Use this key file, such as one that a provider's --allow lists." placeholder:"FILE" type:"path" env:"FHSNODE_CALLER_IDENTITY"`
}

// join enters the swarm as a caller. The returned function leaves it.
func (f callerFlags) join(ctx context.Context, console *console) (*node.Node, func(), error) {
	config := node.Config{Providers: f.Swarm.Provider, CAFile: f.Swarm.TLSCA, Log: console.quiet().log}
	bootstrap, guessed := f.Swarm.bootstrapOrLocal(ctx)
	config.Bootstrap = bootstrap
	identity, release, err := f.identity(ctx, console)
	if err != nil {
		return nil, nil, err
	}
	config.Identity = identity
	if len(f.Swarm.Bootstrap) > 0 && f.DataDir == "" {
		config.DataDir, _ = roleDir("", roleCaller) // Without a home folder it remembers no peers.
	}
	n, err := node.Join(ctx, config)
	if err != nil {
		release()
		if guessed && ctx.Err() == nil {
			err = errors.New("no node is running on this machine: start one (fhsnode --type star, or satellite), or give --bootstrap MULTIADDR")
		}
		return nil, nil, err
	}
	return n, func() {
		_ = n.Close() // The command has its result.
		release()
	}, nil
}

func (f callerFlags) identity(ctx context.Context, console *console) (identity *proto.Identity, release func(), err error) {
	if f.Identity != "" {
		if identity, err = node.LoadIdentity(f.Identity); err == nil {
			release, err = awaitTurn(ctx, console, identity.DID())
		}
		return identity, release, err
	}
	identity, held, err := leaseCallerIdentity(f.DataDir)
	return identity, func() { _ = held.Close() }, err
}

// withChoices adds what the swarm does have to the error of an auction for a name that nobody advertises.
func withChoices(err error, n *node.Node, wanted string, namesOf func(beacon.Peer) []string) error {
	if wanted == "" || proto.CodeOf(err) != proto.BidTimeout {
		return err
	}
	var names []string
	for _, peer := range n.Roster().Peers() {
		names = append(names, namesOf(peer)...)
	}
	if slices.Sort(names); len(names) == 0 || slices.Contains(names, wanted) {
		return err
	}
	return fmt.Errorf("%w\nThe swarm has: %s", err, oneLine(strings.Join(slices.Compact(names), ", "), 400))
}
