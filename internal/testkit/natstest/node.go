package natstest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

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
	// config is the part of the configuration that has no address of ours.
	config    string
	clustered bool
	embedded  *server.Server
	process   *exec.Cmd
	// exited is closed when the process has ended.
	exited chan struct{}
}

func newNode(t testing.TB, name string, set *settings) *Node {
	t.Helper()
	n := &Node{Name: name, Dir: t.TempDir(), t: t, settings: set}
	store := n.Dir
	if set.diskSize > 0 {
		n.Disk = NewDisk(t, set.diskSize)
		store = n.Disk.Dir
	}
	n.config = fmt.Sprintf("jetstream {\nstore_dir: %q\n%s}\n", store, set.jetStream)
	for _, more := range set.config {
		n.config += more() + "\n"
	}
	t.Cleanup(n.Kill)
	return n
}

// place gives the server a new address, and writes its configuration.
func (n *Node) place(cluster string) {
	n.t.Helper()
	n.Addr = FreeAddr(n.t)
	n.clustered = cluster != ""
	text := fmt.Sprintf("server_name: %s\nlisten: %q\n%s\n%s", n.Name, n.Addr, cluster, n.config)
	Must(n.t, os.WriteFile(n.ConfigFile(), []byte(text), 0o600))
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
		<-n.exited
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
