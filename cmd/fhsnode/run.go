package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

type runCmd struct {
	Type       string `help:"star serves chat, satellite serves embeddings and tools, and bootstrap is only there to be joined." enum:",star,satellite,bootstrap" default:"" placeholder:"ROLE"`
	Name       string `help:"The name that peers see (default: the host's, shown to members only)." placeholder:"TEXT" env:"FHSNODE_NAME,PROVIDER_NAME"`
	Visibility string `help:"The privacy scopes that the node bids in: private (all of them), community or public." enum:"private,community,public" default:"community"`

	State      stateFlags      `embed:""`
	Swarm      swarmFlags      `embed:"" group:"Network"`
	Listen     listenFlags     `embed:"" group:"Network"`
	Home       homeFlags       `embed:"" group:"Network"`
	Privacy    privacyFlags    `embed:"" group:"Privacy"`
	Engine     engineFlags     `embed:"" group:"Model"`
	Star       starFlags       `embed:"" group:"Star"`
	Cache      cacheFlags      `embed:"" group:"Answer cache"`
	Satellite  satelliteFlags  `embed:"" group:"Satellite"`
	Tools      toolFlags       `embed:"" group:"Satellite"`
	HTTP       httpFlags       `embed:"" group:"HTTP"`
	Protocol69 protocol69Flags `embed:"" group:"protocol69"`
}

type listenFlags struct {
	Listen   []string `help:"An address to listen on. Repeatable. The default is loopback, or every interface with a swarm, --bootstrap, --lan, --port-map or --type bootstrap." placeholder:"MULTIADDR" env:"FHSNODE_LISTEN,FHS_LISTEN_ADDRS"`
	Announce []string `help:"An address to tell others instead of those listened on. Repeatable." placeholder:"MULTIADDR" env:"FHSNODE_ANNOUNCE,FHS_ANNOUNCE_ADDRS"`
	Allow    []party  `help:"Serve only your swarm's members and this DID; members for them alone, or any for everyone. Repeatable." placeholder:"WHO"`
	TLSCert  string   `name:"tls-cert" help:"A PEM certificate, to serve /tls/ws." placeholder:"FILE" type:"path" env:"FHSNODE_TLS_CERT,TLS_CERT_PATH"`
	TLSKey   string   `name:"tls-key" help:"Its PEM key." placeholder:"FILE" type:"path" env:"FHSNODE_TLS_KEY,TLS_KEY_PATH"`
}

// engineFlags are shared by Stars and Satellites.
type engineFlags struct {
	Models []string `name:"model" sep:"none" help:"A model for this node to run: a GGUF or safetensors file, a folder or a hub repo. A Satellite takes several." placeholder:"PATH|REPO"`
	// Model is the first of Models.
	Model     string `kong:"-"`
	EngineURL string `help:"An engine that is already running: HOST:PORT, or a URL with or without /v1. By default a Star looks for one on this machine." placeholder:"URL"`
	EngineKey string `help:"That engine's API key. The environment keeps it out of the process list." placeholder:"KEY"`
	Slots     int    `help:"How many missions run at once (default: what the engine says)." placeholder:"N"`
}

// AfterApply is called by kong.
func (f *engineFlags) AfterApply() error { //nolint:unparam // kong sets the signature.
	f.Models = slices.DeleteFunc(f.Models, func(ref string) bool { return ref == "" })
	for i, ref := range f.Models {
		f.Models[i] = expandHome(ref)
	}
	f.Model = cmp.Or(f.Models...)
	return nil
}

// Validate is called by kong.
func (c *runCmd) Validate(parsed *kong.Context) error {
	if c.Type == roleStar && len(c.Engine.Models) > 1 {
		return errors.New("a Star runs one --model: for several, give --engine-url an engine that has them, such as Ollama")
	}
	if c.Engine.Slots < 0 {
		return errors.New("--slots must be at least 1")
	}
	// Only the command line is checked: nodes of several roles may share an environment or a file.
	foreign := map[string][]string{roleStar: {"Satellite"}, roleSatellite: {"Star"}, roleBootstrap: {"Privacy", "Model", "Star", "Satellite"}}[c.Type]
	for _, step := range parsed.Path {
		if flag := step.Flag; flag != nil && !step.Resolved && flag.Group != nil && slices.Contains(foreign, flag.Group.Key) {
			return fmt.Errorf("--%s has no meaning for --type %s", flag.Name, c.Type)
		}
	}
	return nil
}

