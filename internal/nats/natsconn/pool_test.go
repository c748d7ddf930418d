package natsconn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func newPool(t *testing.T) *Pool {
	pool := NewPool("test", nil)
	t.Cleanup(pool.Close)
	return pool
}

func get(t *testing.T, pool *Pool, e config.Endpoint) *Conn {
	t.Helper()
	conn, err := pool.Get(t.Context(), e)
	natstest.Must(t, err)
	return conn
}

func at(url string) config.Endpoint { return config.Endpoint{URL: url} }

func await[T any](t *testing.T, what string, ready <-chan T) T {
	t.Helper()
	select {
	case value := <-ready:
		return value
	case <-time.After(natstest.Patience):
		t.Fatalf("still waiting for %s", what)
		panic("unreachable")
	}
}

// works makes a round trip to JetStream.
func works(t *testing.T, conn *Conn) {
	t.Helper()
	if answer, err := conn.Ask(t.Context(), "$JS.API.INFO", nil); err != nil || !bytes.Contains(answer, []byte("account_info")) {
		t.Fatalf("got %q, %v", answer, err)
	}
}

// jam publishes on a held link until a write blocks, and gives the error that frees it.
func jam(t *testing.T, nc *nats.Conn) <-chan error {
	var sent atomic.Int64
	freed := make(chan error, 1)
	go func() {
		for body := make([]byte, 512<<10); ; sent.Add(1) {
			if err := nc.Publish("x", body); err != nil {
				freed <- err
				return
			}
		}
	}()
	last, still := int64(0), 0
	natstest.Eventually(t, natstest.Patience, "a write blocks", func() bool {
		if now := sent.Load(); now != last {
			last, still = now, 0
		}
		still++
		return still > 10
	})
	return freed
}

func TestEqualEndpointsShareAConnection(t *testing.T) {
	t.Parallel()
	link := natstest.Server(t).Link(0)
	pool := newPool(t)
	conns := make([]*Conn, 50)
	var all sync.WaitGroup
	for i := range conns {
		all.Go(func() { conns[i], _ = pool.Get(t.Context(), config.Endpoint{URL: link.URL(), TLS: &config.TLS{}}) })
	}
	all.Wait()
	for _, conn := range conns {
		if conn == nil || conn != conns[0] || link.Accepted() != 1 {
			t.Fatalf("%d connections were made", link.Accepted())
		}
	}
	if a, b := conns[0].Inbox(), conns[0].Inbox(); a == b || !strings.HasPrefix(a, "_INBOX.") || len(a) > 16 {
		t.Errorf("inboxes %s and %s", a, b)
	}
}

func TestALostConnectionIsReplacedNotResumed(t *testing.T) {
	t.Parallel()
	link := natstest.Server(t).Link(0)
	pool := newPool(t)
	first := get(t, pool, at(link.URL()))
	if first.Err() != nil {
		t.Fatal(first.Err())
	}
	link.Cut()
	await(t, "the loss", first.Lost())
	if _, err := first.Ask(t.Context(), "$JS.API.INFO", nil); !errors.Is(err, connector.ErrUnreachable) {
		t.Errorf("a request gives %v", err)
	}
	works(t, get(t, pool, at(link.URL())))
	if err := first.Publish("x", nil); err == nil {
		t.Error("the lost connection still publishes")
	}
}

