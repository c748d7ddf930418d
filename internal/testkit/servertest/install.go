package servertest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Conda returns the folder that holds a conda-forge package, such as
// "couchdb=3.3.1", and installs it there first if need be.
func Conda(t testing.TB, spec string) string {
	t.Helper()
	prefix := filepath.Join(tools(t), strings.ReplaceAll(spec, "=", "-"))
	defer lock(t, prefix)()

	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return prefix
	}
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		t.Fatalf("this test needs %s from conda-forge: put micromamba on the PATH, and it is installed into %s", spec, prefix)
	}
	natstest.Must(t, os.RemoveAll(prefix)) // what an interrupted installation left
	run(t, micromamba, "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", spec)
	run(t, "chmod", "-R", "a+rX", prefix)
	natstest.Must(t, os.WriteFile(complete, nil, 0o644))
	return prefix
}

// tools is outside the home folder, which the user of an unprivileged server may not enter.
func tools(t testing.TB) string {
	t.Helper()
	dir := cmp.Or(os.Getenv("SR_TEST_TOOLS"), "/var/tmp/sr-test-tools-"+strconv.Itoa(os.Geteuid()))
	natstest.Must(t, os.MkdirAll(dir, 0o755))
	natstest.Must(t, os.Chmod(dir, 0o755))
	return dir
}

// lock keeps out the tests of other packages, which run as other processes.
func lock(t testing.TB, path string) (unlock func()) {
	t.Helper()
	file, err := os.Create(path + ".lock")
	natstest.Must(t, err)
	natstest.Must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	return func() { natstest.Must(t, file.Close()) }
}
