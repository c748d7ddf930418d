package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func schedulingPair(t *testing.T, shape queueShape) *pair {
	t.Helper()
	p := pairOf(t, natstest.Cluster(t, shape.replicas), natstest.Server(t))
	cfg := shape.orders()
	cfg.AllowMsgSchedules = true
	p.source.Stream(cfg)
	return p
}

// schedule has the source publish payload n after a delay.
func (p *pair) schedule(n int, delay time.Duration) {
	p.t.Helper()
	p.source.Publish("orders.schedule", nats.Header{
		"Nats-Schedule":        {"@at " + time.Now().Add(delay).UTC().Format(time.RFC3339Nano)},
		"Nats-Schedule-Target": {"orders.fired"},
	}, natstest.Payload(n, 100))
}

func TestScheduleInAQueueFiresAndItsMessageIsCopied(t *testing.T) {
	onQueues(t, func(t *testing.T, shape queueShape) {
		p := schedulingPair(t, shape)
		p.replicate()
		p.waitStarted()
		p.fill(1, 1)
		p.expect(1, 1)

		p.schedule(2, 2*time.Second)
		p.target.WaitFor("ORDERS", 2)
		if subject := p.target.Raw("ORDERS", 2).Subject; subject != "orders.fired" {
			t.Fatalf("the target got a message on %s, want the one that the schedule fires", subject)
		}
		p.fill(3, 3)
		p.expect(1, 3)
		waitForExactly(t, p.source, 0)
	})
}

func TestScheduleStaysInItsQueueOverRestarts(t *testing.T) {
	onQueues(t, func(t *testing.T, shape queueShape) {
		p := schedulingPair(t, shape)
		sr := p.replicate()
		p.waitStarted()
		p.schedule(100, time.Hour)
		p.fill(1, 5)
		p.expect(1, 5)
		sr.Kill()

		p.fill(6, 10)
		sr = p.replicate()
		p.expect(1, 10)
		sr.Stop()
		p.expectOnlyTheSchedule()
		exits(t, 0, byFile(t, "verify", p.config()), "matches")
	})
}

func TestCopyDoesNotMoveASchedule(t *testing.T) {
	t.Parallel()
	p := schedulingPair(t, queueShape{jetstream.WorkQueuePolicy, 1})
	p.schedule(100, time.Hour)
	p.fill(1, 5)
	exits(t, 0, p.byFlags("copy", "--move"))
	p.expect(1, 5)
	p.expectOnlyTheSchedule()
}

func (p *pair) expectOnlyTheSchedule() {
	p.t.Helper()
	waitForExactly(p.t, p.source, 1)
	if subject := p.source.Raw("ORDERS", 1).Subject; subject != "orders.schedule" {
		p.t.Errorf("the queue holds a message on %s", subject)
	}
}

func TestCutoverTellsOfAScheduleThatStays(t *testing.T) {
	t.Parallel()
	const note = "1 schedules stay in the source's queue, the first on orders.schedule"
	p := schedulingPair(t, queueShape{jetstream.WorkQueuePolicy, 1})
	p.schedule(100, time.Hour)
	p.fill(1, 3)
	p.target.Stream(orders())
	exits(t, 1, p.byFlags("cutover"), note, "sequence 2 of ORDERS is not on the target")
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "worker", FilterSubject: "orders.new"})
	exits(t, 1, p.byFlags("cutover", "--json"), note)
}
