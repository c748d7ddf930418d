package natstest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// placings is how many sets of ports a new site tries.
	placings = 5
	// portTimeout is how long a server waits for its own port to be free again. A child
	// of the test holds a copy of every listener from its fork until its exec.
	portTimeout = 3 * time.Second
)

// startOnFreePorts starts a new site's servers, and moves them all if a port is taken.
func (s *Site) startOnFreePorts(cluster string) (err error) {
	s.t.Helper()
	for range placings {
		var routes []string
		for len(s.Nodes) > 1 && len(routes) < len(s.Nodes) {
			routes = append(routes, FreeAddr(s.t))
		}
		for i, node := range s.Nodes {
			node.place(clusterBlock(cluster, routes, i))
			if err = node.start(); err != nil {
				break
			}
		}
		if !portTaken(err) {
			return err
		}
		s.Stop()
	}
	return err
}

func portTaken(err error) bool {
	return err != nil && strings.Contains(err.Error(), syscall.EADDRINUSE.Error())
}

// Start starts a stopped server, and waits until it takes clients.
func (n *Node) Start() {
	n.t.Helper()
	var err error
	poll(portTimeout, func() bool {
		err = n.start()
		return !portTaken(err)
	})
	Must(n.t, err)
}

// start leaves the server stopped if it fails, and gives the server's own reason.
func (n *Node) start() (err error) {
	n.t.Helper()
	switch {
	case n.Running():
	case n.settings.binary != "":
		err = n.startProcess()
	default:
		err = n.startEmbedded()
	}
	if err != nil {
		n.Kill()
		return fmt.Errorf("server %s did not start on %s: %w", n.Name, n.Addr, err)
	}
	return nil
}

func (n *Node) startEmbedded() error {
	options, err := server.ProcessConfigFile(n.ConfigFile())
	if err != nil {
		return err
	}
	options.NoSigs = true
	options.NoLog = true
	for _, change := range n.settings.tune {
		change(options)
	}
	if n.embedded, err = server.NewServer(options); err != nil {
		return err
	}
	fatal := make(fatalLog, 1)
	n.embedded.SetLogger(fatal, false, false)
	n.embedded.Start()
	settled := poll(Patience, func() bool { return len(fatal) > 0 || n.embedded.ReadyForConnections(50*time.Millisecond) })
	switch {
	case len(fatal) > 0:
		return <-fatal
	case !settled:
		return fmt.Errorf("not ready after %v", Patience)
	}
	return nil
}

// startProcess trusts the log alone, since whatever answers on a taken port is not this server.
func (n *Node) startProcess() error {
	n.t.Helper()
	log, err := os.OpenFile(n.logFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	earlier := len(n.Log())

	cmd := Command(n.settings.binary, "--config", n.ConfigFile())
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	n.process = cmd
	n.exited = exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the log says why
	}()

	ready := false
	poll(Patience, func() bool {
		select {
		case <-exited:
			return true
		default:
		}
		text := n.Log()[earlier:]
		ready = strings.Contains(text, "Server is ready") && (!n.clustered || strings.Contains(text, "Listening for route connections"))
		return ready
	})
	if !ready {
		return errors.New(n.Log()[earlier:])
	}
	return nil
}

// fatalLog is a server's logger that keeps only the first fatal error.
type fatalLog chan error

func (l fatalLog) Fatalf(format string, args ...any) {
	select {
	case l <- fmt.Errorf(format, args...):
	default:
	}
}

func (fatalLog) Errorf(string, ...any)  {}
func (fatalLog) Warnf(string, ...any)   {}
func (fatalLog) Noticef(string, ...any) {}
func (fatalLog) Debugf(string, ...any)  {}
func (fatalLog) Tracef(string, ...any)  {}
