package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// consumed is a flow into a queue whose consumer takes each copy away.
type consumed struct {
	*pair
	link     *natstest.Link
	consumer *liveConsumer
}

func newConsumed(t *testing.T, shape queueShape) *consumed {
	t.Helper()
	c := &consumed{pair: pairOf(t, natstest.Server(t), natstest.Cluster(t, shape.replicas))}
	c.source.Stream(orders())
	c.target.Stream(batched(shape.orders()))
	c.consumer = startConsumer(t, c.target, "")
	c.link = c.linkTo("target", 0)
	return c
}

// loseConfirmations runs sr until the consumer has finished copies that sr has not heard are stored. The source then has 50.
func (c *consumed) loseConfirmations(settings ...string) *srtest.Process {
	c.t.Helper()
	c.fill(1, 10)
	sr := c.replicate(settings...)
	c.consumer.expect(1, 10)
	c.link.HoldRepliesAt(natstest.Payload(11, 100))
	c.fill(11, 50)
	c.consumer.waitFor(11)
	c.consumer.waitIdle()
	return sr
}

// expectNoRepeat sends ten more, behind any repeat.
func (c *consumed) expectNoRepeat() {
	c.t.Helper()
	c.fill(51, 60)
	c.consumer.expect(1, 60)
}

func TestConsumedCopiesAreNotRepeatedAfterACutLink(t *testing.T) {
	onQueues(t, func(t *testing.T, shape queueShape) {
		c := newConsumed(t, shape)
		c.loseConfirmations()
		c.link.Cut()
		c.expectNoRepeat()
	})
}

func TestConsumedCopiesAreNotRepeatedAfterAKill(t *testing.T) {
	onQueues(t, func(t *testing.T, shape queueShape) {
		c := newConsumed(t, shape)
		c.loseConfirmations().Kill()
		c.replicate()
		c.expectNoRepeat()
	})
}

func TestConsumedCopiesAreNotRepeatedAfterAFrozenLeader(t *testing.T) {
	onQueues(t, func(t *testing.T, shape queueShape) {
		c := newConsumed(t, shape)
		leader := c.loseConfirmations(elected)
		leader.Signal(syscall.SIGSTOP)
		c.replicate(elected)
		c.fill(51, 55)
		c.consumer.waitFor(55)
		c.link.Heal()
		leader.Signal(syscall.SIGCONT)
		c.fill(56, 60)
		c.consumer.expect(1, 60)
	})
}

func TestConsumedCopiesAreNotRepeatedByASecondProcess(t *testing.T) {
	onQueues(t, func(t *testing.T, shape queueShape) {
		c := newConsumed(t, shape)
		c.replicate()
		traffic := startTraffic(t, c.source, 5*time.Millisecond)
		c.consumer.waitFor(20)
		second := c.linkTo("target", 0)
		c.replicate()
		natstest.Eventually(t, natstest.Patience, "the second process", func() bool { return second.Sent() > 0 })
		c.consumer.waitFor(c.consumer.newest() + 400)
		c.consumer.expect(1, traffic.end())
	})
}

func TestConsumedCopiesAreNotRepeatedByTheNextCopy(t *testing.T) {
	t.Parallel()
	c := newConsumed(t, queueShape{jetstream.WorkQueuePolicy, 1})
	c.fill(1, 50)
	c.link.HoldRepliesAt(natstest.Payload(11, 100))
	killed := start(t, byFile(t, "copy", c.config())...)
	c.consumer.waitFor(11)
	c.consumer.waitIdle()
	killed.Kill()

	c.fill(51, 60)
	exits(t, 0, byFile(t, "copy", c.config()))
	c.consumer.expect(1, 60)
}
