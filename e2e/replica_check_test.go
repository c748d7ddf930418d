package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// The headings of docs/permissions.md.
const (
	mayReadForReplica = "A replica's source"
	mayWriteReplica   = "A replica's target"
	mayRestore        = "Filling by restore"
)

func (p *pair) checkReplica(status int, patterns ...string) {
	p.t.Helper()
	before := everything(p.t, p.source, p.target)
	exits(p.t, status, byFile(p.t, "check", p.config(asReplica)), patterns...)
	if after := everything(p.t, p.source, p.target); after != before {
		p.t.Errorf("the check changed\n%s\nto\n%s", before, after)
	}
}

func TestCheckOfAReplicaForetellsItsFlow(t *testing.T) {
	p := ordersPair(t, 10)
	p.checkReplica(0, "ORDERS will be filled")
	p.target.Stream(orders())
	p.checkReplica(1, "FAIL.*is not a replica")
	p.target.DeleteStream("ORDERS")

	p.copyReplica(0)
	p.checkReplica(0, "ORDERS is at sequence 10 of 10")
	p.target.Stream(jetstream.StreamConfig{Name: "SQUATTER", Subjects: []string{"orders.new"}})
	p.checkReplica(1, "FAIL.*overlap those of the target's stream SQUATTER")
	p.target.DeleteStream("SQUATTER")
	p.source.DeleteStream("ORDERS")
	p.checkReplica(1, "FAIL.*was deleted")

	p.target.DeleteStream("ORDERS")
	counter := orders()
	counter.AllowMsgCounter = true
	p.source.Stream(counter)
	p.checkReplica(0, "WARN.*is a counter stream.*a sudden failover would lack all that has been stored since the last fill")
}

func TestAReplicaOnASmallerTarget(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Cluster(t, 3), natstest.Server(t, natstest.JetStream(`max_file_store: 10MB, limits {duplicate_window: "30s"}`)))
	cfg := orders()
	cfg.Replicas, cfg.MaxBytes = 3, 50<<20
	p.source.Stream(cfg)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing", Replicas: 3})
	p.fill(1, 10)
	p.checkReplica(1, "FAIL.*max_bytes", "WARN.*num_replicas is 1")

	// Whoever has not heeded the check can still fail over.
	sr := monitor(t, p.config(asReplica))
	p.expectSame()
	sr.reaches(srtest.Metrics{"replicator_differing_settings": 3}) // num_replicas, duplicate_window and consumers
	p.promote(0, "--yes "+brief, "max_bytes is not the source's")
	goesOnWith(t, p.target, "billing", 1)
}

func TestPermissionsForAReplica(t *testing.T) {
	p := restrictedPair(t, []string{mayReadForReplica, mayRestore}, []string{mayWriteReplica, mayRestore})
	p.source.Stream(orders())
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "recent", DeliverPolicy: jetstream.DeliverNewPolicy})
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
	p.fill(1, 10)
	p.follow()
	p.fill(11, 20)
	p.deleteAtSource(5, 20)
	consume(t, p.source, "recent", 3)
	consume(t, p.source, "billing", 3, 2)
	p.expectSame()
	exits(t, 0, byFile(t, "verify", p.config(asReplica)))
	p.promote(0, "--yes "+brief)
	goesOnWith(t, p.target, "recent", 4)
}

func TestAReplicaIsFilledByPublishingWhereNoRestoreIsAllowed(t *testing.T) {
	t.Parallel()
	p := &pair{t: t, source: natstest.Server(t)}
	p.sourceURL = p.source.URL()
	p.target, p.targetURL = restrictedSite(t, "RESTORE", `{publish: {deny: "$JS.API.STREAM.RESTORE.>"}}`)
	p.source.Stream(orders())
	p.fill(1, 200)
	p.deleteAtSource(1, 70, 200)
	p.checkReplica(0, "WARN.*by publishing")
	p.follow().WaitOutput("the times of their arrival")
}
