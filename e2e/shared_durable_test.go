package e2e

import (
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The test is a second process that resets the durable, takes one job and dies.
// The next delivery then has the very number that the first process expects.
func TestJobDeliveredToAnotherReaderOfTheDurableIsCopied(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		source         queueShape
		targetReplicas int
		settings       []string
	}{
		"work queue":            {queueShape{jetstream.WorkQueuePolicy, 1}, 1, nil},
		"interest":              {queueShape{jetstream.InterestPolicy, 1}, 1, nil},
		"replicated work queue": {queueShape{jetstream.WorkQueuePolicy, 3}, 1, nil},
		"replicated target":     {queueShape{jetstream.InterestPolicy, 1}, 3, nil},
		"no fast batches":       {queueShape{jetstream.WorkQueuePolicy, 1}, 1, []string{"no_target_create: true"}},
		"filtered":              {queueShape{jetstream.WorkQueuePolicy, 1}, 1, []string{"filter_subject: orders.new"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Cluster(t, c.source.replicas), natstest.Cluster(t, c.targetReplicas))
			p.source.Stream(c.source.orders())
			target := orders()
			target.Replicas = c.targetReplicas
			p.target.Stream(target)
			sr := p.replicate(c.settings...)
			p.waitStarted()
			p.fill(1, 1)
			p.expect(1, 1)
			waitForExactly(t, p.source, 0)

			sr.Signal(syscall.SIGSTOP)
			p.takeFromDurable(2)
			p.fill(3, 3)
			sr.Signal(syscall.SIGCONT)
			p.expect(1, 3)
			waitForExactly(t, p.source, 0)
		})
	}
}

// takeFromDurable resets the durable once nobody asks it for messages, and has payload n delivered to the test.
func (p *pair) takeFromDurable(n int) {
	p.t.Helper()
	shared, err := p.source.JS.Consumer(p.t.Context(), "ORDERS", durable)
	natstest.Must(p.t, err)
	natstest.Eventually(p.t, natstest.Patience, "the frozen process's requests to expire", func() bool {
		info, err := shared.Info(p.t.Context())
		return err == nil && info.NumWaiting == 0
	})
	_, err = p.source.JS.ResetConsumer(p.t.Context(), "ORDERS", durable)
	natstest.Must(p.t, err)
	p.fill(n, n)
	m, err := shared.Next()
	natstest.Must(p.t, err)
	if got := natstest.Number(m.Data()); got != n {
		p.t.Fatalf("the other reader got payload %d, want %d", got, n)
	}
}
