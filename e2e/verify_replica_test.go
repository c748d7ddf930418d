package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestVerifyOfAReplica(t *testing.T) {
	p := ordersPair(t, 5000)
	p.source.Publish("orders.new", nats.Header{"Color": {"blue"}, nats.MsgIdHdr: {"1"}, nats.ExpectedStreamHdr: {"ORDERS"}}, nil)
	p.fill(5002, 5002)
	p.deleteAtSource(1, 20, 5002)
	p.copyReplica(0)
	const matches = "matches: 4999 messages, up to source sequence 5002, each under the source's sequence$"
	strict, keeping := []string{asReplica}, []string{asReplica, "follow_deletes: false"}
	p.verifies(0, strict, matches)
	exits(t, 0, p.byFlags("verify"), matches)

	p.deleteAtSource(30)
	p.verifies(1, strict, "0 missing, 1 extra", "extra: source sequence 30, .* on orders.new")
	exits(t, 1, p.byFlags("verify", "--wait", "0s"), "1 extra")
	p.verifies(0, keeping, "matches: 4998 messages.*; 1 kept whose originals were deleted$")

	p.fill(5003, 5003)
	p.verifies(1, keeping, "1 missing", "unfit: it ends at sequence 5002, and the source at 5003")
}

func TestVerifyOfAPromotedReplica(t *testing.T) {
	p := ordersPair(t, 20)
	p.copyReplica(0)
	p.fill(21, 30)
	p.deleteAtSource(25)
	p.copyReplica(0)
	_, err := p.target.JS.UpdateStream(t.Context(), orders())
	natstest.Must(t, err)
	exits(t, 0, p.byFlags("verify"), "matches: 29 messages, .* the source's sequence$")
	p.target.Fill("orders.new", 31, 33, 100)
	exits(t, 0, p.byFlags("verify"), "matches: 29 messages, .*; 3 not judged$")
	p.verifies(0, []string{asReplica}, "matches: 29 messages")
	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 22))
	exits(t, 1, p.byFlags("verify"), "missing: source sequence 22,")
}

func TestVerifyOfAReplicaThatIsNotWhole(t *testing.T) {
	p := ordersPair(t, 5)
	p.copyReplica(0)
	settings := []string{asReplica, "follow_deletes: false"}
	cfg := p.target.Info("ORDERS").Config
	p.target.Publish(cfg.Subjects[0][:len(cfg.Subjects[0])-1]+replica.GapSubject, nil, nil)
	p.verifies(1, settings, "unfit: it ends at sequence 6, beyond the source's 5")
	p.fill(6, 6)
	p.deleteAtSource(6)
	p.verifies(1, settings, "extra: source sequence 6, .* on _SR.gap")

	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 6))
	state, err := replica.StateOf(&cfg)
	natstest.Must(t, err)
	state.Phase = replica.Filling
	p.updateTarget(func(c *jetstream.StreamConfig) { c.Metadata["sr.replica"] = state.String() })
	p.verifies(1, settings, "unfit: its first fill has not ended")
}

func TestVerifyOfALiveReplica(t *testing.T) {
	t.Parallel()
	testVerifyOfALiveReplica(t)
}

// testVerifyOfALiveReplica verifies while messages come and go, between two servers with these options.
func testVerifyOfALiveReplica(t *testing.T, options ...natstest.Option) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t, options...), natstest.Server(t, options...))
			cfg := ordersWith(retention)
			if retention == jetstream.LimitsPolicy {
				cfg.MaxMsgs = 5000
			}
			p.source.Stream(cfg)
			addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
			p.fill(1, 5000)
			p.replicate(asReplica)
			p.target.WaitFor("ORDERS", 5000)
			exits(t, 0, p.byFlags("verify"), "matches: 5000 messages")
			if held := p.source.Count("ORDERS"); held != 5000 {
				t.Fatalf("verifying has left %d messages at the source", held)
			}

			worker, err := p.source.JS.Consumer(t.Context(), "ORDERS", "app")
			natstest.Must(t, err)
			defer repeat(t, time.Millisecond, func() {
				_, _ = p.source.JS.Publish(t.Context(), "orders.new", []byte("live"))
				if job, err := worker.Next(); err == nil {
					_ = job.Ack()
				}
			})()
			for range 2 {
				exits(t, 0, byFile(t, "verify", p.config(asReplica), "--wait", "1m"), `matches: \d{4} messages`)
			}
		})
	}
}
