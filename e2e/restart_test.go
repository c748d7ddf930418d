package e2e

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Under the new limit they would have had a mark, so they look like another writer's, in the place of lost copies.
func TestBareCopiesAreNotTakenForLostOnesOnceTheLimitIsRaised(t *testing.T) {
	const size = 2000
	p := ordersPair(t, 2)
	tight := orders()
	tight.MaxMsgSize = size + 60
	p.target.Stream(batched(tight))
	p.source.Fill("orders.new", 3, 5, size)
	sr := p.replicate()
	p.expect(1, 5)
	sr.Stop()

	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = -1 })
	p.fill(6, 6)
	p.replicate()
	p.expect(1, 6)
}

// overhear gives a function that waits for the next message on a site.
func overhear(t *testing.T, site *natstest.Site, subject string) func() *nats.Msg {
	sub, err := site.Conn.SubscribeSync(subject)
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	return func() *nats.Msg {
		t.Helper()
		m, err := sub.NextMsg(natstest.Patience)
		natstest.Must(t, err)
		return m
	}
}

func TestARestartIsRefusedOnceTheDomainsAreJoined(t *testing.T) {
	listen := natstest.FreeAddr(t)
	link := natstest.NewLink(t, 0, listen)
	hub, leaf := hubAndLeafVia(t, listen, link.Addrs[0], "")
	link.Refuse()
	natstest.Eventually(t, natstest.Patience, "the link to go", func() bool { return hub.Nodes[0].Embedded().NumLeafNodes() == 0 })
	p := pairOf(t, leaf, hub)
	p.source.Stream(orders())
	p.fill(1, 10)
	sr := p.replicate()
	p.expect(1, 10)
	sr.Stop()

	link.Heal()
	natstest.Eventually(t, natstest.Patience, "the stream's interest to cross the link", func() bool {
		return hub.Conn.Publish("orders.theirs", nil) == nil && leaf.Count("ORDERS") > 10
	})
	p.replicate().WaitOutput("feed its own source")
}
