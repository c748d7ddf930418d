package natsconn

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// journal is a log that a test can read while it is written.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) holds(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Contains(j.text.String(), text)
}

func (j *journal) logger() *slog.Logger { return slog.New(slog.NewTextHandler(j, nil)) }

func (j *journal) await(t *testing.T, text string) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, "the log says "+text, func() bool { return j.holds(text) })
}

func lasting(t *testing.T, ctx context.Context, e config.Endpoint, log *slog.Logger) *nats.Conn {
	t.Helper()
	nc, err := Lasting(ctx, e, "test", log)
	natstest.Must(t, err)
	t.Cleanup(nc.Close)
	if log == nil {
		natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
	}
	return nc
}

func TestLastingOutlastsOutagesAndSendsNothingStale(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	inbox, err := site.Conn.SubscribeSync("x")
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	link := site.Link(0)
	link.Refuse()
	var log journal
	nc := lasting(t, t.Context(), at(link.URL()), log.logger())
	for range 2 {
		natstest.Eventually(t, natstest.Patience, "the outage shows", func() bool { return !nc.IsConnected() })
		if err := nc.Publish("x", []byte("stale")); err == nil {
			t.Fatal("a publish was kept for later")
		}
		log.await(t, "unreachable")
		link.Heal()
		natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
		natstest.Must(t, nc.Publish("x", []byte("fresh")))
		if m, err := inbox.NextMsg(natstest.Patience); err != nil || string(m.Data) != "fresh" {
			t.Fatalf("got %v, %v", m, err)
		}
		link.Refuse()
	}
}

func TestLastingOutlastsRefusedLogins(t *testing.T) {
	t.Parallel()
	node := startServer(t, func(o *server.Options) { o.Username, o.Password = "u", "other" })
	link := natstest.NewLink(t, 0, node.Addr().String())
	var log journal
	nc := lasting(t, t.Context(), at("nats://u:hunter2@"+link.Addrs[0]), log.logger())
	natstest.Eventually(t, natstest.Patience, "several refusals", func() bool { return link.Accepted() > 3 })
	natstest.Must(t, node.ReloadOptions(serverOptions(func(o *server.Options) { o.Username, o.Password = "u", "hunter2" })))
	natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
	if !log.holds("login refused") || log.holds("hunter2") {
		t.Errorf("the log is:\n%s", log.text.String())
	}
}

func TestLastingNeitherStartsNorEndsSlowlyWithAHungServer(t *testing.T) {
	t.Parallel()
	link := natstest.Server(t).Link(0)
	link.Silence()
	ctx, cancel := context.WithCancel(t.Context())
	nc := lasting(t, ctx, at(link.URL()+"?connect_timeout=1h"), new(journal).logger())
	natstest.Eventually(t, natstest.Patience, "a dial", func() bool { return link.Accepted() > 0 })
	cancel()
	closed := make(chan bool)
	go func() { nc.Close(); close(closed) }()
	await(t, "Close", closed)
}

func TestLastingAfterItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	healthy := lasting(t, ctx, at(natstest.Server(t).URL()), nil)
	natstest.Must(t, healthy.Flush())
	// nats.go ends each reconnection with a ping.
	freed := jam(t, lasting(t, ctx, config.Endpoint{Server: &script{then: answerPing}}, nil))
	cancel()
	_ = await(t, "the stuck publisher", freed)
	// A lease is released after the signal to stop.
	natstest.Must(t, healthy.Flush())
}

func TestAMalformedURLIsAnErrorWithoutItsSecret(t *testing.T) {
	e := at("nats://u:hunter2%zz/@127.0.0.1:1")
	_, fromLasting := Lasting(t.Context(), e, "test", nil)
	_, fromPool := newPool(t).Get(t.Context(), e)
	for _, err := range []error{fromLasting, fromPool} {
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "not a URL") {
			t.Errorf("got %v", err)
		}
	}
}
