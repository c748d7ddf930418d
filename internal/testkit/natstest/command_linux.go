package natstest

import (
	"os/exec"
	"syscall"
)

// Command prepares a child process that dies with the test binary, even if that panics or is killed.
func Command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}
