package jetstream

import (
	"testing"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestSourceContract(t *testing.T) {
	connectortest.Source(t, func(t *testing.T) connectortest.Store {
		site := natstest.Server(t)
		site.Stream(js.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
		link, conns, budget := site.Link(0), natsconn.NewPool("test", nil), new(buffer.Pool)
		t.Cleanup(conns.Close)
		budget.Resize(8 << 20)

		// The connection's goroutines are the pool's, and must not be counted among a reader's.
		conn, err := conns.Get(t.Context(), config.Endpoint{URL: link.URL()})
		natstest.Must(t, err)
		t.Cleanup(conn.Release)
		_, err = conn.Ask(t.Context(), "$JS.API.INFO", nil)
		natstest.Must(t, err)

		return connectortest.Store{
			Source: func(env connector.Env) connector.Source {
				env.Flow.SourceURL = link.URL()
				return NewSource(env, Options{Conns: conns, Buffer: budget.Join(), Observer: Unobserved{}})
			},
			Append: func(first, last int) { site.Fill("orders.new", first, last, 50) },
			Number: func(m *connector.Message) int { return natstest.Number(m.Data) },
			Cut:    link.Cut,
		}
	})
}
