package srtest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Freeze sends SIGSTOP. On Linux it waits for every thread, since on a busy machine some run on for a while.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	natstest.Eventually(p.t, natstest.Patience, "the process to freeze", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID())) // the pattern is valid
		return !slices.ContainsFunc(threads, func(path string) bool {
			status, _ := os.ReadFile(path) // a thread that has ended is not listed the next time
			return !bytes.Contains(status, []byte("State:\tT"))
		})
	})
}
