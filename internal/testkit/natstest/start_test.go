package natstest

import (
	"net"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

func TestNewSiteMovesOffATakenPort(t *testing.T) {
	t.Parallel()
	for name, port := range map[string]func(*server.Options) int{
		"for clients": func(o *server.Options) int { return o.Port },
		"for routes":  func(o *server.Options) int { return o.Cluster.Port },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			starts := 0
			site := Cluster(t, 3, Tune(func(o *server.Options) {
				starts++
				if starts == 2 {
					occupy(t, loopback(port(o)))
				}
			}))
			if starts < 5 || !site.Conn.IsConnected() {
				t.Errorf("after %d starts the client is %v", starts, site.Conn.Status())
			}
		})
	}
}

func TestServerThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	node := Server(t).Nodes[0]
	node.Stop()
	occupy(t, node.Addr)
	if err := node.start(); !portTaken(err) || node.Running() {
		t.Errorf("starting on a taken port gave %v", err)
	}
}

func occupy(t *testing.T, addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
}
