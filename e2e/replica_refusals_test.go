package e2e

import (
	"net/http"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestAStreamThatIsNotTheSourcesReplicaIsRefused(t *testing.T) {
	p := ordersPair(t, 5)
	p.target.Stream(orders())
	p.copyReplica(1, "is not a replica", "sr demote")

	p.target.DeleteStream("ORDERS")
	other := pairOf(t, natstest.Server(t), p.target)
	other.source.Stream(orders())
	other.copyReplica(0)
	p.copyReplica(1, "another stream")
	if count := p.target.Count("ORDERS"); count != 0 {
		t.Errorf("it has %d messages", count)
	}
}

func TestASourceThatLosesItsHistoryLeavesTheReplicaWhole(t *testing.T) {
	p := ordersPair(t, 20)
	sr := p.follow()
	p.source.DeleteStream("ORDERS")
	sr.WaitOutput("the flow has stopped", "was deleted")

	p.source.Stream(orders())
	p.fill(1, 30) // the very same messages, and more
	p.copyReplica(1, "was recreated")
	p.expect(1, 20)
}

func TestAReplicaThatLacksMessagesIsNotReady(t *testing.T) {
	p := ordersPair(t, 20)
	sr := monitor(t, p.config(asReplica))
	p.expectSame()
	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context(), jetstream.WithPurgeSequence(4)))
	sr.readiness(http.StatusServiceUnavailable, "lacks 3 messages")
	sr.Stop()
	p.copyReplica(1, "lacks 3 messages")

	p.target.DeleteStream("ORDERS")
	p.copyReplica(0)
	p.expect(1, 20)
}
