package engine

import (
	"os/exec"
	"syscall"
)

// startTethered starts a command that dies with this process, however that ends. Its own process group
// keeps Ctrl-C from it, so that running missions can finish. Call release once it has been waited for.
func startTethered(command *exec.Cmd) (release func(), err error) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return func() {}, command.Start()
}
