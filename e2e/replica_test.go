package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const asReplica = "replica: true"

// expectSame waits until the target's ORDERS is the source's.
func (p *pair) expectSame() {
	p.t.Helper()
	p.target.ExpectSame(p.source, "ORDERS")
}

// follow starts a replica's flow, and waits until it is level.
func (p *pair) follow(settings ...string) *srtest.Process {
	p.t.Helper()
	sr := p.replicate(append(settings, asReplica)...)
	p.expectSame()
	return sr
}

// copyReplica runs sr copy on a replica's flow.
func (p *pair) copyReplica(status int, patterns ...string) {
	p.t.Helper()
	exits(p.t, status, byFile(p.t, "copy", p.config(asReplica)), patterns...)
}

func (p *pair) purgeSource(options ...jetstream.StreamPurgeOpt) {
	p.t.Helper()
	natstest.Must(p.t, ordersOn(p.t, p.source).Purge(p.t.Context(), options...))
}

func (p *pair) deleteAtSource(seqs ...uint64) {
	p.t.Helper()
	stream := ordersOn(p.t, p.source)
	for _, seq := range seqs {
		natstest.Must(p.t, stream.DeleteMsg(p.t.Context(), seq))
	}
}

func (p *pair) editSource(change func(*jetstream.StreamConfig)) {
	p.t.Helper()
	cfg := p.source.Info("ORDERS").Config
	change(&cfg)
	_, err := p.source.JS.UpdateStream(p.t.Context(), cfg)
	natstest.Must(p.t, err)
}

func expectNoFault(t *testing.T, sr *srtest.Process) {
	t.Helper()
	if output := sr.Output(); strings.Contains(output, "held up") || strings.Contains(output, "is not as its source is") {
		t.Errorf("the flow met a fault:\n%s", output)
	}
}

func TestAReplicaHasTheSourcesSequencesGapsAndHeaders(t *testing.T) {
	p := ordersPair(t, 50)
	p.deleteAtSource(1, 20, 50)
	testReplicaFollowsMessages(p)
}

func testReplicaFollowsMessages(p *pair) {
	t := p.t
	sr := p.follow()
	if _, err := p.target.JS.Publish(t.Context(), "orders.stray", nil); err == nil {
		t.Error("the replica took an application's message")
	}

	sr.Stop()
	p.fill(51, 300)
	p.source.Publish("orders.marked", nats.Header{"Nats-Expected-Last-Sequence": {"300"}, "Kept": {"a", "b"}}, nil)
	p.source.PublishRaw("orders.odd", "NATS/1.0\r\nno colon\r\nB:1\r\nA:  2 \r\n\r\n", nil)
	p.source.Publish("orders.large", nil, make([]byte, p.source.Conn.MaxPayload()))
	p.source.Publish("orders.level", nats.Header{"Nats-Required-Api-Level": {"1"}}, nil)
	p.source.Publish("orders.large", nil, make([]byte, p.source.Conn.MaxPayload()))
	p.source.Fill("orders.gone", 1, 2000, 10)
	p.fill(3001, 3010)
	p.source.Fill("orders.gone", 1, 5, 10)
	p.purgeSource(jetstream.WithPurgeSubject("orders.gone"))
	sr = p.follow()

	p.fill(3011, 3020)
	p.expectSame()
	if count := p.source.Info("ORDERS").State.Consumers; count > 1 {
		t.Errorf("the source has %d consumers", count)
	}
	expectNoFault(t, sr)
}

func TestAReplicaFollowsEachKindOfRemoval(t *testing.T) {
	p := ordersPair(t, 100)
	p.source.Fill("orders.bulk", 1, 6000, 10)
	p.fill(101, 200)
	sr := p.replicate(asReplica)
	p.target.WaitFor("ORDERS", 6200)

	p.deleteAtSource(7, 6200)
	p.purgeSource(jetstream.WithPurgeSequence(5))
	p.purgeSource(jetstream.WithPurgeSubject("orders.bulk"), jetstream.WithPurgeKeep(3))
	p.expectSame()
	p.deleteAtSource(50) // among so many gaps that they are not listed
	p.expectSame()
	expectNoFault(t, sr)

	sr.Kill()
	p.deleteAtSource(60)
	p.copyReplica(0)
	natstest.Must(t, p.target.Differs(p.source, "ORDERS"))

	p.purgeSource(jetstream.WithPurgeSequence(50_000_000))
	p.fill(1, 3)
	p.follow()
	p.editSource(func(cfg *jetstream.StreamConfig) { cfg.MaxAge, cfg.Duplicates = time.Second, 0 })
	natstest.Eventually(t, natstest.Patience, "the source to expire", func() bool { return p.source.Count("ORDERS") == 0 })
	p.expectSame()
}

func TestAReplicaMayKeepWhatItsSourceRemoves(t *testing.T) {
	p := ordersPair(t, 20)
	const keeps = "follow_deletes: false"
	p.follow(keeps).Stop()
	p.purgeSource(jetstream.WithPurgeSequence(5000))
	p.fill(21, 30)
	exits(t, 0, byFile(t, "copy", p.config(asReplica, keeps)))
	p.expect(1, 30)
	if last := p.target.Info("ORDERS").State.LastSeq; last != 5009 {
		t.Errorf("the replica ends at %d, want 5009", last)
	}
}