func TestManyFlowsDoNotHammerADeadServer(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink(t, 0, natstest.FreeAddr(t))
	link.Refuse()
	pool := newPool(t)
	start := time.Now()
	var flows sync.WaitGroup
	for range 1000 {
		flows.Go(func() {
			for range 3 {
				if _, err := pool.Get(t.Context(), at(link.URL())); !errors.Is(err, connector.ErrUnreachable) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
	flows.Wait()
	if most := int(time.Since(start)/attemptSpacing) + 1; link.Accepted() > most {
		t.Errorf("%d dials, want at most %d", link.Accepted(), most)
	}
}

func TestDiscoveredServersOutliveTheConnection(t *testing.T) {
	t.Parallel()
	site := natstest.Cluster(t, 2, natstest.Tune(func(o *server.Options) { o.Cluster.NoAdvertise = false }))
	pool := newPool(t)
	entry := at(site.Nodes[0].URL())
	first := get(t, pool, entry)
	site.Nodes[0].Stop()
	await(t, "the loss", first.Lost())
	if next := get(t, pool, entry); next.ConnectedServerName() == site.Nodes[0].Name || next.Flush() != nil {
		t.Errorf("connected to %s", next.ConnectedServerName())
	}
}

func TestAListIsTriedToItsEnd(t *testing.T) {
	t.Parallel()
	dead := "nats://" + natstest.FreeAddr(t)
	works(t, get(t, newPool(t), at(fmt.Sprintf("%s, %s,%s", dead, natstest.Server(t).URL(), dead))))
}

func TestEmbeddedServer(t *testing.T) {
	t.Parallel()
	// A site's TLS block is for its remote ends.
	e := config.Endpoint{Server: natstest.Server(t).Nodes[0].Embedded(), TLS: &config.TLS{CA: "absent.pem"}}
	works(t, get(t, newPool(t), e))
	natstest.Must(t, lasting(t, t.Context(), e, nil).Flush())
}

func TestGetEndsWithItsContext(t *testing.T) {
	t.Parallel()
	link := natstest.Server(t).Link(0)
	link.Silence()
	ctx, cancel := context.WithCancel(t.Context())
	pool, failed := newPool(t), make(chan error)
	go func() {
		_, err := pool.Get(ctx, at(link.URL()+"?connect_timeout=1h"))
		failed <- err
	}()
	natstest.Eventually(t, natstest.Patience, "a dial", func() bool { return link.Accepted() > 0 })
	cancel()
	if err := await(t, "Get", failed); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// It is not parallel, since it counts goroutines.
func TestCloseFreesAStuckWriteAndLeavesNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	deaf := &script{}
	pool := NewPool("test", nil)
	conn := get(t, pool, config.Endpoint{Server: deaf})
	freed := jam(t, conn.Conn)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := conn.Ask(ctx, "x", nil); !errors.Is(err, nats.ErrTimeout) {
		t.Errorf("a request behind the stuck write gives %v", err)
	}
	pool.Close()
	_ = await(t, "the publisher", freed)
	if _, err := pool.Get(t.Context(), config.Endpoint{Server: deaf}); !errors.Is(err, errPoolClosed) {
		t.Errorf("a closed pool gives %v", err)
	}
}

func TestAbortGivesItsCause(t *testing.T) {
	t.Parallel()
	conn := get(t, newPool(t), config.Endpoint{Server: &script{}})
	freed, cause := jam(t, conn.Conn), errors.New("no ack")
	conn.Abort(cause)
	_ = await(t, "the publisher", freed)
	if err := conn.Err(); !errors.Is(err, cause) || !errors.Is(err, connector.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestManyUsersCostAServerFewRefusedLogins(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(o *server.Options) { o.Authorization = "right" })
	link := natstest.NewLink(t, 0, s.Addr().String())
	pool, e := newPool(t), at(strings.Replace(link.URL(), "://", "://wrong@", 1))
	ask := func() {
		if _, err := pool.Get(t.Context(), e); !errors.Is(err, connector.ErrLogin) {
			t.Fatalf("got %v", err)
		}
	}
	ask()
	r := pool.routes[keyOf(e, "")]
	r.refusedSince = r.refusedSince.Add(-time.Hour)
	for range 20 {
		ask()
	}
	if link.Accepted() != 1 {
		t.Errorf("the server saw %d logins", link.Accepted())
	}

	r.failedAt = r.failedAt.Add(-longestRefusal)
	natstest.Must(t, s.ReloadOptions(serverOptions(func(o *server.Options) { o.Authorization = "wrong" })))
	get(t, pool, e)
}
