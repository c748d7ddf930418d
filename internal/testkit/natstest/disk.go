package natstest

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// Disk is a small file system that a test can fill. It needs Linux, and leave to make a user namespace.
type Disk struct {
	// Dir is an empty folder on it.
	Dir string

	t       testing.TB
	ballast string
}

// NewDisk mounts a tmpfs of size bytes. The mount is in the private namespace of
// a process that dies with the test, and is reached through that process's root.
func NewDisk(t testing.TB, size int) *Disk {
	t.Helper()
	const script = `mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && exec sleep infinity`
	point := t.TempDir()
	holder := Command("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, point, strconv.Itoa(size))
	output, err := holder.StdoutPipe()
	Must(t, err)
	holder.Stderr = holder.Stdout
	Must(t, holder.Start())
	t.Cleanup(func() {
		_ = holder.Process.Kill()
		_ = holder.Wait()
	})
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "mounted\n" {
		t.Fatalf("mounting a tmpfs in a namespace of its own: %s", line)
	}

	root := fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, point)
	d := &Disk{Dir: filepath.Join(root, "data"), t: t, ballast: filepath.Join(root, "ballast")}
	Must(t, os.Mkdir(d.Dir, 0o700))
	return d
}

// Fill takes all the room that is left.
func (d *Disk) Fill() {
	d.t.Helper()
	ballast, err := os.OpenFile(d.ballast, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(d.t, err)
	defer ballast.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = ballast.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal(err)
	}
}

// Free gives back what Fill took.
func (d *Disk) Free() {
	d.t.Helper()
	Must(d.t, os.Remove(d.ballast))
}
