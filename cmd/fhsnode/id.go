package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/fhsnode/fhsnode/node"
)

type idCmd struct {
	Type  string     `help:"Whose DID: star, satellite, bootstrap, gateway or caller. The default is that of the one node set up here, or a Star's." enum:",star,satellite,bootstrap,gateway,caller" default:"" placeholder:"ROLE"`
	State stateFlags `embed:""`
}

func (c *idCmd) Run(console *console, parsed *kong.Context) error {
	role := c.Type
	onCommandLine := func(step *kong.Path) bool { return step.Flag != nil && step.Flag.Name == "identity" && !step.Resolved }
	if role == roleCaller && !slices.ContainsFunc(parsed.Path, onCommandLine) {
		// Callers do not take a node's key from its file or variables.
		c.State.Identity = expandHome(os.Getenv("FHSNODE_CALLER_IDENTITY"))
	}
	if role == "" && c.State == (stateFlags{}) {
		var roles []string
		for _, candidate := range listeningRoles() {
			path, _ := c.State.identityPath(candidate) // Its error comes again below.
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				roles = append(roles, candidate)
			}
		}
		role = cmp.Or(roles...)
		if len(roles) != 1 {
			console.say("This is the %s's DID; choose another with --type. That of ask, call and embed is --type caller.", cmp.Or(role, roleStar))
		}
	}
	path, err := c.State.identityPath(cmp.Or(role, roleStar))
	if err != nil {
		return err
	}
	identity, err := node.LoadIdentity(path)
	if err != nil {
		return err
	}
	return console.print("%s\n", identity.DID())
}