func (c *runCmd) Run(ctx context.Context, console *console) error {
	if c.Type == "" {
		return settingsError{errors.New("say what to run: --type star, --type satellite or --type bootstrap; or try fhsnode demo, and see fhsnode --help")}
	}
	limitGarbage(nodeHeapGrowth)
	config, err := c.nodeConfig()
	if err != nil {
		return blameSettings(err)
	}
	a, err := newAssembly(console, c.Type, c.State, config)
	if err != nil {
		return blameSettings(err)
	}
	a.token = c.Swarm.Token
	a.users = append(a.users, a.noteReadiness)
	err = c.serve(ctx, a)
	if !a.wasReady {
		err = blameSettings(err)
	}
	return errors.Join(err, a.close())
}

func (c *runCmd) serve(ctx context.Context, a *assembly) error {
	if err := c.provide(ctx, a); err != nil {
		return err
	}
	if c.Type == roleStar {
		keepToOneCore()
	}
	if err := a.apply(c.Home.configure, (*assembly).openNode, (*assembly).serveSummary, (*assembly).announceLocally, c.Cache.attach, c.attachProtocol69, c.HTTP.attach); err != nil {
		return err
	}
	a.introduce()
	return a.run(ctx)
}

// provide gives the node the service of its role, with its cache and its privacy declaration.
func (c *runCmd) provide(ctx context.Context, a *assembly) error {
	if c.Type == roleStar && c.Cache.Cache && c.Privacy.Retention != "" && c.Privacy.Retention != "persistent" {
		return errors.New("--cache keeps answers, so --retention can only be persistent")
	}
	if err := a.apply(c.Cache.validate, c.provideService, c.Cache.open); err != nil {
		return err
	}
	c.Privacy.declare(ctx, a, cmp.Or(c.Satellite.FatStationURL, c.Engine.EngineURL))
	return nil
}

func (c *runCmd) provideService(a *assembly) error {
	switch {
	case a.role == roleSatellite:
		if err := c.Satellite.provide(a, c.Engine); err != nil {
			return err
		}
		return c.Tools.provide(a, cmp.Or(c.Engine.Model, c.Engine.EngineURL, c.Satellite.Engine, c.Satellite.FatStationURL) != "")
	case len(c.Tools.MCP.byName) > 0:
		return errors.New("only a Satellite shares MCP tools: give the [mcp.NAME] tables to a node with --type satellite")
	case a.role == roleStar:
		return c.Star.provide(a, c.Engine)
	}
	return nil
}

func (c *runCmd) nodeConfig() (node.Config, error) {
	token, err := c.Swarm.Token.load()
	return node.Config{
		Name: c.Name, Hub: c.Type == roleBootstrap, Port: usualPort(c.Type),
		Visibility: proto.Visibility(proto.Visibility_value["VISIBILITY_"+strings.ToUpper(c.Visibility)]),
		Token:      token, Bootstrap: c.Swarm.Bootstrap, Local: c.Swarm.Token.localMembers, Providers: asDIDs(c.Swarm.Provider), CAFile: c.Swarm.TLSCA,
		Listen: c.Listen.Listen, Announce: c.Listen.Announce, Allow: asDIDs(c.Listen.Allow), CertFile: c.Listen.TLSCert, KeyFile: c.Listen.TLSKey,
	}, err
}

// introduce says who the node is, how to join through it, whom it serves, and who can read what it sends.
func (a *assembly) introduce() {
	condition, say := a.condition(a.node.State()), a.console.say
	say("fhsnode %s is %s", a.role, condition.DID)
	if len(condition.Addrs) > 0 {
		served := "It serves " + condition.Served() + "."
		if condition.ServesStrangers() {
			served += " To close it, run fhsnode invite and add --allow members."
		} else if condition.Access.Swarm == "" && condition.Access.ServesAnyone {
			served += " To add your other machines, run fhsnode invite."
		}
		if condition.Access.Swarm != "" && !condition.Access.ServesAnyone {
			say("It listens on %s\n%s", condition.Addrs[0], served)
		} else {
			say("Join through it with: --bootstrap %s\n%s", condition.Addrs[0], served)
		}
	}
	if a.servesHTTP {
		say("Prompts that come by HTTP can be read by %s.", condition.Trusted())
	}
}
