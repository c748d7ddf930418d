package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func ordersKeptBy(retention jetstream.RetentionPolicy) jetstream.StreamConfig {
	stream := orders()
	stream.Retention = retention
	return stream
}

func addWorker(t *testing.T, site *natstest.Site) jetstream.Consumer {
	t.Helper()
	worker, err := site.JS.CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "worker"})
	natstest.Must(t, err)
	return worker
}

func finish(t *testing.T, worker jetstream.Consumer, count int) {
	t.Helper()
	for range count {
		m, err := worker.Next()
		natstest.Must(t, err)
		natstest.Must(t, m.DoubleAck(t.Context()))
	}
}

func TestAnInterestStreamIsMigratedConsumersFirst(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersKeptBy(jetstream.InterestPolicy))
	worker := addWorker(t, p.source)
	p.fill(1, 10)
	finish(t, worker, 3)
	exits(t, 0, byFile(t, "check", p.config("target_retention: interest")), "WARN.*discards every copy")

	p.target.Stream(ordersKeptBy(jetstream.InterestPolicy))
	exits(t, 0, byFile(t, "check", p.config()), "WARN.*discards every copy")
	exits(t, 1, p.byFlags("copy"), "discards every copy")
	exits(t, 0, p.byFlags("cutover", "--yes"))
	exits(t, 0, p.byFlags("copy"))
	p.expect(4, 10)
}

func TestCutoverRefusesWhenTheTargetHasDiscardedTheCopies(t *testing.T) {
	p := ordersPair(t, 10)
	finish(t, addWorker(t, p.source), 3)
	exits(t, 0, byFile(t, "copy", p.config()))
	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
	exits(t, 1, byFile(t, "cutover", p.config(), "--yes"), "would miss source sequence 4")
}

func TestCopyDoesNotRunFinishedJobsAgain(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersKeptBy(jetstream.WorkQueuePolicy))
	p.target.Stream(ordersKeptBy(jetstream.WorkQueuePolicy))
	p.fill(1, 5)
	exits(t, 0, p.byFlags("copy"), "copied 5 ")
	worker := addWorker(t, p.target)
	finish(t, worker, 2)
	exits(t, 0, p.byFlags("copy"), "copied 0 ")
	finish(t, worker, 3)
	natstest.Eventually(t, natstest.Patience, "an empty queue", func() bool { return p.target.Count("ORDERS") == 0 })
	exits(t, 1, p.byFlags("copy"), "have been consumed")
	exits(t, 0, p.byFlags("copy", "--name", "again"), "copied 5 ")
}

func TestCopyNamesTheQueuesThatAPatternLeavesOut(t *testing.T) {
	p := ordersPair(t, 1)
	p.source.Stream(jetstream.StreamConfig{Name: "JOBS", Retention: jetstream.WorkQueuePolicy})
	exits(t, 0, []string{"copy", "*", "--from", p.sourceURL, "--to", p.targetURL}, "takes no work queue.*JOBS")
}
