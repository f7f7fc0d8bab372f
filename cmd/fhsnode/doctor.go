package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const fixFolder = "run as the node's user, or give a --data-dir that this user can write"

type doctorCmd struct {
	JSON bool          `help:"Print each finding as a line of JSON."`
	Wait time.Duration `help:"How long to listen for an advert that has not come. galaxIA's own providers send one every 30 s." default:"35s" env:"FHSNODE_DOCTOR_WAIT"`
	Node runCmd        `embed:""`
}

// Help is called by kong.
func (*doctorCmd) Help() string {
	return "With no flags it checks the nodes that run here, each by its own settings, and then your swarm. Give it a node's flags or --config " +
		"to check that node, running or not, or --bootstrap alone to check that network from this machine. The exit status is 1 if a check fails."
}

// checkup is one run of the command.
type checkup struct {
	*doctorCmd
	console *console
	// subject is the running node that the findings are about, when there may be several.
	subject  proto.DID
	failures int
	printErr error
}

func (c *doctorCmd) Run(ctx context.Context, console *console) error {
	run := &checkup{doctorCmd: c, console: console}
	run.examine(ctx, doctor.Config{Wait: c.Wait, Progress: func(text string) { console.say("%s", text) }, Report: func(finding doctor.Finding) {
		if ctx.Err() == nil { // Later findings tell only of the interruption.
			run.report(finding)
		}
	}})
	if err := cmp.Or(ctx.Err(), run.printErr); err != nil || run.failures == 0 {
		return err
	}
	return fmt.Errorf("%d of the checks failed", run.failures)
}

func (c *checkup) report(finding doctor.Finding) {
	if finding.Verdict == doctor.Fail {
		c.failures++
	}
	finding.Detail, finding.Fix = withFlagNames(finding.Detail), withFlagNames(finding.Fix)
	if c.JSON {
		c.printErr = cmp.Or(c.printErr, c.console.printJSON(struct {
			doctor.Finding
			Node proto.DID `json:"node,omitempty"`
		}{finding, c.subject}))
		return
	}
	// A peer's line feed could pass for a finding of its own.
	c.printLine("%-4s  %-11s  %s", finding.Verdict, finding.Check, oneLine(finding.Detail, 2000))
	if finding.Fix != "" {
		c.printLine("%17s  %s", "fix:", oneLine(finding.Fix, 2000))
	}
}

func (c *checkup) printLine(format string, args ...any) {
	if !c.JSON {
		c.printErr = cmp.Or(c.printErr, c.console.print(format+"\n", args...))
	}
}

// failed reports err, if there is one.
func (c *checkup) failed(check string, err error, fix string) bool {
	if err != nil {
		c.report(doctor.Finding{Check: check, Verdict: doctor.Fail, Detail: err.Error(), Fix: fix})
	}
	return err != nil
}

func (c *checkup) loadIdentity(path string) *proto.Identity {
	identity, finding := doctor.CheckIdentity(path)
	c.report(finding)
	return identity
}

func (c *checkup) examine(ctx context.Context, config doctor.Config) {
	settings, err := c.Node.nodeConfig()
	if c.failed("swarm", err, "give it the token that fhsnode invite prints on a member") {
		return
	}
	path, err := c.Node.State.identityPath(cmp.Or(c.Node.Type, roleCaller))
	if c.failed("identity", err, fixFolder) {
		return
	}
	settings.Identity = c.loadIdentity(path)
	if settings.Identity == nil {
		return
	}
	config.Caller, _ = c.Node.Swarm.callerConfig() // It fails only as nodeConfig does.
	config.Caller.Local = withoutSilentPorts(ctx, config.Caller.Local)
	config.Caller.Identity, config.Caller.CertFile, config.Caller.KeyFile = settings.Identity, settings.CertFile, settings.KeyFile
	running := findRunning(settings.Identity.DID())
	// A key that a running node or caller holds is never used twice: peers would take the two for one.
	if c.Node.Type != "" || c.Node.State.Identity == "" || running.DID != "" {
		caller, held, err := leaseCallerIdentity(c.Node.State.DataDir)
		if c.failed("identity", err, fixFolder) {
			return
		}
		defer held.Close()
		config.Caller.Identity = caller
	}
	switch {
	case c.Node.Type != "":
		c.examineByFlags(ctx, config, settings, running)
	case len(settings.Bootstrap) > 0:
		doctor.Run(ctx, config)
	default:
		c.examineThisMachine(ctx, config)
	}
}

