package natsconn

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestLineLimitIsTheLongestPublishThatAServerTakes(t *testing.T) {
	t.Parallel()
	for _, configured := range []int{1024, defaultLineLimit, defaultLineLimit + 1, 50_000} {
		t.Run(fmt.Sprint(configured), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, func(o *server.Options) { o.MaxControlLine = int32(configured) })
			conn := get(t, newPool(t), at(s.ClientURL()))
			limit, err := conn.LineLimit(t.Context())
			if err != nil || limit != configured {
				t.Fatalf("got %d, %v", limit, err)
			}
			publish := func(lineSize int) error {
				frames := conn.Frames()
				frames.Publish(strings.Repeat("x", lineSize-len(" 0")), nil, nil, nil)
				natstest.Must(t, frames.Send())
				return conn.FlushTimeout(natstest.Patience)
			}
			natstest.Must(t, publish(limit))
			natstest.Eventually(t, natstest.Patience, "the trial connections to close", func() bool { return s.NumClients() == 1 })
			if publish(limit+1) == nil {
				t.Error("the server took a longer line")
			}
		})
	}
}

func TestLineLimitIsBoundedAndRemembered(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(o *server.Options) { o.MaxControlLine = 2 * maxLineLimit })
	conn := get(t, newPool(t), at(s.ClientURL()))
	for range 2 {
		if limit, err := conn.LineLimit(t.Context()); err != nil || limit != maxLineLimit {
			t.Fatalf("got %d, %v", limit, err)
		}
		s.Shutdown()
	}
}

func TestAFailedTrialIsNoLineLimit(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(o *server.Options) { o.MaxConn = 1 })
	conn := get(t, newPool(t), at(s.ClientURL()))
	if limit, err := conn.LineLimit(t.Context()); err == nil {
		t.Fatalf("got %d with no room for a trial connection", limit)
	}
	natstest.Must(t, s.ReloadOptions(serverOptions(func(o *server.Options) { o.MaxConn = 10 })))
	if limit, err := conn.LineLimit(t.Context()); err != nil || limit != defaultLineLimit {
		t.Errorf("then got %d, %v", limit, err)
	}
}
