package natstest

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Portless starts a site of one server that listens nowhere, and is reached
// only in process. It takes the options for a server's configuration and for the client.
func Portless(t testing.TB, options ...Option) (*Site, *server.Server) {
	t.Helper()
	var set settings
	for _, option := range append(options, Tune(func(o *server.Options) { o.DontListen = true })) {
		option(&set)
	}
	node := newNode(t, "n1", &set)
	node.place("")
	node.Start()

	conn, err := nats.Connect("", append(set.client, nats.InProcessServer(node.embedded), nats.Timeout(Patience))...)
	Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(Patience))
	Must(t, err)
	return &Site{Conn: conn, JS: js, Nodes: []*Node{node}, t: t}, node.embedded
}
