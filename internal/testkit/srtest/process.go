package srtest

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// shownOutput is how much of each process's output a failed test prints.
const shownOutput = 6 << 10

// Process is a running or ended program.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr string
	ended          chan struct{}
}

// Start runs program in the test's environment plus env, whose entries are NAME=VALUE.
func Start(t testing.TB, env []string, program string, args ...string) *Process {
	t.Helper()
	return StartWithInput(t, nil, env, program, args...)
}

// StartWithInput is [Start] with a standard input, unless that is nil.
func StartWithInput(t testing.TB, input io.Reader, env []string, program string, args ...string) *Process {
	t.Helper()
	dir := t.TempDir()
	p := &Process{
		t: t, cmd: natstest.Command(program, args...), ended: make(chan struct{}),
		stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr"),
	}
	stdout, err := os.Create(p.stdout)
	natstest.Must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(p.stderr)
	natstest.Must(t, err)
	defer stderr.Close()

	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = input, stdout, stderr
	p.cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	natstest.Must(t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // Wait reads the outcome from ProcessState
	}()
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	output := p.Output()
	if crash := regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`).FindStringIndex(output); crash != nil {
		output = output[crash[0]:]
		p.t.Errorf("process %d crashed or raced:\n%s", p.PID(), output[:min(len(output), shownOutput)])
	} else if p.t.Failed() && output != "" {
		p.t.Logf("output of process %d:\n%s", p.PID(), output[max(0, len(output)-shownOutput):])
	}
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Signal sends a signal, and fails the test if the process has ended.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	natstest.Must(p.t, p.cmd.Process.Signal(signal))
}

// Kill ends the process with SIGKILL, if it runs, and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

// Stop sends SIGTERM, and requires exit status 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("exit status %d after SIGTERM, want 0", status)
	}
}

// Wait waits for the process to end, and returns its exit status: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitWithin(natstest.Patience)
}

// WaitWithin is Wait with a limit of the caller's.
func (p *Process) WaitWithin(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(limit):
		p.t.Fatalf("process %d still runs after %v", p.PID(), limit)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return p.read(p.stdout) }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.read(p.stderr) }

// Output is Stdout, then Stderr.
func (p *Process) Output() string { return p.Stdout() + p.Stderr() }

func (p *Process) read(path string) string {
	text, err := os.ReadFile(path)
	natstest.Must(p.t, err)
	return string(text)
}

// WaitOutput waits for a line of output that matches every one of the regular expressions, and returns it.
func (p *Process) WaitOutput(patterns ...string) string {
	p.t.Helper()
	var line string
	natstest.Eventually(p.t, natstest.Patience, "a line that matches "+strings.Join(patterns, " and "), func() bool {
		running := p.Running()
		line = p.Line(patterns...)
		if line == "" && !running {
			p.t.Fatalf("the process ended without a line that matches %q", patterns)
		}
		return line != ""
	})
	return line
}

// Line is the first line of output so far that matches every one of the regular expressions, or "".
func (p *Process) Line(patterns ...string) string {
	lines := strings.Split(p.Output(), "\n")
	for _, pattern := range patterns {
		expression, matching := regexp.MustCompile(pattern), lines[:0]
		for _, line := range lines {
			if expression.MatchString(line) {
				matching = append(matching, line)
			}
		}
		lines = matching
	}
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}
