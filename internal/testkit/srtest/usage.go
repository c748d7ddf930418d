package srtest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"
)

// PeakMiB is the most memory that the running process has had resident. It needs Linux.
func (p *Process) PeakMiB() float64 {
	p.t.Helper()
	peak := p.peakMiB()
	if peak == 0 {
		p.t.Fatalf("process %d has ended", p.PID())
	}
	return peak
}

// WatchMemory waits for the process to end, and returns the last [Process.PeakMiB]
// that it saw. The kernel's own figure for a child includes its parent's memory.
func (p *Process) WatchMemory() (peak float64) {
	for {
		peak = max(peak, p.peakMiB())
		select {
		case <-p.ended:
			return peak
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// peakMiB is 0 once the process has ended.
func (p *Process) peakMiB() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kib, _ := strconv.ParseFloat(string(match[1]), 64)
	return kib / 1024
}

// CPUSeconds waits for the process to end, and returns the processor time that it took.
func (p *Process) CPUSeconds() float64 {
	p.t.Helper()
	p.Wait()
	return (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
}
