package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func requireNoAlarm(t *testing.T, sr *srtest.Process) {
	t.Helper()
	if line := sr.Line(alarm); line != "" {
		t.Errorf("logged %s", line)
	}
}

func TestSourceWithRoomForOneConsumer(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxConsumers = 1
	p.source.Stream(cfg)
	p.fill(1, 500)
	sr := p.replicate()
	p.expect(1, 500)
	sr.WaitOutput("max_consumers")
	p.fill(501, 510)
	p.expect(1, 510)
	sr.Stop()

	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
	p.fill(511, 520)
	p.replicate()
	p.expect(511, 520)

	p.target.DeleteStream("ORDERS")
	p.expect(1, 520)
}

func TestDurableOutlivesTheStreamsLimitOnInactivity(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.ConsumerLimits.InactiveThreshold = 2 * time.Second
	p.source.Stream(cfg)
	p.fill(1, 10)
	sr := p.replicate()
	p.expect(1, 10)
	time.Sleep(5 * time.Second) // what is tested is that nothing happens
	p.fill(11, 20)
	p.expect(1, 20)
	requireNoAlarm(t, sr)
}

func TestRecreatedMirrorIsNotCopiedAgainWhileItCatchesUp(t *testing.T) {
	t.Parallel()
	for name, stopped := range map[string]bool{"running": false, "stopped": true} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(jetstream.StreamConfig{Name: "ORIGIN", Subjects: []string{"orders.>"}})
			p.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Mirror: &jetstream.StreamSource{Name: "ORIGIN"}})
			p.fill(1, 20)
			sr := p.replicate()
			p.expect(1, 20)
			if stopped {
				sr.Stop()
			}

			// The new mirror stays empty until its requests are passed on to the origin.
			requests := make(chan *nats.Msg, 64)
			_, err := p.source.Conn.ChanSubscribe("gate.>", requests)
			natstest.Must(t, err)
			p.source.DeleteStream("ORDERS")
			gate := &jetstream.ExternalStream{APIPrefix: "gate"}
			p.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Mirror: &jetstream.StreamSource{Name: "ORIGIN", External: gate}})
			if stopped {
				sr = p.replicate()
			}
			sr.WaitOutput("catch up|recreated")
			repeat(t, 10*time.Millisecond, func() {
				if len(requests) > 0 {
					m := <-requests
					_ = p.source.Conn.PublishRequest("$JS.API"+strings.TrimPrefix(m.Subject, "gate"), m.Reply, m.Data)
				}
			})
			p.fill(21, 30)
			p.expect(1, 30)
		})
	}
}

func TestFilteredMirrorRaisesNoAlarm(t *testing.T) {
	p := newPair(t)
	p.source.Stream(jetstream.StreamConfig{Name: "ORIGIN", Subjects: []string{"orders.>"}})
	p.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Mirror: &jetstream.StreamSource{Name: "ORIGIN", FilterSubject: "orders.new"}})
	sr := p.replicate()
	p.waitStarted()
	p.source.Fill("orders.other", 1, 10, 50)
	p.fill(1, 10)
	p.expect(1, 10)
	sr.Stop()
	requireNoAlarm(t, sr)
}

// Such a stream comes back empty with its creation time, and its consumers at their first start.
func TestUnreplicatedMemorySourceLosesItsServer(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Cluster(t, 3, natstest.Binary(programs.NATSServer(t))), natstest.Server(t))
	cfg := orders()
	cfg.Storage = jetstream.MemoryStorage
	p.source.Stream(cfg)
	var holder *natstest.Node
	leader := p.source.Info("ORDERS").Cluster.Leader
	for _, node := range p.source.Nodes {
		if node.Name == leader {
			holder = node
		} else {
			p.sourceURL = node.URL()
		}
	}
	p.fill(1, 20)
	sr := p.replicate()
	p.expect(1, 20)
	sr.Stop()
	p.replicate()
	natstest.Eventually(t, natstest.Patience, "a reader", func() bool {
		waiting := 0
		for info := range ordersOn(t, p.source).ListConsumers(t.Context()).Info() {
			waiting += info.NumWaiting
		}
		return waiting > 0
	})

	holder.Kill()
	holder.Start()
	p.source.Info("ORDERS")
	p.fill(21, 60)
	p.expect(1, 60)
}

func TestPausedQueueIsNotTakenForAnEmptyOne(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.fill(1, 10)
	port, monitor := srtest.Monitor(t)
	replicate(t, p.config()+monitor)
	p.expect(1, 10)
	lagIs := func(want float64) {
		natstest.Eventually(t, natstest.Patience, "the lag", func() bool { return srtest.Scrape(t, port)["replicator_lag_messages"] == want })
	}
	_, err := p.source.JS.PauseConsumer(t.Context(), "ORDERS", durable, time.Now().Add(time.Hour))
	natstest.Must(t, err)
	p.fill(11, 15)
	lagIs(5)
	natstest.Must(t, ordersOn(t, p.source).Purge(t.Context()))
	lagIs(0)
}

func TestRecreatedTargetIsRefilledFromWhatAnInterestStreamHoldsForOthers(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersWith(jetstream.InterestPolicy))
	_, err := p.source.JS.CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "other"})
	natstest.Must(t, err)
	p.fill(1, 20)
	sr := p.replicate()
	p.expect(1, 20)
	sr.Stop()
	p.target.DeleteStream("ORDERS")
	p.fill(21, 30)
	p.replicate()
	p.expect(1, 30)
}

// A stream and its consumer are written to disk apart, so a power cut may leave the durable ahead.
func TestSourceLosesMessagesThatItsDurableHasPassed(t *testing.T) {
	p := ordersPair(t, 10)
	sr := p.replicate()
	p.expect(1, 10)
	sr.Stop()
	restore := backUpDisk(t, p.source)
	p.fill(11, 20)
	sr = p.replicate()
	p.expect(1, 20)
	sr.Stop()

	restore()
	p.fill(21, 60)
	_, err := p.source.JS.ResetConsumerToSequence(t.Context(), "ORDERS", durable, 21)
	natstest.Must(t, err)
	p.replicate()
	p.expect(1, 60)
}

func TestExpiryIsReportedOnAStreamThatAllowsRollups(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	p.target.Stream(cfg)
	cfg.AllowRollup, cfg.MaxAge = true, time.Hour
	p.source.Stream(cfg)
	p.fill(1, 5)
	sr := p.replicate()
	p.expect(1, 5)
	sr.Stop()

	p.fill(6, 10)
	cfg.MaxAge, cfg.Duplicates = 4*time.Second, time.Second
	_, err := p.source.JS.UpdateStream(t.Context(), cfg)
	natstest.Must(t, err)
	natstest.Eventually(t, natstest.Patience, "expiry", func() bool { return p.source.Count("ORDERS") == 0 })
	p.fill(11, 11)
	p.replicate().WaitOutput("level=WARN", "first=6 last=10")
}
