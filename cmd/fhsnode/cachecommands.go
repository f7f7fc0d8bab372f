package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/cachecontrol"
)

type cacheCmd struct {
	Type    string `help:"The node's role, if it is not a Star." enum:"star,satellite,bootstrap" default:"star" placeholder:"ROLE"`
	DataDir string `help:"The node's data folder, if it was given one." placeholder:"DIR" type:"path"`

	Admit  writerArgument `cmd:"" help:"Trust a node's answers, here and on the nodes that trust this one."`
	Revoke writerArgument `cmd:"" help:"End that trust, and remove the node's answers."`
	Forget struct {
		CID string `arg:"" name:"cid" help:"The answer's CID, as fhsnode ask --json gives it."`
	} `cmd:"" help:"Remove one answer from this node, and bar it."`
	Stats struct {
		JSON bool `help:"Print JSON."`
	} `cmd:"" help:"Show the tiers, the writers, and why anything was refused."`
	Check struct{} `cmd:"" help:"Verify the store, and every CID and signature in it."`
}

type writerArgument struct {
	DID string `arg:"" help:"What fhsnode id prints on that node's machine, or fhsnode cache stats lists."`
}

// Run sends the subcommand to the running node, and shows its reply.
func (c *cacheCmd) Run(ctx context.Context, console *console, parsed *kong.Context) error {
	dir, err := roleDir(c.DataDir, c.Type)
	if err != nil {
		return err
	}
	command, argument := cachecontrol.Command(parsed.Selected().Name), cmp.Or(c.Admit.DID, c.Revoke.DID, c.Forget.CID)
	reply, err := cachecontrol.Send(ctx, cacheDir(dir), command, argument)
	switch {
	case errors.Is(err, cachecontrol.ErrNotRunning):
		return fmt.Errorf("%w in %s: start it with --cache, or give its --data-dir", err, dir)
	case err != nil:
		return err
	case command == cachecontrol.Stats && c.Stats.JSON: // FHSNODE_JSON sets the flag for any command.
		return console.printJSON(reply.Stats)
	case command == cachecontrol.Stats:
		return cachecontrol.PrintStats(console.out, reply.Stats)
	case len(reply.Report.Problems) > 0:
		return errors.Join(console.print("%s\n", strings.Join(reply.Report.Problems, "\n")),
			errors.New("the store failed its check; a damaged entry is never served, and moving the node's cache folder away while it is stopped starts a clean one"))
	case command == cachecontrol.Check:
		return console.print("ok: %d entries, %d admission records\n", reply.Report.Entries, reply.Report.Admissions)
	case command == cachecontrol.Forget && !reply.Held:
		console.say("The node did not hold that entry, and will now refuse it.")
	}
	done := map[cachecontrol.Command]string{cachecontrol.Admit: "admitted", cachecontrol.Revoke: "revoked", cachecontrol.Forget: "forgot"}
	return console.print("%s %s\n", done[command], argument)
}
