//go:build unix && !linux

package engine

import (
	"os/exec"
	"syscall"
)

// startTethered starts a command that dies with this process. These systems have no parent-death signal, so
// a shell leads the command's process group and kills it when the pipe from us closes.
// Call release once the command has been waited for.
func startTethered(command *exec.Cmd) (release func(), err error) {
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
