package natstest

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Node is one server of a site. It keeps its address and its store over restarts.
type Node struct {
	Name string
	// Addr is the host and port for clients.
	Addr string
	// Dir holds the server's configuration, its store and, for a process, its log.
	Dir string
	// Disk holds the store instead, at a site with [Disks].
	Disk *Disk

	t        testing.TB
	settings *settings
	embedded *server.Server
	process  *exec.Cmd
}

func newNode(t testing.TB, name, cluster string, set *settings) *Node {
	t.Helper()
	n := &Node{Name: name, Addr: FreeAddr(t), Dir: t.TempDir(), t: t, settings: set}
	store := n.Dir
	if set.diskSize > 0 {
		n.Disk = NewDisk(t, set.diskSize)
		store = n.Disk.Dir
	}
	text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {\nstore_dir: %q\n%s}\n%s\n",
		name, n.Addr, store, set.jetStream, cluster)
	for _, more := range set.config {
		text += more() + "\n"
	}
	Must(t, os.WriteFile(n.ConfigFile(), []byte(text), 0o600))
	t.Cleanup(n.Kill)
	return n
}

// ConfigFile is the path of the server's configuration, which each start reads again.
func (n *Node) ConfigFile() string { return filepath.Join(n.Dir, "server.conf") }

func (n *Node) logFile() string { return filepath.Join(n.Dir, "server.log") }

// Log is all that a server which runs as a process has logged, over its restarts.
func (n *Node) Log() string {
	n.t.Helper()
	text, err := os.ReadFile(n.logFile())
	Must(n.t, err)
	return string(text)
}

// URL reaches this server alone.
func (n *Node) URL() string { return "nats://" + n.Addr }

// Embedded is the running server; nil if it is stopped or a process.
func (n *Node) Embedded() *server.Server { return n.embedded }

// Running reports whether the server was started and not stopped since.
func (n *Node) Running() bool { return n.embedded != nil || n.process != nil }

// Start starts a stopped server, and waits until it takes clients.
func (n *Node) Start() {
	n.t.Helper()
	switch {
	case n.Running():
	case n.settings.binary != "":
		n.startProcess()
	default:
		n.startEmbedded()
	}
}

func (n *Node) startEmbedded() {
	n.t.Helper()
	options, err := server.ProcessConfigFile(n.ConfigFile())
	Must(n.t, err)
	options.NoSigs, options.NoLog = true, true
	for _, change := range n.settings.tune {
		change(options)
	}
	n.embedded, err = server.NewServer(options)
	Must(n.t, err)
	n.embedded.Start()
	if !n.embedded.ReadyForConnections(Patience) {
		n.t.Fatalf("server %s did not start on %s", n.Name, n.Addr)
	}
}

func (n *Node) startProcess() {
	n.t.Helper()
	log, err := os.OpenFile(n.logFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(n.t, err)
	defer log.Close()

	cmd := Command(n.settings.binary, "--config", n.ConfigFile())
	cmd.Stderr = log
	Must(n.t, cmd.Start())
	n.process = cmd
	Retry(n.t, "starting "+n.settings.binary, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.Addr)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, n.Log())
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(attemptTime))
		_, err = bufio.NewReader(conn).ReadString('\n')
		return err
	})
}

// Stop shuts the server down in good order.
func (n *Node) Stop() { n.end(syscall.SIGINT) }

// Kill ends a process with SIGKILL. An embedded server can only be shut down.
func (n *Node) Kill() { n.end(syscall.SIGKILL) }

// Restart stops the server and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

func (n *Node) end(signal os.Signal) {
	if n.embedded != nil {
		n.embedded.Shutdown()
		n.embedded.WaitForShutdown()
	}
	if n.process != nil {
		_ = n.process.Process.Signal(signal)
		_ = n.process.Wait()
	}
	n.embedded, n.process = nil, nil
}

// Signal sends a signal, such as SIGSTOP or SIGCONT, to a server that runs as a process.
func (n *Node) Signal(signal os.Signal) {
	n.t.Helper()
	if n.process == nil {
		n.t.Fatalf("server %s is not a running process", n.Name)
	}
	Must(n.t, n.process.Process.Signal(signal))
}
