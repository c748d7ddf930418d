package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestCreatedTargetHasFastBatchesFromTheStart(t *testing.T) {
	p := ordersPair(t, 1)
	sr := p.replicate()
	p.expect(1, 1)
	if line := sr.Line("allow_batched"); line != "" || !p.target.Info("ORDERS").Config.AllowBatchPublish {
		t.Errorf("the stream was not created with allow_batched: %s", line)
	}
}

func TestMissingTargetIsCreatedFromTheSourceTranslated(t *testing.T) {
	p := newPair(t)
	p.source.Stream(jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"in.>"}, Storage: jetstream.MemoryStorage,
		MaxAge: time.Hour, MaxMsgs: 1000, MaxMsgsPerSubject: 50, MaxMsgSize: 2000, FirstSeq: 700,
		AllowRollup: true, AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Minute, AllowMsgSchedules: true,
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "in.>", Destination: "orders.>"},
		RePublish:        &jetstream.RePublish{Source: ">", Destination: "seen.>"},
		Metadata:         map[string]string{"owner": "billing"},
	})
	p.source.Fill("in.new", 1, 5, 2000)
	p.replicate("target_subject_prefix: east")
	p.target.Expect("ORDERS", "east.orders.new", 1, 5)

	got := p.target.Info("ORDERS").Config
	for what, holds := range map[string]bool{
		"listens on the stored subjects, mapped": slices.Equal(got.Subjects, []string{"east.orders.>"}),
		"keeps the storage":                      got.Storage == jetstream.MemoryStorage,
		"keeps the limits":                       got.MaxAge == time.Hour && got.MaxMsgs == 1000 && got.MaxMsgsPerSubject == 50,
		"keeps rollups and TTLs":                 got.AllowRollup && got.AllowMsgTTL,
		"keeps the user's metadata":              got.Metadata["owner"] == "billing",
		"has room for added headers":             got.MaxMsgSize > 2000,
		"takes fast batches":                     got.AllowBatchPublish,
		"writes nothing of its own":              got.SubjectDeleteMarkerTTL == 0 && !got.AllowMsgSchedules,
		"neither transforms nor republishes":     got.SubjectTransform == nil && got.RePublish == nil,
	} {
		if !holds {
			t.Errorf("want a target that %s, have %+v", what, got)
		}
	}
}

func TestTargetSettingsOverrideTheSources(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	p.fill(1, 5)
	p.replicate("target_replicas: 3", "target_max_age: 1m", "target_max_bytes: 10485760", "target_retention: workqueue")
	p.target.WaitFor("ORDERS", 5)
	got := p.target.Info("ORDERS").Config
	if got.Replicas != 3 || got.MaxAge != time.Minute || got.MaxBytes != 10<<20 || got.Retention != jetstream.WorkQueuePolicy {
		t.Errorf("the target is %+v", got)
	}
}

func TestReplicatedSourceIsCopiedToALoneServer(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Cluster(t, 3), natstest.Server(t))
	cfg := orders()
	cfg.Replicas, cfg.Placement = 3, &jetstream.Placement{Cluster: "site"}
	p.source.Stream(cfg)
	p.fill(1, 100)
	p.replicate()
	p.expect(1, 100)
}

func TestSealedSourceIsCopied(t *testing.T) {
	p := ordersPair(t, 10)
	cfg := orders()
	cfg.Sealed = true
	_, err := p.source.JS.UpdateStream(t.Context(), cfg)
	natstest.Must(t, err)
	p.replicate()
	p.expect(1, 10)
}

func TestQueueIsNotTurnedIntoAnUnboundedStream(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions()[1:] {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			p.replicate()
			p.waitStarted()
			got := p.target.Info("ORDERS").Config
			if got.Retention == jetstream.LimitsPolicy && got.MaxAge == 0 && got.MaxBytes <= 0 && got.MaxMsgs <= 0 {
				t.Errorf("the target keeps everything for ever: %+v", got)
			}
			p.fill(1, 10)
			p.target.WaitFor("ORDERS", 10)
		})
	}
}

func TestNoTargetCreateNeitherCreatesNorAlters(t *testing.T) {
	p := ordersPair(t, 50)
	sr := p.replicate("no_target_create: true")
	sr.WaitOutput(alarm)
	cfg := orders()
	cfg.Description = "creating this fails if the name is taken"
	p.target.Stream(cfg)
	p.expect(1, 50)
	if p.target.Info("ORDERS").Config.AllowBatchPublish {
		t.Error("allow_batched was turned on")
	}
	if remedies := strings.Count(sr.Output(), "--allow-fast"); remedies != 1 {
		t.Errorf("the remedy for slow copying was logged %d times, want once", remedies)
	}
}

func TestRecreatedTargetIsRefilledFromTheFirstStart(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"deleted while idle", "made anew while idle", "made anew while stopped"} {
		t.Run(how, func(t *testing.T) {
			p := ordersPair(t, 10)
			sr := p.replicate("start_at_end: true")
			p.waitStarted()
			p.fill(11, 30)
			p.expect(11, 30)

			if how == "made anew while stopped" {
				sr.Stop()
			}
			p.target.DeleteStream("ORDERS")
			if how != "deleted while idle" {
				// sr may be quicker, which does as well.
				_, _ = p.target.JS.CreateStream(t.Context(), orders())
			}
			if !sr.Running() {
				p.replicate("start_at_end: true")
			}
			p.expect(11, 30)
			p.fill(31, 31)
			p.expect(11, 31)
		})
	}
}

