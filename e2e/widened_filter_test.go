package e2e

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

const notGoingBack = "filter_subject was widened.*orders.paid"

func TestAWidenedFilterIsReportedUntilTheOlderMatchesAreCopied(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "keeper"})
			p.source.Fill("orders.paid", 1, 3, 10)
			p.fill(4, 5)
			exits(t, 0, byFile(t, "copy", p.config("filter_subject: orders.new")))

			wide := p.config("filter_subject: orders.*")
			p.source.Fill("orders.paid", 6, 6, 10)
			exits(t, 0, byFile(t, "check", wide), "WARN.*"+notGoingBack)
			exits(t, 0, byFile(t, "copy", wide), "WARN.*"+notGoingBack)
			p.expect(4, 6)
			exits(t, 0, byFile(t, "check", wide), "WARN.*"+notGoingBack)
			exits(t, 1, byFile(t, "verify", wide), "3 missing")

			p.target.DeleteStream("ORDERS")
			exits(t, 0, byFile(t, "copy", wide))
			p.expect(1, 6)
			exits(t, 0, byFile(t, "verify", wide))
			if line := exits(t, 0, byFile(t, "check", wide)).Line(notGoingBack); line != "" {
				t.Error(line)
			}
		})
	}
}

// The empty sequences of a queue would otherwise excuse the skipped messages.
func TestAWidenedFilterFailsVerifyOnAQueueTarget(t *testing.T) {
	p := ordersPair(t, 0)
	p.target.Stream(ordersWith(jetstream.WorkQueuePolicy))
	worker := addWorker(t, p.target)
	p.target.Fill("orders.local", 1, 3, 10)
	finish(t, worker, 3)
	p.source.Fill("orders.paid", 1, 3, 10)
	p.fill(4, 5)
	exits(t, 0, byFile(t, "copy", p.config("filter_subject: orders.new")))
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 1, byFile(t, "verify", p.config()), notGoingBack)
}

func TestAWidenedFilterThatSkipsNothingRaisesNoAlarm(t *testing.T) {
	p := ordersPair(t, 5)
	exits(t, 0, byFile(t, "copy", p.config("filter_subject: orders.new")))
	p.source.Fill("orders.paid", 6, 8, 10)
	for _, command := range []string{"check", "copy", "verify"} {
		if line := exits(t, 0, byFile(t, command, p.config())).Line("widened"); line != "" {
			t.Error(line)
		}
	}
	p.expect(1, 8)
}

func TestAWidenedFilterIsReportedAmongManyAddedSubjects(t *testing.T) {
	p := ordersPair(t, 0)
	p.source.Fill("orders.paid", 1, 1, 10)
	p.fill(2, 2)
	exits(t, 0, byFile(t, "copy", p.config("filter_subject: orders.new")))
	for n := 3; n < 100; n++ {
		p.source.Fill(fmt.Sprint("orders.later.", n), n, n, 10)
	}
	exits(t, 0, byFile(t, "check", p.config()), notGoingBack)
}
