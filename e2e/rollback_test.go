package e2e

import (
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The target loses copies 11 to 20, and a competing writer takes those sequences.
func TestLostCopiesComeAgainWhateverTookTheirSequences(t *testing.T) {
	t.Parallel()
	const limits, queue = jetstream.LimitsPolicy, jetstream.WorkQueuePolicy
	for name, c := range map[string]struct {
		retention jetstream.RetentionPolicy
		keepMsgID bool
		// deleted is a sequence of the competing writer's, or 0.
		deleted uint64
	}{
		"one is deleted":                    {limits, false, 15},
		"the one at the last copy's place":  {limits, false, 20},
		"one after them is deleted":         {limits, false, 30},
		"the publisher's ids":               {limits, true, 0},
		"the publisher's ids, with deleted": {limits, true, 15},
		"a work queue":                      {queue, false, 0},
		"a work queue, with one deleted":    {queue, false, 15},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			p.target.Stream(batched(ordersWith(c.retention)))
			config := p.config("keep_msg_id: " + strconv.FormatBool(c.keepMsgID))
			p.fillWithIDs(1, 10)
			exits(t, 0, byFile(t, "copy", config))
			restore := backUpDisk(t, p.target)
			p.fillWithIDs(11, 20)
			sr := replicate(t, config)
			p.target.WaitFor("ORDERS", 20)
			sr.Stop()

			restore()
			p.target.Fill("orders.theirs", 101, 130, 10)
			if c.deleted > 0 {
				natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), c.deleted))
			}
			p.fillWithIDs(21, 21)
			replicate(t, config)
			natstest.Eventually(t, natstest.Patience, "payload 21", func() bool { return p.target.Newest("ORDERS", "orders.new") == 21 })
			startConsumer(t, p.target, "orders.new").expect(1, 21)
		})
	}
}

func (p *pair) fillWithIDs(first, last int) {
	p.t.Helper()
	for n := first; n <= last; n++ {
		p.source.Publish("orders.new", nats.Header{nats.MsgIdHdr: {strconv.Itoa(n)}}, natstest.Payload(n, 100))
	}
}
