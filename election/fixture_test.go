package election

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// longLease outlasts a test, so whatever happens under it did not wait for a lease to run out.
const longLease = 10 * natstest.Patience

// fleet is a set of processes, and a record of which of them work under which key.
type fleet struct {
	t    *testing.T
	site *natstest.Site

	mu      sync.Mutex
	working map[string][]*tenancy
	begun   int
}

type tenancy struct {
	node *node
	ctx  context.Context
}

type node struct {
	*Elector
	fleet *fleet
	nc    *nats.Conn
	leads sync.WaitGroup
	ctx   context.Context
	stop  func() // in good order
	lost  int    // guarded by fleet.mu
}

func newFleet(t *testing.T, site *natstest.Site) *fleet {
	return &fleet{t: t, site: site, working: map[string][]*tenancy{}}
}

func (f *fleet) start(url string, opts Options, keys ...string) *node {
	f.t.Helper()
	nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond),
		nats.ReconnectJitter(0, 0), nats.RetryOnFailedConnect(true), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	natstest.Must(f.t, err)
	e, err := New(nc, opts)
	natstest.Must(f.t, err)
	leading, stopLeading := context.WithCancel(context.Background())
	running, stopRunning := context.WithCancel(context.Background())
	n := &node{Elector: e, fleet: f, nc: nc, ctx: leading}
	var run sync.WaitGroup
	run.Go(func() { _ = e.Run(running) }) // an error says that the test closed the connection
	n.stop = sync.OnceFunc(func() {
		stopLeading()
		n.leads.Wait()
		stopRunning()
		run.Wait()
		nc.Close()
	})
	f.t.Cleanup(n.stop)
	for _, key := range keys {
		n.leads.Go(func() { e.Lead(leading, key, n.work(key)) })
	}
	return n
}

// crash ends the process without a word to the bucket.
func (n *node) crash() {
	n.nc.Close()
	n.stop()
}

func (n *node) work(key string) func(context.Context) {
	return func(ctx context.Context) {
		f, me := n.fleet, &tenancy{n, ctx}
		f.mu.Lock()
		f.working[key] = append(f.working[key], me)
		f.begun++
		f.mu.Unlock()
		<-ctx.Done()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.working[key] = slices.DeleteFunc(f.working[key], func(t *tenancy) bool { return t == me })
		if errors.Is(context.Cause(ctx), ErrLost) {
			n.lost++
		}
	}
}

// count is how many keys the node alone works under.
func (n *node) count() (count int) {
	n.fleet.mu.Lock()
	defer n.fleet.mu.Unlock()
	for _, workers := range n.fleet.working {
		if len(workers) == 1 && workers[0].node == n {
			count++
		}
	}
	return count
}

func (n *node) losses() int {
	n.fleet.mu.Lock()
	defer n.fleet.mu.Unlock()
	return n.lost
}

func (f *fleet) starts() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.begun
}

func (n *node) holds(count int) {
	n.fleet.t.Helper()
	natstest.Eventually(n.fleet.t, natstest.Patience, fmt.Sprintf("%s to hold %d keys", n.opts.Host, count),
		func() bool { return n.count() == count })
}

// knows waits until the node has caught up with the bucket and has seen this many others there.
func (n *node) knows(peers int) {
	n.fleet.t.Helper()
	natstest.Eventually(n.fleet.t, natstest.Patience, "the node to see its peers", func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.watch != nil && n.watch.current() && len(n.view.peers) >= peers
	})
}

// outlasts waits until the node has proof that it has watched the bucket for d.
func (n *node) outlasts(d time.Duration) {
	n.fleet.t.Helper()
	until := time.Now().Add(d)
	natstest.Eventually(n.fleet.t, natstest.Patience, "the node to go on beating", func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.view.heard.After(until)
	})
}

func (f *fleet) bucket(ttl time.Duration) jetstream.KeyValue {
	kv, err := f.site.JS.CreateKeyValue(f.t.Context(), jetstream.KeyValueConfig{Bucket: DefaultBucket, TTL: ttl})
	natstest.Must(f.t, err)
	return kv
}

func numbered(prefix string, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = FlowKey(fmt.Sprint(prefix, i), "DATA")
	}
	return keys
}
