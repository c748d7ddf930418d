// Package srtest builds the sr program once for a test binary, and runs it as a
// process. Every process ends with its test, and fails it if it panicked or raced.
package srtest

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Builder builds programs on first use. Its zero value is ready, and TestMain calls Remove at the end.
type Builder struct {
	mu    sync.Mutex
	dir   string
	built map[string]error
}

// SR returns the path of sr.
func (b *Builder) SR(t testing.TB) string {
	t.Helper()
	return b.Build(t, "github.com/streamreplicator/sr/cmd/sr")
}

// NATSServer returns the path of the nats-server that go.mod names.
func (b *Builder) NATSServer(t testing.TB) string {
	t.Helper()
	return b.Build(t, "github.com/nats-io/nats-server/v2")
}

// Build returns the path of a main package's program, with the race detector if the test has it.
func (b *Builder) Build(t testing.TB, pkg string) string {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dir == "" {
		dir, err := os.MkdirTemp("", "srtest")
		natstest.Must(t, err)
		b.dir, b.built = dir, map[string]error{}
	}
	program := filepath.Join(b.dir, path.Base(pkg))
	if _, tried := b.built[pkg]; !tried {
		b.built[pkg] = build(pkg, program)
	}
	natstest.Must(t, b.built[pkg])
	return program
}

// Remove deletes what was built.
func (b *Builder) Remove() { _ = os.RemoveAll(b.dir) }

func build(pkg, program string) error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", program}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, pkg)...).CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return nil
}
