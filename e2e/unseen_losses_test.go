package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The simulator shows the loss that this prevents, which takes a change of leader at one exact moment.
func TestAWindowTooShortToProbeGetsOneCopyInEachBatch(t *testing.T) {
	t.Parallel()
	const count, warning = 30, "one message at a time.*duplicate_window is too short"
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	p.fill(1, count)
	target := batched(orders())
	target.Replicas, target.MaxMsgsPerSubject, target.Duplicates = 3, 1000, time.Second
	p.target.Stream(target)

	exits(t, 0, byFile(t, "check", p.config()), "WARN.*"+warning)
	exits(t, 0, byFile(t, "copy", p.config()), warning)
	p.expect(1, count)
	batches := map[string]bool{}
	for _, m := range p.target.Messages("ORDERS", "") {
		batches[strings.Fields(m.Header.Get("SR-Copy"))[0]] = true
	}
	if len(batches) != count {
		t.Errorf("%d copies came in %d batches", count, len(batches))
	}
}

func TestAFlowHoldsIfItMayNotListTheConsumersOfAnInterestTarget(t *testing.T) {
	const list = "$JS.API.CONSUMER.LIST.ORDERS"
	p := newPair(t)
	p.target, p.targetURL = restrictedSite(t, list, `{publish: {deny: ["`+list+`"]}}`)
	p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.target.Stream(batched(ordersWith(jetstream.InterestPolicy)))
	addConsumer(t, p.target, jetstream.ConsumerConfig{Durable: "other", FilterSubject: "orders.paid"})
	p.fill(1, 10)

	const remedy = `let the user publish to \$JS.API.CONSUMER.LIST.ORDERS`
	exits(t, 1, byFile(t, "check", p.config()), "FAIL.*"+remedy)
	sr := p.replicate()
	sr.WaitOutput(alarm, remedy)
	sr.Stop()
	if kept := p.source.Count("ORDERS"); kept != 10 {
		t.Fatalf("the queue has %d of its 10 jobs", kept)
	}
}
