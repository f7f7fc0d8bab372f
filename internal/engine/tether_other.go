//go:build !linux

package engine

import (
	"os/exec"

	"github.com/fhsnode/fhsnode/internal/tether"
)

// startTethered starts a command that dies with this process. Call release once it has been waited for.
func startTethered(command *exec.Cmd) (release func(), err error) { return tether.Start(command) }
