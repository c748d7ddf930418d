package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// expectHeldAfter requires that sr says it has no consumer, having written only so many messages.
func (p *pair) expectHeldAfter(sr *srtest.Process, written uint64) {
	p.t.Helper()
	natstest.Eventually(p.t, natstest.Patience, "the flow to hold", func() bool {
		return sr.Line(alarm, "no consumer") != "" || p.target.Info("ORDERS").State.LastSeq > written
	})
	if last := p.target.Info("ORDERS").State.LastSeq; last > written {
		p.t.Fatalf("the target took %d messages, and a consumer wanted %d", last, written)
	}
}

func TestFlowHoldsUntilItsInterestTargetHasAConsumer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		source   jetstream.RetentionPolicy
		replicas int
		// otherConsumer makes the target beforehand, with a consumer of other subjects.
		otherConsumer bool
	}{
		"from a work queue":            {jetstream.WorkQueuePolicy, 1, false},
		"from an interest stream":      {jetstream.InterestPolicy, 1, false},
		"from a limits stream":         {jetstream.LimitsPolicy, 1, false},
		"replicated":                   {jetstream.WorkQueuePolicy, 3, false},
		"a consumer of other subjects": {jetstream.WorkQueuePolicy, 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t), natstest.Cluster(t, c.replicas))
			p.source.Stream(ordersWith(c.source))
			if c.source == jetstream.InterestPolicy {
				p.oldDurable() // or the source would keep nothing
			}
			p.fill(1, 50)
			if c.otherConsumer {
				p.target.Stream(batched(ordersWith(jetstream.InterestPolicy)))
				addConsumer(t, p.target, jetstream.ConsumerConfig{Durable: "other", FilterSubject: "orders.paid"})
			}
			sr := p.replicate("target_retention: interest", "target_replicas: "+strconv.Itoa(c.replicas))
			p.expectHeldAfter(sr, 0)
			if kept := p.source.Count("ORDERS"); kept != 50 {
				t.Fatalf("the source has %d of its 50 messages", kept)
			}
			startConsumer(t, p.target, "").expect(1, 50)
		})
	}
}

func TestFlowHoldsAtTheFirstMessageThatNoConsumerWants(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.target.Stream(batched(ordersWith(jetstream.InterestPolicy)))
	addConsumer(t, p.target, jetstream.ConsumerConfig{Durable: "new", FilterSubject: "orders.new"})
	p.fill(1, 5)
	p.source.Fill("orders.paid", 6, 6, 100)
	p.fill(7, 10)
	sr := p.replicate()
	p.target.WaitFor("ORDERS", 5)
	p.expectHeldAfter(sr, 5)

	addConsumer(t, p.target, jetstream.ConsumerConfig{Durable: "paid", FilterSubject: "orders.paid"})
	p.expect(1, 10)
	waitForExactly(t, p.source, 0)
}

func TestFlowHoldsOnceItsTargetsConsumerHasGone(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.target.Stream(batched(ordersWith(jetstream.InterestPolicy)))
	worker := addWorker(t, p.target)
	p.fill(1, 5)
	sr := p.replicate()
	finish(t, worker, 5)
	sr.Stop()

	natstest.Must(t, p.target.JS.DeleteConsumer(t.Context(), "ORDERS", "worker"))
	p.fill(6, 10)
	p.expectHeldAfter(p.replicate(), 5)
	startConsumer(t, p.target, "").expect(6, 10)
}

func TestCopyMovesNoJobThatTheTargetWouldDiscard(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.target.Stream(batched(ordersWith(jetstream.InterestPolicy)))
	addConsumer(t, p.target, jetstream.ConsumerConfig{Durable: "other", FilterSubject: "orders.paid"})
	p.fill(1, 10)
	exits(t, 1, p.byFlags("copy", "--move"), "no consumer")
	if kept := p.source.Count("ORDERS"); kept != 10 {
		t.Fatalf("the queue has %d of its 10 jobs", kept)
	}

	consumer := startConsumer(t, p.target, "")
	exits(t, 0, p.byFlags("copy", "--move"))
	consumer.expect(1, 10)
}

func TestFlowHoldsOnceItsTargetIsEditedToInterest(t *testing.T) {
	t.Parallel()
	for name, backlog := range map[string]int{"idle": 1, "busy": 2000} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
			p.target.Stream(orders())
			p.fill(1, backlog)
			p.linkTo("target", 20*time.Millisecond)
			sr := p.replicate("no_target_create: true")
			p.target.WaitFor("ORDERS", 1)

			p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.Retention = jetstream.InterestPolicy })
			sr.WaitOutput("settings of the target stream have changed")
			written := p.target.Info("ORDERS").State.LastSeq
			p.fill(backlog+1, backlog+10)
			p.expectHeldAfter(sr, written+1) // one may have been on its way
		})
	}
}

func TestFlowHoldsWhenItsTargetsConsumerGoesDuringABacklog(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.target.Stream(ordersWith(jetstream.InterestPolicy))
	addWorker(t, p.target)
	p.fill(1, 300)
	p.linkTo("target", 20*time.Millisecond)
	sr := p.replicate("no_target_create: true")
	p.target.WaitFor("ORDERS", 20)

	natstest.Must(t, p.target.JS.DeleteConsumer(t.Context(), "ORDERS", "worker"))
	const beforeTheNextList = 30
	p.expectHeldAfter(sr, p.target.Info("ORDERS").State.LastSeq+beforeTheNextList)
}

func TestTheFlowBackIsNotAConsumerThatWantsCopies(t *testing.T) {
	t.Parallel()
	for name, transform := range map[string]*jetstream.SubjectTransformConfig{
		"plain":             nil,
		"subject transform": {Source: "orders.old", Destination: "orders.new"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
			target := ordersWith(jetstream.InterestPolicy)
			target.SubjectTransform = transform
			p.target.Stream(batched(target))
			p.fill(1, 20)
			sr := replicate(t, srtest.Config("EAST",
				srtest.Flow("ORDERS", p.sourceURL, p.targetURL, "name: out"),
				srtest.Flow("ORDERS", p.targetURL, p.sourceURL, "name: back")))
			natstest.Eventually(t, natstest.Patience, "the flow back", func() bool { return len(consumers(t, p.target)) > 0 })
			p.fill(21, 25)
			p.expectHeldAfter(sr, 0)
			startConsumer(t, p.target, "").expect(1, 25)
		})
	}
}
