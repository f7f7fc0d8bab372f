package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"github.com/fhsnode/fhsnode/node"
)

type idCmd struct {
	Type  string     `help:"Whose DID: star, satellite, bootstrap, gateway or caller. The default is that of the one node set up here, or a Star's." enum:",star,satellite,bootstrap,gateway,caller" default:"" placeholder:"ROLE"`
	State stateFlags `embed:""`
}

func (c *idCmd) Run(console *console) error {
	role := c.Type
	if role == "" && c.State == (stateFlags{}) {
		var roles []string
		for _, candidate := range []string{roleStar, roleSatellite, roleBootstrap} {
			path, _ := c.State.identityPath(candidate) // Its error comes again below.
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				roles = append(roles, candidate)
			}
		}
		if role = cmp.Or(roles...); len(roles) > 1 {
			console.say("This is the %s's DID; choose another with --type.", role)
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
