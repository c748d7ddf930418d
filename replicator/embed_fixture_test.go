package replicator_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

// embedding is a program with two servers that have no port, and the stream ORDERS on the first.
type embedding struct {
	t                          *testing.T
	source, target             *natstest.Site
	sourceServer, targetServer *server.Server
}

func newEmbedding(t *testing.T) *embedding {
	e := &embedding{t: t}
	e.source, e.sourceServer = natstest.Portless(t)
	e.target, e.targetServer = natstest.Portless(t)
	e.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	return e
}

// config copies ORDERS, for a site of this name.
func (e *embedding) config(site string) *config.Config {
	return &config.Config{Name: site, Streams: []config.Flow{{Stream: "ORDERS", SourceServer: e.sourceServer, TargetServer: e.targetServer}}}
}

// run starts a replicator. Its stop waits for Run to return, and may be called again.
func (e *embedding) run(cfg *config.Config, opts replicator.Options) (r *replicator.Replicator, stop func()) {
	e.t.Helper()
	r, err := replicator.New(cfg, opts)
	natstest.Must(e.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Run(ctx); err != nil {
			e.t.Errorf("Run: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	e.t.Cleanup(func() {
		if e.t.Failed() {
			e.t.Logf("status: %+v", r.Status())
		}
		stop()
	})
	return r, stop
}

func (e *embedding) await(what string, holds func() bool) {
	e.t.Helper()
	natstest.Eventually(e.t, natstest.Patience, what, holds)
}

func withHooks(hooks replicator.Hooks) replicator.Options {
	return replicator.Options{Hooks: func(config.Flow) replicator.Hooks { return hooks }}
}

// tripwire is a way to a server that breaks just after a chosen body has passed, until it is mended.
type tripwire struct {
	server config.Server

	mu     sync.Mutex
	body   []byte
	broken bool
}

func (w *tripwire) InProcessConn() (net.Conn, error) {
	if w.isBroken() {
		return nil, errors.New("the link is down")
	}
	conn, err := w.server.InProcessConn()
	return &wiredConn{Conn: conn, wire: w}, err
}

// mend lets connections through, until body is next written. A nil body is never seen.
func (w *tripwire) mend(body []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.body, w.broken = body, false
}

func (w *tripwire) isBroken() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.broken
}

// trip says how much of data gets through, if the wire breaks within it.
func (w *tripwire) trip(data []byte) (length int, tripped bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	line := []byte("\r\n" + string(w.body) + "\r\n")
	at := bytes.Index(data, line)
	if w.body == nil || at < 0 {
		return 0, false
	}
	w.body, w.broken = nil, true
	return at + len(line), true
}

type wiredConn struct {
	net.Conn
	wire *tripwire
	// tail is the end of the last write, where the body may have begun.
	tail []byte
}

func (c *wiredConn) Write(data []byte) (int, error) {
	seen := slices.Concat(c.tail, data)
	length, tripped := c.wire.trip(seen)
	if !tripped {
		c.tail = seen[max(0, len(seen)-32):]
		return c.Conn.Write(data)
	}
	n, _ := c.Conn.Write(data[:max(0, length-len(c.tail))])
	return n, errors.Join(net.ErrClosed, c.Close())
}
