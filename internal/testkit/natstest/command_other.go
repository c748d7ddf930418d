//go:build !linux

package natstest

import "os/exec"

// Command prepares a child process.
func Command(path string, args ...string) *exec.Cmd { return exec.Command(path, args...) }
