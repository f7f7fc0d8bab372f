package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

type peersCmd struct {
	JSON   bool          `help:"Print JSON."`
	Wait   time.Duration `help:"Listen this long first. galaxIA's own providers advertise only every 30s." placeholder:"DURATION"`
	Caller callerFlags   `embed:""`
}

type peerJSON struct {
	DID   proto.DID    `json:"did"`
	Type  string       `json:"type"`
	Name  string       `json:"name"`
	State beacon.State `json:"state"`
	// Trusted says whether this command's settings would send the node a prompt.
	Trusted      bool     `json:"trusted"`
	Models       []string `json:"models"`
	Capabilities []string `json:"capabilities"`
	Tools        []string `json:"tools"`
	Load         *int     `json:"load,omitempty"`
	Capacity     int      `json:"capacity"`
	Addrs        []string `json:"addrs"`
}

func (c *peersCmd) Run(ctx context.Context, console *console) error {
	n, leave, err := c.Caller.join(ctx, console)
	if err != nil {
		return err
	}
	defer leave()
	backoff.Sleep(ctx, c.Wait)
	n.WaitRoster(ctx)

	peers := []peerJSON{}
	for _, peer := range n.Roster().Peers() {
		peers = append(peers, describePeer(n, peer))
	}
	if skew := n.State().ClockSkew; skew != nil {
		console.say("A node is left out: %s. Set both by NTP.", doctor.DescribeSkew(skew.Peer, skew.Ahead))
	}
	switch {
	case c.JSON:
		return console.printJSON(peers)
	case len(peers) == 0:
		console.say("No provider has advertised. galaxIA's own do so only every 30 s: try --wait 30s.")
		return nil
	}
	const cell = 60
	var table strings.Builder
	cells := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(cells, "TYPE\tNAME\tSERVES\tSTATE\tLOAD\tDID")
	for _, peer := range peers {
		load, state, serves := "-", string(peer.State), cmp.Or(strings.Join(slices.Concat(peer.Tools, peer.Models), ", "), strings.Join(peer.Capabilities, ", "))
		if peer.Load != nil {
			load = fmt.Sprintf("%d/%d", *peer.Load, peer.Capacity)
		}
		if !peer.Trusted {
			state += ", stranger"
		}
		_, _ = fmt.Fprintf(cells, "%s\t%s\t%s\t%s\t%s\t%s\n", peer.Type, oneLine(cmp.Or(peer.Name, "-"), cell), oneLine(serves, cell), oneLine(state, cell), load, peer.DID)
	}
	_ = cells.Flush() // It writes to memory.
	return console.print("%s", table.String())
}

// describePeer leaves no list nil, so that JSON shows [] and not null.
func describePeer(n *node.Node, peer beacon.Peer) peerJSON {
	described := peerJSON{
		DID: peer.DID, State: peer.State, Trusted: n.Caller().Trusts(peer.DID), Type: peer.Type().Label(),
		Name: peer.Name(), Load: peer.Load(), Capacity: peer.Capacity(),
		Models: append([]string{}, peer.ModelIDs()...), Capabilities: []string{}, Tools: append([]string{}, peer.Beacon.ToolNames()...), Addrs: []string{},
	}
	for _, capability := range peer.Beacon.GetCapabilities() {
		described.Capabilities = append(described.Capabilities, capability.GetId())
	}
	for _, addr := range peer.Addrs.Addrs {
		described.Addrs = append(described.Addrs, addr.String()+"/p2p/"+peer.Addrs.ID.String())
	}
	return described
}