func TestResumesBehindOthersOnAReplicatedInterestTarget(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	cfg := ordersWith(jetstream.InterestPolicy)
	cfg.Replicas = 3
	_, err := p.target.Stream(batched(cfg)).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "holder"})
	natstest.Must(t, err)
	p.fill(1, 50)
	sr := p.replicate()
	p.target.WaitFor("ORDERS", 50)
	sr.Kill()

	p.target.Fill("orders.theirs", 1, 100, 20)
	p.fill(51, 51)
	p.replicate()
	natstest.Eventually(t, natstest.Patience, "the next copy", func() bool { return p.target.Newest("ORDERS", "orders.new") == 51 })
	if count := p.target.Count("ORDERS"); count != 151 {
		t.Errorf("the target holds %d messages, want 151", count)
	}
}

func TestPurgedTargetStaysPurged(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, placement string) {
		p := ordersPair(t, 10)
		sr := p.replicate(placement)
		p.expect(1, 10)
		p.fill(11, 20)
		p.expect(1, 20)
		sr.Stop()
		natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
		p.fill(21, 30)
		p.replicate(placement)
		p.expect(21, 30)

		natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
		p.fill(31, 40)
		p.expect(31, 40)
	})
}

func TestPurgedTargetOfAnEphemeralFlowIsRefilled(t *testing.T) {
	p := ordersPair(t, 20)
	p.replicate("ephemeral: true")
	p.expect(1, 20)
	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
	p.expect(1, 20)
}

func TestRefusedMessageHoldsItsFlowAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit func(*jetstream.StreamConfig)
		cause string
	}{
		"full":      {func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs, cfg.Discard = 136, jetstream.DiscardNew }, "maximum messages"},
		"too large": {func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 1000 }, "size|large|bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 136)
			p.source.Fill("orders.new", 137, 137, 5000)
			p.fill(138, 300)
			p.source.Stream(jetstream.StreamConfig{Name: "OTHER"})
			cfg := orders()
			c.limit(&cfg)
			p.target.Stream(batched(cfg))

			sr := replicate(t, p.config()+srtest.Flow("OTHER", p.sourceURL, p.targetURL))
			sr.WaitOutput(alarm, `[ =]137\b`, c.cause)
			p.source.Fill("OTHER", 1, 10, 50)
			p.target.Expect("OTHER", "", 1, 10)
			p.expect(1, 136)

			p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs, cfg.MaxMsgSize = -1, -1 })
			p.expect(1, 300)
		})
	}
}

func TestMessageThatFitsOnlyWithoutOurHeaders(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ streamLimit, size int }{
		"max_payload":  {-1, 1 << 20},
		"max_msg_size": {4000, 4000},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			cfg := orders()
			cfg.MaxMsgSize = int32(c.streamLimit)
			p.target.Stream(batched(cfg))
			p.source.Fill("orders.new", 1, 1, c.size)
			p.fill(2, 5)
			p.source.Fill("orders.new", 6, 7, c.size)
			sr := p.replicate()
			p.expect(1, 7)

			// The newest copies are bare, and the next start has to know them.
			sr.Kill()
			p.source.Fill("orders.new", 8, 8, c.size-20)
			p.fill(9, 10)
			p.replicate()
			p.expect(1, 10)
		})
	}
}

func TestFlowThatWouldFeedItsOwnSourceIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		otherAddress bool
		settings     []string
	}{
		"same URL":                     {false, nil},
		"another address":              {true, nil},
		"another stream, same subject": {true, []string{"target_stream: COPY", "no_target_create: true"}},
		"mapped into its own subjects": {true, []string{"target_stream: COPY", "target_subject_prefix: orders"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := natstest.Server(t)
			p := pairOf(t, site, site)
			site.Stream(orders())
			p.fill(1, 5)
			if c.otherAddress {
				p.linkTo("target", 0)
			}
			p.replicate(c.settings...).WaitOutput("(?i)own source|itself|loop|feed")
			p.expect(1, 5)
		})
	}
}

func TestCopyToAnotherStreamOfTheSameServer(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	p := pairOf(t, site, site)
	site.Stream(orders())
	p.fill(1, 5)
	p.replicate("target_stream: COPY", "target_subject_prefix: copy")
	site.Expect("COPY", "copy.orders.new", 1, 5)
}

// A work queue keeps no copy to resume from, so a clean stop has to leave the position on the source.
func TestQueueTargetGetsNoRepeatOverCleanStops(t *testing.T) {
	p := ordersPair(t, 0)
	queue := p.target.Stream(batched(ordersWith(jetstream.WorkQueuePolicy)))
	worker, err := queue.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker", AckWait: time.Hour})
	natstest.Must(t, err)
	p.linkTo("target", 20*time.Millisecond)

	var taken []int
	for last := 30; last <= 90; last += 30 {
		p.fill(last-29, last)
		sr := p.replicate()
		for len(taken) < last {
			m, err := worker.Next()
			natstest.Must(t, err)
			natstest.Must(t, m.DoubleAck(t.Context()))
			taken = append(taken, natstest.Number(m.Data()))
		}
		sr.Stop()
	}
	natstest.Must(t, natstest.Audit(taken, 1, 90))
}

func TestTwoStreamsOfOneSiteIntoOneTarget(t *testing.T) {
	p := ordersPair(t, 50)
	p.source.Stream(jetstream.StreamConfig{Name: "RETURNS", Subjects: []string{"returns.>"}})
	p.source.Fill("returns.new", 1, 20, 50)
	config := p.config() + srtest.Flow("RETURNS", p.sourceURL, p.targetURL, "target_stream: ORDERS")
	sr := replicate(t, config)
	p.target.WaitFor("ORDERS", 70)
	sr.Kill()

	p.fill(51, 60)
	p.source.Fill("returns.new", 21, 30, 50)
	replicate(t, config)
	p.target.Expect("ORDERS", "orders.new", 1, 60)
	p.target.Expect("ORDERS", "returns.new", 1, 30)
}
