// Package natstest runs real NATS servers for tests, on loopback and with
// JetStream on disk, and audits what was copied between them.
//
// Whatever it starts ends with the test. Its functions fail the test rather
// than return errors, so they belong on the test's own goroutine.
package natstest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Site is one server or one cluster, with a client that outlives restarts.
type Site struct {
	Conn  *nats.Conn
	JS    jetstream.JetStream
	Nodes []*Node

	t testing.TB
}

// Option changes how a site is started.
type Option func(*settings)

type settings struct {
	name      string
	config    []func() string
	jetStream string
	binary    string
	diskSize  int
	tune      []func(*server.Options)
	client    []nats.Option
}

// Named names the cluster, in place of "site". Sites that are joined by leaf nodes need different names.
func Named(name string) Option { return func(s *settings) { s.name = name } }

// Config adds text to the configuration file of each server.
func Config(text string) Option { return EachConfig(func() string { return text }) }

// EachConfig is [Config] for text that differs from server to server, such as a port.
func EachConfig(text func() string) Option {
	return func(s *settings) { s.config = append(s.config, text) }
}

// JetStream adds text to the jetstream block of each server's configuration.
func JetStream(text string) Option { return func(s *settings) { s.jetStream += text + "\n" } }

// Tune changes the options of each embedded server, at each start.
func Tune(change func(*server.Options)) Option {
	return func(s *settings) { s.tune = append(s.tune, change) }
}

// Binary runs each server as a child process of this nats-server program.
func Binary(path string) Option { return func(s *settings) { s.binary = path } }

// Disks gives each server's store a [Disk] of size bytes.
func Disks(size int) Option { return func(s *settings) { s.diskSize = size } }

// Client gives options, such as a login, to the site's own connection.
func Client(options ...nats.Option) Option {
	return func(s *settings) { s.client = append(s.client, options...) }
}

// Server starts a site of one server.
func Server(t testing.TB, options ...Option) *Site {
	t.Helper()
	return Cluster(t, 1, options...)
}

// Cluster starts a site of size servers, and waits until it can place a stream on all of them.
func Cluster(t testing.TB, size int, options ...Option) *Site {
	t.Helper()
	set := settings{name: "site"}
	for _, option := range options {
		option(&set)
	}

	s := &Site{t: t}
	for i := range size {
		s.Nodes = append(s.Nodes, newNode(t, fmt.Sprintf("%s-%d", set.name, i+1), &set))
	}
	Must(t, s.startOnFreePorts(set.name))

	client := append([]nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectWait(20 * time.Millisecond),
		nats.ReconnectJitter(0, 0),
		nats.Timeout(10 * time.Second),
	}, set.client...)
	var err error
	s.Conn, err = nats.Connect(s.URL(), client...)
	Must(t, err)
	t.Cleanup(s.Conn.Close)
	s.JS, err = jetstream.New(s.Conn, jetstream.WithDefaultTimeout(30*time.Second))
	Must(t, err)

	if size > 1 {
		s.awaitPeers()
	}
	return s
}

// awaitPeers restarts a cluster that does not form, as one of 2.10 now and then fails to on a busy machine.
func (s *Site) awaitPeers() {
	s.t.Helper()
	ready := jetstream.StreamConfig{Name: "READY", Replicas: min(len(s.Nodes), 5), Storage: jetstream.MemoryStorage}
	formed := poll(Patience/2, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTime)
		defer cancel()
		_, err := s.JS.CreateStream(ctx, ready)
		return err == nil
	})
	if !formed {
		s.Stop()
		s.Start()
		s.Stream(ready)
	}
	s.DeleteStream(ready.Name)
}

// clusterBlock advertises nothing, or clients would find their way around a [Link].
func clusterBlock(name string, routes []string, self int) string {
	if len(routes) == 0 {
		return ""
	}
	return fmt.Sprintf("cluster { name: %q, listen: %q, no_advertise: true, routes: [\"nats://%s\"] }",
		name, routes[self], strings.Join(routes, `", "nats://`))
}

// URL lists the site's servers, separated by commas.
func (s *Site) URL() string { return urls(s.addrs()) }

// Link puts a link with this round-trip time in front of the site's servers.
func (s *Site) Link(roundTrip time.Duration) *Link {
	s.t.Helper()
	return NewLink(s.t, roundTrip, s.addrs()...)
}

func (s *Site) addrs() []string {
	var addrs []string
	for _, node := range s.Nodes {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

func urls(addrs []string) string { return "nats://" + strings.Join(addrs, ",nats://") }

// Stop stops every server.
func (s *Site) Stop() {
	for _, node := range s.Nodes {
		node.Stop()
	}
}

// Start starts every stopped server, and waits for the site's client to be back.
func (s *Site) Start() {
	s.t.Helper()
	for _, node := range s.Nodes {
		node.Start()
	}
	Retry(s.t, "reconnecting", s.Conn.FlushWithContext)
}

// Stream creates a stream.
func (s *Site) Stream(cfg jetstream.StreamConfig) jetstream.Stream {
	s.t.Helper()
	var stream jetstream.Stream
	Retry(s.t, "creating stream "+cfg.Name, func(ctx context.Context) (err error) {
		stream, err = s.JS.CreateStream(ctx, cfg)
		return err
	})
	return stream
}

// DeleteStream deletes a stream, if it is there.
func (s *Site) DeleteStream(name string) {
	s.t.Helper()
	Retry(s.t, "deleting stream "+name, func(ctx context.Context) error {
		return unlessMissing(s.JS.DeleteStream(ctx, name))
	})
}

// Info waits for a stream to exist and answer, and describes it.
func (s *Site) Info(name string) *jetstream.StreamInfo {
	s.t.Helper()
	var info *jetstream.StreamInfo
	Retry(s.t, "asking about stream "+name, func(ctx context.Context) error {
		stream, err := s.JS.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info
}

// Leader waits for a running server to lead a stream, and returns it.
func (s *Site) Leader(stream string) *Node {
	s.t.Helper()
	if len(s.Nodes) == 1 {
		return s.Nodes[0]
	}
	var leader *Node
	Eventually(s.t, Patience, "a leader of stream "+stream, func() bool {
		cluster := s.Info(stream).Cluster
		for _, node := range s.Nodes {
			if cluster != nil && node.Name == cluster.Leader && node.Running() {
				leader = node
			}
		}
		return leader != nil
	})
	return leader
}

// StepDown makes the leader of a replicated stream give way. It does not wait for the next.
func (s *Site) StepDown(stream string) {
	s.t.Helper()
	Retry(s.t, "stepping down stream "+stream, func(ctx context.Context) error {
		return s.api(ctx, fmt.Sprintf(server.JSApiStreamLeaderStepDownT, stream), nil)
	})
}
