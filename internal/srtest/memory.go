package srtest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"

	"github.com/streamreplicator/sr/internal/natstest"
)

// PeakMiB is the most memory that the running process has had resident. It needs Linux.
func (p *Process) PeakMiB() float64 {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	natstest.Must(p.t, err)
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		p.t.Fatalf("process %d has ended", p.PID())
	}
	kib, err := strconv.ParseFloat(string(match[1]), 64)
	natstest.Must(p.t, err)
	return kib / 1024
}
