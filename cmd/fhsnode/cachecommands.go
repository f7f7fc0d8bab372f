package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/cachecontrol"
	"github.com/fhsnode/fhsnode/proto"
)

type cacheCmd struct {
	Type    string `help:"The node's role, if it is not a Star." enum:"star,satellite,bootstrap" default:"star" placeholder:"ROLE"`
	DataDir string `help:"The node's data folder, if it was given one." placeholder:"DIR" type:"path"`

	Admit  cacheAdmitCmd  `cmd:"" help:"Trust a node's answers, here and on the nodes that trust this one."`
	Revoke cacheRevokeCmd `cmd:"" help:"End that trust, and remove the node's answers."`
	Forget cacheForgetCmd `cmd:"" help:"Remove one answer from this node, and bar it."`
	Stats  cacheStatsCmd  `cmd:"" help:"Show the tiers, the writers, and why anything was refused."`
	Check  cacheCheckCmd  `cmd:"" help:"Verify the store, and every CID and signature in it."`
}

func (c *cacheCmd) send(ctx context.Context, command cachecontrol.Command, argument string) (cachecontrol.Reply, error) {
	dir, err := roleDir(c.DataDir, c.Type)
	if err != nil {
		return cachecontrol.Reply{}, err
	}
	reply, err := cachecontrol.Send(ctx, cacheDir(dir), command, argument)
	if errors.Is(err, cachecontrol.ErrNotRunning) {
		err = fmt.Errorf("%w in %s: start it with --cache, or give its --data-dir", err, dir)
	}
	return reply, err
}

type cacheAdmitCmd struct {
	DID proto.DID `arg:"" help:"What fhsnode id prints on that node's machine."`
}

func (c *cacheAdmitCmd) Run(ctx context.Context, console *console, cache *cacheCmd) error {
	if _, err := cache.send(ctx, cachecontrol.Admit, string(c.DID)); err != nil {
		return err
	}
	return console.print("admitted %s\n", c.DID)
}

type cacheRevokeCmd struct {
	DID proto.DID `arg:"" help:"A writer, as fhsnode cache stats lists it."`
}

func (c *cacheRevokeCmd) Run(ctx context.Context, console *console, cache *cacheCmd) error {
	if _, err := cache.send(ctx, cachecontrol.Revoke, string(c.DID)); err != nil {
		return err
	}
	return console.print("revoked %s\n", c.DID)
}

type cacheForgetCmd struct {
	CID string `arg:"" name:"cid" help:"The answer's CID, as fhsnode ask --json gives it."`
}

func (c *cacheForgetCmd) Run(ctx context.Context, console *console, cache *cacheCmd) error {
	reply, err := cache.send(ctx, cachecontrol.Forget, c.CID)
	if err != nil {
		return err
	}
	if !reply.Held {
		console.say("The node did not hold that entry, and will now refuse it.")
	}
	return console.print("forgot %s\n", c.CID)
}

type cacheStatsCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *cacheStatsCmd) Run(ctx context.Context, console *console, cache *cacheCmd) error {
	reply, err := cache.send(ctx, cachecontrol.Stats, "")
	switch {
	case err != nil:
		return err
	case c.JSON:
		return console.printJSON(reply.Stats)
	}
	return cachecontrol.PrintStats(console.out, reply.Stats)
}

type cacheCheckCmd struct{}

func (*cacheCheckCmd) Run(ctx context.Context, console *console, cache *cacheCmd) error {
	reply, err := cache.send(ctx, cachecontrol.Check, "")
	if err != nil {
		return err
	}
	if problems := reply.Report.Problems; len(problems) > 0 {
		return errors.Join(console.print("%s\n", strings.Join(problems, "\n")),
			errors.New("the store failed its check; a damaged entry is never served, and moving the node's cache folder away while it is stopped starts a clean one"))
	}
	return console.print("ok: %d entries, %d admission records\n", reply.Report.Entries, reply.Report.Admissions)
}
