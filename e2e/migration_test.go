package e2e

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func (p *pair) migration(more ...string) []string {
	return append([]string{"migrate", "--from", p.sourceURL, "--to", p.targetURL, brief}, more...)
}

// migrateAndAsk runs a migration up to its question.
func (p *pair) migrateAndAsk() (sr *srtest.Process, keyboard io.WriteCloser) {
	p.t.Helper()
	input, keyboard, err := os.Pipe()
	natstest.Must(p.t, err)
	defer input.Close()
	p.t.Cleanup(func() { keyboard.Close() })
	sr = srtest.StartWithInput(p.t, input, nil, programs.SR(p.t), p.migration()...)
	sr.WaitOutput("Stop the applications")
	return sr, keyboard
}

func TestMigrateMovesEveryKindOfStream(t *testing.T) {
	p := newPair(t)
	on := func(subject string) []string { return []string{subject + ".>"} }
	streams := []jetstream.StreamConfig{
		{Name: "ORDERS", Subjects: on("orders"), DenyPurge: true},
		{Name: "JOBS", Subjects: on("jobs"), Retention: jetstream.WorkQueuePolicy},
		{Name: "NEWS", Subjects: on("news"), Retention: jetstream.InterestPolicy},
		{Name: "CACHE", Subjects: on("cache"), Storage: jetstream.MemoryStorage, MaxMsgsPerSubject: 5},
		{Name: "TIMERS", Subjects: on("timers"), AllowMsgSchedules: true},
		{Name: "EMPTY", Subjects: on("empty")},
		{Name: "COPY", Mirror: &jetstream.StreamSource{Name: "ORDERS"}},
		{Name: "ALL", Sources: []*jetstream.StreamSource{{Name: "ORDERS"}, {Name: "CACHE"}}},
		{Name: "ALL_AGAIN", Sources: []*jetstream.StreamSource{{Name: "ALL"}}},
		{Name: "HITS", Subjects: on("hits"), AllowMsgCounter: true},
	}
	reader := jetstream.ConsumerConfig{Durable: "reader"}
	for _, cfg := range streams {
		declareAt(t, p.source, cfg, reader)
	}
	for _, subject := range []string{"orders.new", "jobs.new", "news.new", "cache.new", "timers.new"} {
		p.source.Fill(subject, 1, 5, 10)
	}
	p.source.Publish("hits.home", nats.Header{"Nats-Incr": {"+5"}}, nil)
	p.source.WaitFor("ALL_AGAIN", 10)
	objects, err := p.source.JS.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "FILES"})
	natstest.Must(t, err)
	_, err = objects.PutBytes(t.Context(), "large", natstest.Payload(1, 500_000))
	natstest.Must(t, err)
	sealed := p.source.Info("OBJ_FILES").Config
	sealed.Sealed = true
	_, err = p.source.JS.UpdateStream(t.Context(), sealed)
	natstest.Must(t, err)
	takeOne := func(site *natstest.Site, stream string) uint64 {
		consumer, err := site.JS.Consumer(t.Context(), stream, "reader")
		natstest.Must(t, err)
		m, err := consumer.Next()
		natstest.Must(t, err)
		natstest.Must(t, m.DoubleAck(t.Context()))
		meta, err := m.Metadata()
		natstest.Must(t, err)
		return meta.Sequence.Stream
	}
	read := []string{"ORDERS", "JOBS", "NEWS", "CACHE", "COPY", "ALL"}
	for _, stream := range read {
		takeOne(p.source, stream)
	}

	exits(t, 0, p.migration("--yes"), "All is verified and promoted")
	exits(t, 0, p.migration("--yes"), "nothing to do", `a pause of \d`)
	if source, target := everything(t, p.source), everything(t, p.target); source != target {
		t.Errorf("the source has\n%s\nand the target\n%s", source, target)
	}
	for _, cfg := range streams {
		natstest.Must(t, p.target.Differs(p.source, cfg.Name))
		declareAt(t, p.target, cfg, reader)
	}
	for _, stream := range read {
		if seq := takeOne(p.target, stream); seq != 2 {
			t.Errorf("the consumer of %s goes on at %d, want 2", stream, seq)
		}
	}

	p.target.Fill("orders.new", 6, 6, 10)
	p.target.Expect("COPY", "", 1, 6)
	p.target.Expect("ALL_AGAIN", "orders.new", 1, 6)
	ack, err := p.target.JS.PublishMsg(t.Context(), &nats.Msg{Subject: "hits.home", Header: nats.Header{"Nats-Incr": {"+5"}}})
	if err != nil || ack.Value != "10" {
		t.Errorf("the counter gave %+v, %v", ack, err)
	}
}

