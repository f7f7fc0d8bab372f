//go:build unix

package tether

import (
	"os/exec"
	"syscall"
)

// Start starts a command in a process group of its own, which keeps Ctrl-C from it. A shell leads the group, and
// kills it when the pipe from us closes: a parent-death signal would miss what npx or uvx goes on to start.
// release ends whatever is left of the group.
func Start(command *exec.Cmd) (release func(), err error) {
	guard := exec.Command("/bin/sh", "-c", "read line; kill -s KILL 0")
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, err
	}
	release = func() {
		_ = lifeline.Close()
		_ = guard.Wait() // It always ends by its own signal.
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.Process.Pid}
	if err := command.Start(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
