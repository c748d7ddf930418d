// Package servertest installs and starts outside servers for integration tests.
//
// Each server listens on a free loopback port, keeps its data in a folder of its
// own and ends with its test. A program that is missing is installed once, into
// the folder that SR_TEST_TOOLS names or one under /var/tmp. If it cannot be,
// the test fails and says what to install.
package servertest

import (
	"cmp"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const (
	startLimit = 6 * time.Minute
	stopLimit  = 20 * time.Second
)

// Folder returns a temporary folder that, unlike t.TempDir, another user can reach.
func Folder(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sr-server-")
	natstest.Must(t, err)
	t.Cleanup(func() { natstest.Must(t, os.RemoveAll(dir)) })
	natstest.Must(t, os.Chmod(dir, 0o755))
	return dir
}

// Program is a server's command line.
type Program struct {
	Path string
	Args []string
	// Env is added to the test's environment.
	Env []string
	// Dir is from [Folder]. The program runs in it, and logs to it.
	Dir string
	// Unprivileged is for a program that refuses to run as root. When the test
	// is root, Dir is given to the user nobody, who runs the program.
	Unprivileged bool
	// Stop asks the program to end. The default is SIGTERM.
	Stop syscall.Signal
	// Ready reports whether the server answers.
	Ready func() bool
}

// Process is a running [Program].
type Process struct {
	cmd    *exec.Cmd
	signal syscall.Signal
	ended  chan struct{}
}

// Start runs p until the test ends, and returns once it is ready.
func Start(t testing.TB, p Program) *Process {
	t.Helper()
	logPath := filepath.Join(p.Dir, "server.log")
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	natstest.Must(t, err)
	defer log.Close()

	process := &Process{cmd: p.command(t), signal: p.Stop, ended: make(chan struct{})}
	if process.signal == 0 {
		process.signal = syscall.SIGTERM
	}
	process.cmd.Stdout, process.cmd.Stderr = log, log
	natstest.Must(t, process.cmd.Start())
	go func() {
		defer close(process.ended)
		_ = process.cmd.Wait() // being stopped is how a server ends
	}()
	t.Cleanup(process.Stop)

	for limit := time.After(startLimit); !p.Ready(); {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-process.ended:
		case <-limit:
		}
		text, _ := os.ReadFile(logPath)
		t.Fatalf("%s did not come up:\n%s", p.Path, text[max(0, len(text)-4000):])
	}
	return process
}

// Stop ends the process and its children, and waits for that. Calling it again does nothing.
func (p *Process) Stop() {
	select {
	case <-p.ended:
		return
	default:
	}
	_ = p.cmd.Process.Signal(p.signal)
	select {
	case <-p.ended:
	case <-time.After(stopLimit):
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.ended
	}
}

func (p Program) command(t testing.TB) *exec.Cmd {
	t.Helper()
	cmd := natstest.Command(p.Path, p.Args...)
	cmd.Dir = p.Dir
	cmd.Env = append(append(os.Environ(), "HOME="+p.Dir), p.Env...)
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Credential = p.handOver(t)
	return cmd
}

// handOver gives Dir to the user who is to run p, and returns that user; nil for the test's own.
func (p Program) handOver(t testing.TB) *syscall.Credential {
	t.Helper()
	if !p.Unprivileged || os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	natstest.Must(t, err)
	uid, err := strconv.ParseUint(nobody.Uid, 10, 32)
	natstest.Must(t, err)
	gid, err := strconv.ParseUint(nobody.Gid, 10, 32)
	natstest.Must(t, err)
	run(t, "chown", "-R", nobody.Uid+":"+nobody.Gid, p.Dir)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// Answers returns a [Program.Ready] that wants a 200 from url.
func Answers(url string) func() bool {
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	return func() bool {
		resp, err := client.Get(url)
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusOK
	}
}

func run(t testing.TB, name string, args ...string) {
	t.Helper()
	finish(t, exec.Command(name, args...))
}

func finish(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}
