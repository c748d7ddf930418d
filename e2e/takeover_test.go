package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// oldDurable makes the consumer that Choria Stream Replicator keeps on the source.
func (p *pair) oldDurable() jetstream.Consumer {
	consumer, err := p.source.JS.CreateConsumer(p.t.Context(), "ORDERS", jetstream.ConsumerConfig{
		Durable: durable, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 1, AckWait: 30 * time.Second,
	})
	natstest.Must(p.t, err)
	return consumer
}

// oldCopy stores a copy as Choria Stream Replicator does.
func (p *pair) oldCopy(seq uint64) {
	m, err := ordersOn(p.t, p.source).GetMsg(p.t.Context(), seq)
	natstest.Must(p.t, err)
	p.target.Publish(m.Subject, nats.Header{sourceHeader: {fmt.Sprintf("ORDERS %d EAST EAST %d", seq, m.Time.UnixMilli())}}, m.Data)
}

// oldRun copies and acknowledges the next count messages, and stops after copying one more.
func (p *pair) oldRun(consumer jetstream.Consumer, count int) {
	for n := 1; n <= count+1; n++ {
		m, err := consumer.Next()
		natstest.Must(p.t, err)
		meta, err := m.Metadata()
		natstest.Must(p.t, err)
		p.oldCopy(meta.Sequence.Stream)
		if n <= count {
			natstest.Must(p.t, m.DoubleAck(p.t.Context()))
		}
	}
}

func TestTakesOverTheOldToolsDurableWithItsBacklog(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions() {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			p.target.Stream(orders())
			consumer := p.oldDurable()
			p.fill(1, 500)
			p.oldRun(consumer, 10)

			// It has started before, so this must not skip the backlog.
			p.replicate("start_at_end: true")
			p.expect(1, 500)
		})
	}
}

func TestTakesOverTheOldToolsDurableWhenTheTargetIsEmpty(t *testing.T) {
	p := ordersPair(t, 50)
	p.target.Stream(orders())
	p.oldRun(p.oldDurable(), 10)
	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
	p.replicate()
	p.expect(11, 50)
}

func TestTakesOverTheOldToolBesideTheTarget(t *testing.T) {
	p := ordersPair(t, 50)
	p.target.Stream(orders())
	for seq := range uint64(20) {
		p.oldCopy(seq + 1)
	}
	p.target.Publish("orders.other", nats.Header{sourceHeader: {"ORDERS 45 WEST WEST 1700000000000"}}, nil)
	p.replicate("target_initiated: true")
	p.target.Expect("ORDERS", "orders.new", 1, 50)
}

func TestOldToolsCopiesOfAnEarlierSourceSkipNothing(t *testing.T) {
	p := ordersPair(t, 10)
	p.target.Stream(orders())
	for seq := range uint64(10) {
		p.oldCopy(seq + 1)
	}
	p.source.DeleteStream("ORDERS")
	p.source.Stream(orders())
	p.fill(11, 50)
	p.replicate("target_initiated: true")
	p.expect(1, 50)
}
