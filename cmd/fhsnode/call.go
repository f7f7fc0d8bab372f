package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

type callCmd struct {
	Tool      string      `arg:"" help:"The tool's name; fhsnode peers lists them."`
	Arguments string      `arg:"" name:"json" default:"{}" help:"Its arguments as a JSON object, or - to read them from standard input."`
	Schema    bool        `help:"Print the tool's description and schema instead of calling it."`
	Caller    callerFlags `embed:""`
}

func (c *callCmd) Run(ctx context.Context, console *console) error {
	text, err := argumentOrStdin(ctx, c.Arguments)
	if err != nil {
		return err
	}
	arguments, err := proto.ValueFromJSON([]byte(text))
	if err != nil {
		return fmt.Errorf("the arguments: %w", err)
	}
	n, leave, err := c.Caller.join(ctx, console)
	if err != nil {
		return err
	}
	defer leave()

	if c.Schema {
		return c.printSchema(ctx, console, n)
	}
	result, err := n.Caller().CallTool(ctx, mission.Want{}, c.Tool, arguments)
	if err != nil {
		return withChoices(err, n, c.Tool, proto.ProviderType_PROVIDER_TYPE_SATELLITE)
	}
	return console.printJSON(json.RawMessage(result.Value.JSON()))
}

func (c *callCmd) printSchema(ctx context.Context, console *console, n *node.Node) error {
	n.WaitRoster(ctx)
	peers := slices.DeleteFunc(n.Roster().Peers(), func(peer beacon.Peer) bool { return !peer.Beacon.Offers(c.Tool) })
	if len(peers) == 0 {
		return fmt.Errorf("no Satellite in the swarm has the tool %q", c.Tool)
	}
	// A stranger's tool may have the same name, but a call would not go to it.
	trusted := slices.IndexFunc(peers, func(peer beacon.Peer) bool { return n.Caller().Trusts(peer.DID) })
	provider := peers[max(0, trusted)].DID
	tools, err := n.Caller().ListTools(ctx, provider)
	for _, tool := range tools {
		if tool.Name == c.Tool {
			return console.printJSON(struct {
				Name        string          `json:"name"`
				Description string          `json:"description"`
				InputSchema json.RawMessage `json:"inputSchema"`
			}{tool.Name, tool.Description, tool.InputSchema.JSON()})
		}
	}
	return cmp.Or(err, fmt.Errorf("%s does not list the tool %q", provider.Short(), c.Tool))
}