func TestAReplicaOfABusyBucketLosesAPurgedKey(t *testing.T) {
	p := newPair(t)
	bucket, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "B"})
	natstest.Must(t, err)
	_, err = bucket.PutString(t.Context(), "first", "x")
	natstest.Must(t, err)
	_, err = bucket.PutString(t.Context(), "secret", "x")
	natstest.Must(t, err)
	p.source.Fill("$KV.B.hot", 1, 6000, 10)
	sr := replicate(t, srtest.Config("EAST", srtest.Flow("KV_B", p.sourceURL, p.target.Link(20*time.Millisecond).URL(), asReplica)))
	p.target.ExpectSame(p.source, "KV_B")

	copied, err := p.target.JS.KeyValue(t.Context(), "B")
	natstest.Must(t, err)
	stream, err := p.source.JS.Stream(t.Context(), "KV_B")
	natstest.Must(t, err)
	natstest.Must(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject("$KV.B.secret")))
	n := 0
	natstest.Eventually(t, natstest.Patience, "the purged key to go", func() bool {
		n++
		p.source.Fill(fmt.Sprint("$KV.B.key", n), 1, 200, 10)
		_, err := copied.Get(t.Context(), "secret")
		return err != nil
	})
	p.target.ExpectSame(p.source, "KV_B")
	expectNoFault(t, sr)
}

// The replica hears of a delete only after it has the next message, so a limit of its own would drop the oldest.
func TestAReplicaKeepsWhatADeleteMadeRoomFor(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxMsgsPerSubject = 2
	p.source.Stream(cfg)
	p.fill(1, 2)
	p.follow()
	p.deleteAtSource(2)
	p.fill(3, 3)
	p.expectSame()
}

func TestAReplicaTakesAnIDThatItsSourceTookTwice(t *testing.T) {
	testReplicaTakesAnIDTwice(newPair(t))
}

func testReplicaTakesAnIDTwice(p *pair) {
	cfg := orders()
	cfg.Duplicates = 100 * time.Millisecond
	p.source.Stream(cfg)
	p.fill(1, 5)
	p.follow().Stop()

	for stored := 0; stored < 3; {
		ack, err := p.source.JS.Publish(p.t.Context(), "orders.again", nil, jetstream.WithMsgID("again"))
		natstest.Must(p.t, err)
		if !ack.Duplicate {
			stored++
			p.fill(1, 5)
		}
	}
	p.editSource(func(cfg *jetstream.StreamConfig) { cfg.Duplicates = time.Hour })
	p.follow()
	natstest.Eventually(p.t, natstest.Patience, "the source's window", func() bool { return p.target.Info("ORDERS").Config.Duplicates == time.Hour })
}

func TestAReplicaLeavesAQueueToItsWorkers(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			cfg := orders()
			cfg.Retention = retention
			workers, err := p.source.Stream(cfg).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "workers"})
			natstest.Must(t, err)
			p.fill(1, 20)
			sr := replicate(t, srtest.Config("EAST", srtest.Flow("*", p.sourceURL, p.targetURL, asReplica)))
			p.expectSame()
			p.fill(21, 40)
			p.expectSame()

			for n := 1; n <= 30; n++ {
				job, err := workers.Next()
				natstest.Must(t, err)
				if got := natstest.Number(job.Data()); got != n {
					t.Fatalf("the worker got job %d, want %d", got, n)
				}
				if n%7 != 0 {
					natstest.Must(t, job.DoubleAck(t.Context()))
				}
			}
			natstest.Eventually(t, natstest.Patience, "the finished jobs to go", func() bool { return p.source.Count("ORDERS") == 14 })
			p.expectSame()
			expectNoFault(t, sr)
		})
	}
}

func TestAReplicaFollowsItsSourcesSettings(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxMsgsPerSubject, cfg.MaxMsgs = 1, 30
	p.source.Stream(cfg)
	p.fill(1, 10)
	sr := p.follow()

	p.editSource(func(cfg *jetstream.StreamConfig) {
		cfg.MaxMsgsPerSubject, cfg.MaxMsgs, cfg.AllowMsgTTL, cfg.Description = 100, 1000, true, "edited"
		cfg.Subjects = append(cfg.Subjects, "more.>")
	})
	p.fill(11, 60)
	p.source.Publish("more.x", nats.Header{"Nats-TTL": {"1h"}}, nil)
	p.expectSame()
	if got := p.target.Info("ORDERS").Config.Description; got != "edited" {
		t.Errorf("the description is %q", got)
	}
	expectNoFault(t, sr)
}

func TestAReplicaOfAReplicaIsTheSameStreamToo(t *testing.T) {
	p := ordersPair(t, 10)
	third := pairOf(t, p.target, natstest.Server(t))
	p.follow().Stop()
	onward := third.follow()
	p.fill(11, 20)
	p.deleteAtSource(3, 15, 20)
	p.follow()
	third.expectSame()
	expectNoFault(t, onward)
}
