package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/job"
	"github.com/fhsnode/fhsnode/gateway/protocol69"
	"github.com/fhsnode/fhsnode/internal/model"
)

// skymeshFlags name a protocol69 gateway.
type skymeshFlags struct {
	URL   string `name:"skymesh-url" help:"A protocol69 gateway." placeholder:"URL"`
	Token string `name:"skymesh-token" help:"That gateway's token. The environment keeps it out of the process list." placeholder:"TOKEN"`
}

// queueFlags make a node a protocol69 gateway.
type queueFlags struct {
	Enabled bool          `name:"protocol69" help:"Serve protocol69's embedding routes at --http." env:"SKYMESH_EMBED_ENABLED,FHSNODE_PROTOCOL69"`
	SpaceOf string        `help:"Take the space of this Satellite, or of agent:ID, for a new queue." placeholder:"DID"`
	Lease   time.Duration `help:"How long an agent has to ack a claim." default:"60s"`
}

// protocol69Flags belong to a node with a role.
type protocol69Flags struct {
	Queue   queueFlags   `embed:""`
	Skymesh skymeshFlags `embed:""`
	AgentID string       `help:"With --skymesh-url, make this Satellite claim work there under this name." placeholder:"ID"`
	Match   string       `help:"Work for that gateway only if this Satellite reproduces vectors from this file of its database." placeholder:"FILE" type:"path"`
}

// gatewayQueueFlags belong to fhsnode gateway, which runs no model of its own.
type gatewayQueueFlags struct {
	Queue queueFlags `embed:""`
	Model string     `help:"The model of the queue's token ids (default: Qwen2.5-0.5B)." placeholder:"PATH|REPO"`
	Space spaceFlags `embed:""`
}

func (f gatewayQueueFlags) attach(a *assembly) error {
	return f.Queue.attach(a, f.Model, f.Space)
}

// attachProtocol69 adds the routes and the agent.
func (c *runCmd) attachProtocol69(a *assembly) error {
	f, ref := c.Protocol69, c.Engine.Model
	if f.Queue.Enabled && c.HTTP.Addr == "" {
		a.console.say("The protocol69 routes are off: they need --http ADDR.")
		f.Queue.Enabled = false
	}
	if c.Type == roleStar {
		ref = "" // A Star's model is for chat.
	}
	if err := f.Queue.attach(a, ref, c.Satellite.Space); err != nil {
		return err
	}
	return f.attachAgent(a, c.Satellite.FatStationURL != "")
}

func (f queueFlags) attach(a *assembly, ref string, flags spaceFlags) error {
	if !f.Enabled {
		return nil
	}
	if err := flags.validate(); err != nil {
		return err
	}
	if f.Lease < time.Second {
		return errors.New("--lease must be at least 1s")
	}
	config := protocol69.Config{Model: tokenModel(a.console, ref), Swarm: swarmOf(a.node), Lease: f.Lease, Log: a.console.log}
	config.Choice, config.PinFile = fleet.Choice{Want: flags.want(), SpaceOf: f.SpaceOf}, fleet.PinFileOf(pinDir(a), config.Model.ID)
	// Token ids belong to one model, so each has a queue of its own.
	config.Dir = filepath.Join(a.dataDir, "protocol69", config.Model.ID)
	if satellite := a.satellite; satellite != nil {
		config.Choice.SpaceOf = cmp.Or(f.SpaceOf, fleet.LocalID)
		config.Local = func(ctx context.Context, items []wire.Item) (wire.Reply, error) {
			if _, err := satellite.WaitReady(ctx); err != nil {
				return wire.Reply{}, err
			}
			return satellite.Embed(ctx, items)
		}
	}
	gateway, err := protocol69.Open(config)
	if err != nil {
		return err
	}
	a.routes.Handle(protocol69.Prefix, gateway)
	a.users, a.closers = append(a.users, gateway.Run), append(a.closers, gateway.Close)
	return nil
}

func (f protocol69Flags) attachAgent(a *assembly, station bool) error {
	switch {
	case f.Skymesh.URL+f.AgentID+f.Match == "":
		return nil
	case f.Skymesh.URL == "" || f.AgentID == "" || a.satellite == nil:
		return errors.New("a protocol69 agent needs --type satellite, --skymesh-url and --agent-id")
	}
	client, err := protocol69.NewClient(f.Skymesh.URL, f.Skymesh.Token)
	if err != nil {
		return err
	}
	agent := protocol69.Agent{Client: client, ID: f.AgentID, Engine: a.satellite, Station: station, Log: a.console.log}
	if f.Match != "" {
		match, err := job.ChoiceOf(f.Match)
		if err != nil {
			return fmt.Errorf("--match: %w", err)
		}
		agent.Match = &match
	}
	a.users = append(a.users, agent.Run)
	return nil
}

// pinDir holds the space that each model's name stands for on this node.
func pinDir(a *assembly) string { return filepath.Join(a.dataDir, "spaces") }

func tokenModel(console *console, ref string) protocol69.Model {
	ref = cmp.Or(ref, model.Default)
	return protocol69.Model{ID: model.ID(ref), Load: func(ctx context.Context) (func(string) []int32, int, error) {
		tokenizer, dim, err := model.Store{Progress: console.err}.ResolveTokenizer(ctx, ref)
		if err != nil {
			return nil, 0, err
		}
		return tokenizer.Encode, dim, nil
	}}
}