// examineThisMachine checks each running node by its own settings, and then what this user's callers find.
func (c *checkup) examineThisMachine(ctx context.Context, config doctor.Config) {
	for _, running := range runningNodes() {
		if running.Role == "" {
			continue // It is of an older fhsnode, and is checked below as any provider is.
		}
		c.subject = running.DID
		c.printLine("\nThe %s %s:", running.Role, running.DID)
		own, settings := config, running.Settings.Config()
		settings.Identity = c.loadIdentity(running.IdentityFile)
		if settings.Identity == nil {
			continue
		}
		own.Caller.Bootstrap, own.Caller.CAFile, own.Caller.CertFile, own.Caller.KeyFile = settings.Bootstrap, settings.CAFile, settings.CertFile, settings.KeyFile
		own.Node = &doctor.Node{Config: settings, Running: strings.Fields(running.LocalAddr), Condition: &running.Condition, Provides: running.Provides, Tools: running.Tools}
		doctor.Run(ctx, own)
		config.Caller.CAFile = cmp.Or(config.Caller.CAFile, settings.CAFile)
		if running.Provides {
			config.Examined = append(config.Examined, running.DID)
		}
	}
	if c.subject != "" {
		c.subject = ""
		c.printLine("\nWhat ask, call and embed find:")
	}
	doctor.Run(ctx, config)
}

// examineByFlags checks the node that the flags describe, and takes what they leave out from that node if it is running.
func (c *checkup) examineByFlags(ctx context.Context, config doctor.Config, settings node.Config, running runningNode) {
	settings.Home.LAN, settings.Home.PortMap = c.Node.Home.LAN, c.Node.Home.PortMap
	subject := &doctor.Node{Config: settings, Provides: c.Node.Type != roleBootstrap}
	for _, server := range c.Node.Tools.MCP.byName {
		subject.Tools = append(subject.Tools, server.SharedNames()...)
	}
	slices.Sort(subject.Tools)
	dir, _ := roleDir(c.Node.State.DataDir, c.Node.Type) // It fails only as identityPath does.
	held, err := lock(filepath.Join(dir, "node"))
	if err == nil {
		defer held.Close()
	}
	switch {
	case running.LocalAddr != "":
		subject.Running = []string{running.LocalAddr}
		if running.Role != "" {
			subject.Condition = &running.Condition
		}
		if len(settings.Bootstrap) == 0 {
			config.Caller.Bootstrap, subject.Config.Bootstrap = running.Settings.Bootstrap, running.Settings.Bootstrap
			config.Caller.CAFile = cmp.Or(settings.CAFile, running.Settings.CAFile)
		}
	case errors.Is(err, errLocked): // Another user runs it.
		if len(settings.Listen) == 0 {
			settings.Listen = []string{loopbackAddr(settings.Port)}
		}
		subject.Running = doctor.LocalAddrs(settings.Listen, settings.Identity.DID())
	case c.failed("node", err, fixFolder):
		return
	default:
		// A stopped node is given the service that it would run, less the answer cache.
		a := &assembly{console: c.console.quiet(), role: c.Node.Type, dataDir: dir, config: settings}
		a.config.Log, c.Node.Cache.Cache = a.console.log, false
		if c.failed("engine", c.Node.provide(ctx, a), "change the flags or the config file as this says") {
			subject.Provides, a.config.Service = false, nil
		}
		subject.Config = a.config
	}
	config.Node = subject
	doctor.Run(ctx, config)
}
