//go:build integration

// Package examples_test uses this repository as somebody outside it would.
package examples_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const module = "github.com/streamreplicator/sr"

// outsider runs commands in an empty folder. For it, the module's address leads to
// a local git repository of this checkout, and every other module comes from this machine's cache.
type outsider struct {
	t   *testing.T
	dir string
	env []string
}

func (o outsider) run(program string, args ...string) string {
	o.t.Helper()
	cmd := natstest.Command(program, args...)
	cmd.Dir, cmd.Env = o.dir, append(os.Environ(), o.env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		o.t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func newOutsider(t *testing.T) outsider {
	// A snapshot, so that the test sees what is not committed yet, and needs no history.
	repository := t.TempDir()
	inside := outsider{t: t, dir: "..", env: []string{"GIT_DIR=" + repository, "GIT_CONFIG_GLOBAL=" + os.DevNull}}
	inside.run("git", "init", "--quiet", "--bare")
	inside.run("git", "--work-tree=.", "add", "--all")
	inside.run("git", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.net", "commit", "--quiet", "--message=snapshot")
	inside.run("git", "tag", "v1.0.0")

	inside.env = nil
	inside.run("go", "mod", "download")
	cache := filepath.Join(inside.run("go", "env", "GOMODCACHE"), "cache", "download")
	return outsider{t: t, dir: t.TempDir(), env: []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPROXY=file://" + cache, "GONOPROXY=" + module, "GOSUMDB=off", "GOWORK=off",
		// The snapshot stays out of the real module cache. With -trimpath, what is compiled in this one is of use again.
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0", "GOBIN=" + t.TempDir(),
	}}
}

func TestIntegrationFromOutside(t *testing.T) {
	o := newOutsider(t)

	o.run("go", "install", module+"/cmd/sr@v1.0.0")
	sr := filepath.Join(o.run("go", "env", "GOBIN"), "sr")
	if version := o.run("sh", "-c", `"$0" --version 2>&1`, sr); version != "v1.0.0" {
		t.Errorf("the installed sr says that it is %q", version)
	}

	program, err := os.ReadFile("embedded/main.go")
	natstest.Must(t, err)
	natstest.Must(t, os.WriteFile(filepath.Join(o.dir, "main.go"), program, 0o600))
	o.run("go", "mod", "init", "example.net/gateway")
	o.run("go", "mod", "edit", "-require", module+"@v1.0.0")
	const want = `copied readings.attic.celsius 18
copied readings.attic.humidity 60
copied readings.cellar.celsius 18
copied readings.cellar.humidity 60
the heartbeat and the advisories have arrived
READINGS: 4 copied, 2 skipped`
	// The fifth line comes from another goroutine than the first four.
	got := o.run("go", "run", "-mod=mod", ".")
	for line := range strings.Lines(want) {
		if !strings.Contains(got, line) {
			t.Errorf("the example printed no %q:\n%s", line, got)
		}
	}
	if linked := o.run("go", "list", "-deps", "."); strings.Contains(linked, "couchbase") {
		t.Error("the example links Couchbase's client, and has not asked for it")
	}
}
