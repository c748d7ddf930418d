package e2e

import (
	"fmt"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The server puts all that is waiting in one frame, here of many times max_payload.
func TestABacklogIsReadOverOneWebsocket(t *testing.T) {
	t.Parallel()
	const count = 5000
	socket := natstest.FreeAddr(t)
	settings := fmt.Sprintf("max_payload: 4096\nwebsocket { listen: %q, no_tls: true }", socket)
	p := pairOf(t, natstest.Server(t, natstest.Config(settings)), natstest.Server(t))
	p.source.Stream(orders())
	p.source.Fill("orders.new", 1, count, 2000)
	link := natstest.NewLink(t, 0, socket)
	p.sourceURL = "ws://" + link.Addrs[0]
	p.replicate()
	p.expect(1, count)
	if n := link.Accepted(); n != 1 {
		t.Errorf("it took %d connections", n)
	}
}