func TestMigrateFollowsUntilTheApplicationsStop(t *testing.T) {
	p := ordersPair(t, 0)
	expiring := jetstream.StreamConfig{Name: "EXPIRING", MaxAge: 3 * time.Second}
	p.source.Stream(expiring)
	tr := startTraffic(t, p.source, 5*time.Millisecond)
	stopExpiring := startForeignWriter(t, p.source, "EXPIRING", 5*time.Millisecond)
	sr, keyboard := p.migrateAndAsk()

	// The answer comes too early.
	_, err := io.WriteString(keyboard, "\n")
	natstest.Must(t, err)
	sr.WaitOutput("Waiting: the source is still in use")
	p.source.Stream(jetstream.StreamConfig{Name: "LATE"})
	p.source.Fill("LATE", 1, 5, 10)
	waitForCopyAfter(t, p.target, 400)
	stopExpiring()
	last := tr.end()
	if status := sr.Wait(); status != 0 {
		t.Fatalf("exit status %d", status)
	}
	p.expect(1, last)
	p.target.Expect("LATE", "", 1, 5)
	declareAt(t, p.target, expiring)
}

func TestMigratePromotesNothingUnasked(t *testing.T) {
	p := ordersPair(t, 10)
	exits(t, 1, p.migration(), "^promote stream ORDERS", "nobody to ask")
	if held := everything(t, p.target); held != "" {
		t.Fatalf("the target has %s", held)
	}

	sr, keyboard := p.migrateAndAsk()
	natstest.Must(t, keyboard.Close())
	if status := sr.Wait(); status != 1 || !isStandby(p.target, "ORDERS") {
		t.Fatalf("with no answer, the exit status is %d", status)
	}
	sr, _ = p.migrateAndAsk()
	sr.Kill()
	p.fill(11, 20)
	exits(t, 0, p.migration("--yes", "--json"), `"ok": true`)
	p.expect(1, 20)
}

func TestMigrateChangesNothingIfAStreamCannotMove(t *testing.T) {
	p := ordersPair(t, 10)
	p.source.Stream(jetstream.StreamConfig{Name: "TAKEN"})
	p.source.Fill("TAKEN", 1, 1, 10)
	p.target.Stream(jetstream.StreamConfig{Name: "TAKEN"})
	before := everything(t, p.source, p.target)
	exits(t, 1, p.migration("--yes"), "TAKEN: it is not a replica")
	if everything(t, p.source, p.target) != before {
		t.Error("something has changed")
	}
	exits(t, 0, p.migration("--yes", "--exclude", "TAKEN"))
	p.expect(1, 10)
}

func TestMigrateDoesNotPromoteADamagedReplica(t *testing.T) {
	p := ordersPair(t, 10)
	sr, keyboard := p.migrateAndAsk()
	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 5))
	_, err := io.WriteString(keyboard, "yes\n")
	natstest.Must(t, err)
	if status := sr.Wait(); status != 1 || !isStandby(p.target, "ORDERS") {
		t.Errorf("the exit status is %d", status)
	}
	sr.WaitOutput("lacks 1 message")
}

func TestMigrateThatIsKilledInItsPromotionCanBeRunAgain(t *testing.T) {
	for _, phase := range []string{"promoting", "filling"} {
		t.Run(phase, func(t *testing.T) {
			p := ordersPair(t, 10)
			all := jetstream.StreamConfig{Name: "ALL", Subjects: []string{"all"}, Sources: []*jetstream.StreamSource{{Name: "ORDERS"}}}
			p.source.Stream(all)
			p.source.WaitFor("ALL", 10)
			p.linkTo("target", 30*time.Millisecond)
			sr, keyboard := p.migrateAndAsk()
			_, err := io.WriteString(keyboard, "\n")
			natstest.Must(t, err)
			natstest.Eventually(t, natstest.Patience, "that phase", func() bool {
				stream, err := p.target.JS.Stream(t.Context(), "ALL")
				return !sr.Running() || err == nil && strings.Contains(stream.CachedInfo().Config.Metadata["sr.replica"], phase)
			})
			sr.Kill()

			exits(t, 0, p.migration("--yes"), "All is verified and promoted")
			declareAt(t, p.target, all)
			p.target.Fill("orders.new", 11, 11, 10)
			p.target.Expect("ALL", "", 1, 11)
		})
	}
}

func TestMigrateSaysWhatItCannotTakeAlong(t *testing.T) {
	p := ordersPair(t, 10)
	p.source.Stream(jetstream.StreamConfig{Name: "COPY", Mirror: &jetstream.StreamSource{Name: "ORDERS"}})
	p.source.WaitFor("COPY", 10)
	exits(t, 0, p.migration("--yes", "COPY"), "from stream ORDERS, which the target lacks")

	p.copyReplica(0)
	p.source.DeleteStream("ORDERS")
	exits(t, 1, p.migration("--yes"), "no such stream.*delete it from the target")
}

func TestMigrateMovesACounterToACluster(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Cluster(t, 3), natstest.Cluster(t, 3))
	hits := jetstream.StreamConfig{Name: "HITS", AllowMsgCounter: true, Replicas: 3}
	p.source.Stream(hits)
	p.source.Publish("HITS", nats.Header{"Nats-Incr": {"+5"}}, nil)
	exits(t, 0, p.migration("--yes"))
	declareAt(t, p.target, hits)
	p.target.ExpectSame(p.source, "HITS")
}
