//go:build integration

package packaging_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const nobody = 65534

// run returns a program's output, and fails the test if the program fails.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := natstest.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output)
}

// root is a scratch system: BusyBox, the user nobody, and a stand-in for systemd.
type root struct {
	t   *testing.T
	dir string
}

func newRoot(t *testing.T) root {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root, to chroot and to give files to the user nobody")
	}
	r := root{t, t.TempDir()}
	for _, dir := range []string{"/bin", "/dev", "/tmp", "/run/systemd/system", "/var/lib/dpkg/updates", "/var/lib/dpkg/info", "/var/log"} {
		natstest.Must(t, os.MkdirAll(r.path(dir), 0o755))
	}
	natstest.Must(t, os.Chmod(r.dir, 0o755))
	natstest.Must(t, os.Chmod(r.path("/tmp"), 0o777|fs.ModeSticky))
	r.write("/dev/null", "", 0o666)
	r.write("/var/lib/dpkg/status", "", 0o644)
	r.write("/run/service/events", "", 0o644)
	r.write("/run/service/loaded", "", 0o644)
	r.write("/etc/passwd", fmt.Sprintf("root:x:0:0::/:/bin/sh\nnobody:x:%d:%[1]d::/:/bin/false\n", nobody), 0o644)
	r.write("/etc/group", fmt.Sprintf("root:x:0:\nnobody:x:%d:\nnogroup:x:%[1]d:\n", nobody), 0o644)

	busybox, err := exec.LookPath("busybox")
	natstest.Must(t, err)
	run(t, "cp", busybox, "testdata/systemctl", "testdata/runuser", r.path("/bin"))
	run(t, "chroot", r.dir, "/bin/busybox", "--install", "-s", "/bin")
	return r
}

func (r root) path(inside string) string { return filepath.Join(r.dir, inside) }

func (r root) write(name, text string, mode fs.FileMode) {
	r.t.Helper()
	natstest.Must(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	natstest.Must(r.t, os.WriteFile(r.path(name), []byte(text), mode))
	natstest.Must(r.t, os.Chmod(r.path(name), mode))
}

func (r root) read(name string) string {
	r.t.Helper()
	text, err := os.ReadFile(r.path(name))
	natstest.Must(r.t, err)
	return string(text)
}

// rpm checks no dependencies, since the root's /bin/sh is from no package.
func (r root) rpm(args ...string) string {
	r.t.Helper()
	return run(r.t, "rpm", append([]string{"--root", r.dir, "--dbpath", "/var/lib/rpm", "--nodeps"}, args...)...)
}

func (r root) dpkg(args ...string) string {
	r.t.Helper()
	return run(r.t, "dpkg", append([]string{"--root", r.dir, "--log", r.path("/tmp/dpkg.log")}, args...)...)
}

// asNobody gives the arguments with which chroot runs a command as the service would be.
func (r root) asNobody(command ...string) []string {
	return append([]string{fmt.Sprintf("--userspec=%d:%[1]d", nobody), r.dir, "/bin/env", "TMPDIR=/tmp"}, command...)
}

// serve tells the stand-in for systemd, and /proc, that the service runs.
func (r root) serve(pid int, program string) {
	r.t.Helper()
	r.write("/run/service/pid", fmt.Sprint(pid), 0o644)
	exe := r.path(fmt.Sprintf("/proc/%d/exe", pid))
	natstest.Must(r.t, os.MkdirAll(filepath.Dir(exe), 0o755))
	natstest.Must(r.t, os.Symlink(program, exe))
}

// wantEvents checks what has happened to the service since the last call.
func (r root) wantEvents(want string) {
	r.t.Helper()
	if got := strings.Join(strings.Fields(r.read("/run/service/events")), " "); got != want {
		r.t.Errorf("the service saw %q, want %q", got, want)
	}
	r.write("/run/service/events", "", 0o644)
}

func (r root) wantText(name, want string) {
	r.t.Helper()
	if got := r.read(name); got != want {
		r.t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func (r root) wantAccess(name string, mode fs.FileMode, owner, group uint32) {
	r.t.Helper()
	info, err := os.Stat(r.path(name))
	natstest.Must(r.t, err)
	if ids := info.Sys().(*syscall.Stat_t); info.Mode().Perm() != mode || ids.Uid != owner || ids.Gid != group {
		r.t.Errorf("%s is %o %d:%d, want %o %d:%d", name, info.Mode().Perm(), ids.Uid, ids.Gid, mode, owner, group)
	}
}

func (r root) wantGone(names ...string) {
	r.t.Helper()
	for _, name := range names {
		if _, err := os.Lstat(r.path(name)); err == nil {
			r.t.Errorf("%s is still there", name)
		}
	}
}

func wantWithin(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
