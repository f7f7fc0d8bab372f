package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

type doctorCmd struct {
	JSON bool          `help:"Print each finding as a line of JSON."`
	Wait time.Duration `help:"How long to listen for an advert that has not come. galaxIA's own providers send one every 30 s." default:"35s" env:"FHSNODE_DOCTOR_WAIT"`
	Node runCmd        `embed:""`
}

// Help is called by kong.
func (*doctorCmd) Help() string {
	return "Give it a node's flags or --config to check that node, running or not. With --bootstrap alone it checks that swarm " +
		"from this machine, and with nothing the nodes that run here. The exit status is 1 if a check fails."
}

func (c *doctorCmd) Run(ctx context.Context, console *console) error {
	failures := 0
	var printErr error
	c.examine(ctx, console, func(finding doctor.Finding) {
		if ctx.Err() != nil {
			return // It tells only of the interruption.
		}
		if finding.Verdict == doctor.Fail {
			failures++
		}
		printErr = cmp.Or(printErr, c.print(console, finding))
	})
	if err := cmp.Or(ctx.Err(), printErr); err != nil || failures == 0 {
		return err
	}
	return fmt.Errorf("%d of the checks failed", failures)
}

func (c *doctorCmd) print(console *console, finding doctor.Finding) error {
	finding.Detail, finding.Fix = withFlagNames(finding.Detail), withFlagNames(finding.Fix)
	if c.JSON {
		return console.printJSON(finding)
	}
	// A peer's line feed could pass for a finding of its own.
	flat := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	text := fmt.Sprintf("%-4s  %-11s  %s\n", finding.Verdict, finding.Check, flat(finding.Detail))
	if finding.Fix != "" {
		text += fmt.Sprintf("%17s  %s\n", "fix:", flat(finding.Fix))
	}
	return console.print("%s", text)
}

func (c *doctorCmd) examine(ctx context.Context, console *console, report func(doctor.Finding)) {
	fail := func(check string, err error, fix string) {
		report(doctor.Finding{Check: check, Verdict: doctor.Fail, Detail: err.Error(), Fix: fix})
	}
	const fixFolder = "run as the node's user, or give a --data-dir that this user can write"
	settings := c.Node.nodeConfig()
	path, err := c.Node.State.identityPath(cmp.Or(c.Node.Type, roleCaller))
	if err != nil {
		fail("identity", err, fixFolder)
		return
	}
	identity, finding := doctor.CheckIdentity(path)
	if report(finding); identity == nil {
		return
	}
	config := doctor.Config{Wait: c.Wait, Report: report, Progress: func(text string) { console.say("%s", text) }, Caller: node.Config{
		Identity: identity, Bootstrap: settings.Bootstrap, Providers: settings.Providers,
		CAFile: settings.CAFile, CertFile: settings.CertFile, KeyFile: settings.KeyFile,
	}}
	// A key that a running node or caller holds is never used twice: peers would take the two for one.
	if c.Node.Type != "" || c.Node.State.Identity == "" || runningAddr(identity.DID()) != "" {
		caller, held, err := leaseCallerIdentity(c.Node.State.DataDir)
		if err != nil {
			fail("identity", err, fixFolder)
			return
		}
		defer held.Close()
		config.Caller.Identity = caller
	}
	if c.Node.Type == "" {
		if len(settings.Bootstrap) == 0 {
			config.Caller.Bootstrap, config.Expected = answeringLocally(ctx, c.Node.Swarm), localProviders()
		}
		doctor.Run(ctx, config)
		return
	}

	settings.Identity, settings.Home.LAN, settings.Home.PortMap = identity, c.Node.Home.LAN, c.Node.Home.PortMap
	config.Node = c.describe(settings)
	dir, _ := roleDir(c.Node.State.DataDir, c.Node.Type) // It fails only as identityPath does.
	held, err := lock(filepath.Join(dir, "node"))
	if err == nil {
		defer held.Close()
	}
	switch addr := runningAddr(identity.DID()); {
	case addr != "":
		config.Node.Running = []string{addr}
	case errors.Is(err, errLocked): // Another user runs it.
		listen := settings.Listen
		if len(listen) == 0 {
			listen = []string{fmt.Sprintf("/ip4/127.0.0.1/tcp/%d/ws", settings.Port)}
		}
		config.Node.Running = doctor.LocalAddrs(listen, identity.DID())
	case err != nil:
		fail("node", err, fixFolder)
		return
	default:
		if err := c.provide(ctx, console, config.Node); err != nil {
			fail("engine", err, "change the flags or the config file as this says")
			config.Node.Provides, config.Node.Config.Service = false, nil
		}
	}
	doctor.Run(ctx, config)
}

func (c *doctorCmd) describe(settings node.Config) *doctor.Node {
	subject := &doctor.Node{Config: settings, Provides: c.Node.Type != roleBootstrap}
	if engine := c.Node.Engine; c.Node.Type == roleStar && engine.Model == "" {
		subject.EngineURL, subject.EngineKey = cmp.Or(engine.EngineURL, os.Getenv("LLAMA_CPP_URL")), engine.EngineKey
	}
	for _, server := range c.Node.Tools.MCP.byName {
		subject.Tools = append(subject.Tools, server.SharedNames()...)
	}
	slices.Sort(subject.Tools)
	return subject
}

// provide gives a stopped node the service that it would run, less the answer cache.
func (c *doctorCmd) provide(ctx context.Context, console *console, subject *doctor.Node) error {
	a := &assembly{console: console.quiet(), role: c.Node.Type, config: subject.Config}
	a.config.Log, c.Node.Cache.Cache = a.console.log, false
	err := c.Node.provide(ctx, a)
	subject.Config = a.config
	return err
}

// localProviders are the Star and the Satellite that this user runs from the default folders.
func localProviders() (dids []proto.DID) {
	for _, role := range []string{roleStar, roleSatellite} {
		path, _ := stateFlags{}.identityPath(role) // Without a home folder there is no such file.
		if _, err := os.Stat(path); err != nil {
			continue
		}
		if identity, err := node.LoadIdentity(path); err == nil && runningAddr(identity.DID()) != "" {
			dids = append(dids, identity.DID())
		}
	}
	return dids
}

// answeringLocally leaves out the usual ports that nothing listens on, which are no fault.
func answeringLocally(ctx context.Context, swarm swarmFlags) []string {
	addrs, guessed := swarm.bootstrapOrLocal(ctx)
	return slices.DeleteFunc(addrs, func(addr string) bool { return guessed && !doctor.Listens(ctx, addr) })
}
