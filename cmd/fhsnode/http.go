package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/gateway"
	"github.com/fhsnode/fhsnode/gateway/status"
)

// usualHTTPAddr stays clear of llama.cpp's 8080 and Ollama's 11434.
const usualHTTPAddr = "127.0.0.1:4080"

type httpFlags struct {
	Addr    string   `name:"http" help:"Serve the APIs of OpenAI, Anthropic and Ollama, a status page, metrics and health at PORT on loopback, or at HOST:PORT." placeholder:"ADDR"`
	Token   string   `name:"http-token" help:"The API key that HTTP clients must give. Any address but loopback needs one. The environment keeps it out of the process list." placeholder:"TOKEN"`
	Origins []string `name:"http-origin" help:"Let the browser app at this origin use the HTTP server, such as http://localhost:5173. Repeat it for more." placeholder:"ORIGIN"`
	Aliases []string `name:"alias" help:"Serve MODEL to apps that ask for NAME, such as gpt-4o=auto. Repeat it for more." placeholder:"NAME=MODEL"`
}

// attach serves HTTP on a node with a role. A Satellite's own space is the one for its model.
func (f httpFlags) attach(a *assembly) error {
	if f.Addr == "" {
		return nil
	}
	var choice fleet.Choice
	if a.satellite != nil {
		choice.SpaceOf = string(a.node.DID())
	}
	return f.serve(a, choice)
}

func (f httpFlags) aliases() (map[string]string, error) {
	aliases := map[string]string{}
	for _, pair := range f.Aliases {
		name, model, _ := strings.Cut(pair, "=")
		name, model = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(model)
		if name == "" || model == "" || aliases[name] != "" {
			return nil, fmt.Errorf("--alias takes NAME=MODEL, once for each name, and not %q", pair)
		}
		aliases[name] = model
	}
	return aliases, nil
}

// serve adds the APIs' routes and the status page to a.routes, and serves them all.
func (f httpFlags) serve(a *assembly, choice fleet.Choice) error {
	aliases, err := f.aliases()
	if err != nil {
		return err
	}
	server, err := gateway.Listen(gateway.Config{Addr: f.Addr, Token: f.Token, Origins: f.Origins, Handler: a.routes, Hurry: a.console.hurry.Done(), Log: a.console.log})
	if err != nil {
		return err
	}
	pool := fleet.NewModels(fleet.ModelsConfig{Swarm: swarmOf(a.node), Dir: pinDir(a), Choice: choice, Log: a.console.log})
	api := gateway.MountAPI(a.routes, gateway.APIConfig{Node: a.node, Pool: pool, Aliases: aliases})
	page := status.Mount(a.routes, status.Config{
		Node: a.node, Role: a.role, Version: buildVersion(), Cache: a.cacheStats, Requests: server.Requests, Advice: a.advice,
	})
	a.servesHTTP = true
	// The pool outlasts the server, whose last requests may need it.
	a.closers, a.users, a.supports = append(a.closers, server.Close), append(a.users, server.Run, api.Run, page.Run), append(a.supports, pool.Run)
	return nil
}

type gatewayCmd struct {
	Name       string            `help:"The name that other nodes' status pages show (default: the host's, shown to members only)." placeholder:"TEXT"`
	State      stateFlags        `embed:""`
	Swarm      swarmFlags        `embed:"" group:"Network"`
	HTTP       httpFlags         `embed:"" group:"HTTP"`
	Protocol69 gatewayQueueFlags `embed:"" group:"Embeddings and protocol69"`
}

func (c *gatewayCmd) Run(ctx context.Context, console *console) (err error) {
	flags := c.Protocol69
	if err := flags.Space.validate(); err != nil {
		return err
	}
	config, err := c.Swarm.callerConfig()
	if err != nil {
		return err
	}
	config.Name = c.Name
	a, err := newAssembly(console, roleGateway, c.State, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.close()) }()
	a.token, c.HTTP.Addr = c.Swarm.Token, cmp.Or(c.HTTP.Addr, usualHTTPAddr)
	if err := a.apply((*assembly).openNode, (*assembly).serveSummary, (*assembly).announceLocally, c.Protocol69.attach); err != nil {
		return err
	}
	if err := c.HTTP.serve(a, fleet.Choice{Want: flags.Space.want(), SpaceOf: flags.Queue.SpaceOf}); err != nil {
		return err
	}
	a.introduce()
	return a.run(ctx)
}
