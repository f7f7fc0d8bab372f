package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/fhsnode/fhsnode/internal/gateway"
	"github.com/fhsnode/fhsnode/node"
)

// usualHTTPAddr stays clear of llama.cpp's 8080 and Ollama's 11434.
const usualHTTPAddr = "127.0.0.1:4080"

type httpFlags struct {
	Addr  string `name:"http" help:"Serve OpenAI's API, a status page, metrics and health at PORT on loopback, or at HOST:PORT." placeholder:"ADDR"`
	Token string `name:"http-token" help:"The API key that HTTP clients must give. Any address but loopback needs one. The environment keeps it out of the process list." placeholder:"TOKEN"`
}

// attach serves a.routes.
func (f httpFlags) attach(a *assembly) error {
	if f.Addr == "" {
		return nil
	}
	server, err := gateway.Listen(gateway.Config{Addr: f.Addr, Token: f.Token, Handler: a.routes, Hurry: a.console.hurry.Done(), Log: a.console.log})
	if err != nil {
		return err
	}
	a.closers, a.users = append(a.closers, server.Close), append(a.users, server.Run)
	return nil
}

type gatewayCmd struct {
	State      stateFlags      `embed:""`
	Swarm      swarmFlags      `embed:"" group:"Network"`
	HTTP       httpFlags       `embed:"" group:"HTTP"`
	Protocol69 protocol69Flags `embed:"" group:"protocol69"`
}

func (c *gatewayCmd) Run(ctx context.Context, console *console) (err error) {
	bootstrap, _ := c.Swarm.bootstrapOrLocal()
	a, err := newAssembly(console, roleGateway, c.State, node.Config{Name: "fhsnode gateway", Bootstrap: bootstrap, Providers: c.Swarm.Provider, CAFile: c.Swarm.TLSCA})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.close()) }()
	c.HTTP.Addr = cmp.Or(c.HTTP.Addr, usualHTTPAddr)
	if err := a.apply((*assembly).openNode, c.Protocol69.attach, c.HTTP.attach); err != nil {
		return err
	}
	console.say("fhsnode %s is %s", a.role, a.node.DID())
	return a.run(ctx)
}
