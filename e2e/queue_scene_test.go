package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// queueShape is a kind of stream that discards what has been consumed.
type queueShape struct {
	retention jetstream.RetentionPolicy
	replicas  int
}

func (q queueShape) orders() jetstream.StreamConfig {
	cfg := ordersWith(q.retention)
	cfg.Replicas = q.replicas
	return cfg
}

// onQueues runs a parallel test for each shape of queue.
func onQueues(t *testing.T, test func(*testing.T, queueShape)) {
	t.Parallel()
	for name, shape := range map[string]queueShape{
		"work queue":            {jetstream.WorkQueuePolicy, 1},
		"interest":              {jetstream.InterestPolicy, 1},
		"replicated work queue": {jetstream.WorkQueuePolicy, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, shape)
		})
	}
}

// waitForExactly waits until ORDERS holds count messages, as a queue does once the others are acknowledged.
func waitForExactly(t *testing.T, site *natstest.Site, count int) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, "the queue to be consumed", func() bool { return site.Count("ORDERS") <= count })
	if have := site.Count("ORDERS"); have != count {
		t.Fatalf("the queue holds %d messages, want %d", have, count)
	}
}
