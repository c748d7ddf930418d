package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func addConsumer(t *testing.T, site *natstest.Site, cfg jetstream.ConsumerConfig) {
	t.Helper()
	_, err := site.JS.CreateConsumer(t.Context(), "ORDERS", cfg)
	natstest.Must(t, err)
}

// consume takes count messages, acknowledges all but the payloads in spare, and gives their numbers.
func consume(t *testing.T, site *natstest.Site, name string, count int, spare ...int) (numbers []int) {
	t.Helper()
	consumer, err := site.JS.Consumer(t.Context(), "ORDERS", name)
	natstest.Must(t, err)
	batch, err := consumer.Fetch(count, jetstream.FetchMaxWait(natstest.Patience))
	natstest.Must(t, err)
	for m := range batch.Messages() {
		if numbers = append(numbers, natstest.Number(m.Data())); !slices.Contains(spare, natstest.Number(m.Data())) {
			natstest.Must(t, m.DoubleAck(t.Context()))
		}
	}
	return numbers
}

func goesOnWith(t *testing.T, site *natstest.Site, name string, want ...int) {
	t.Helper()
	if got := consume(t, site, name, len(want)); !slices.Equal(got, want) {
		t.Errorf("consumer %s got %v, want %v", name, got, want)
	}
}

func TestCutoverTranslatesPositionsAndFilters(t *testing.T) {
	p := newPair(t)
	p.source.Stream(orders())
	p.target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"east.>"}})
	p.target.Fill("east.orders.new", 101, 150, 10)
	p.fill(1, 5)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "late", DeliverPolicy: jetstream.DeliverNewPolicy})
	p.source.Fill("orders.paid", 6, 8, 10)
	p.fill(9, 10)
	for _, cfg := range []jetstream.ConsumerConfig{
		{Durable: "fresh"}, {Durable: "done"}, {Durable: "holes", AckWait: time.Hour, MaxDeliver: 7, Metadata: map[string]string{"team": "a"}},
		{Durable: "paid", FilterSubject: "orders.paid"}, {Durable: "both", FilterSubjects: []string{"orders.new", "orders.old"}},
		{Name: "passing", InactiveThreshold: time.Hour},
	} {
		addConsumer(t, p.source, cfg)
	}
	consume(t, p.source, "done", 10)
	consume(t, p.source, "holes", 9, 8)
	consume(t, p.source, "late", 2, 6, 7)
	consume(t, p.source, "paid", 1)
	consume(t, p.source, "both", 4)
	config := p.config("target_subject_prefix: east")
	exits(t, 0, byFile(t, "copy", config))

	before := everything(t, p.source, p.target)
	exits(t, 0, byFile(t, "cutover", config), `create +paid of ORDERS, at source sequence 7: goes on at sequence 57 of ORDERS, filtered by east.orders.paid`, "--yes")
	if after := everything(t, p.source, p.target); after != before {
		t.Fatalf("the plan changed\n%sto\n%s", before, after)
	}
	exits(t, 0, p.byFlags("cutover", "--prefix", "east", "--yes"))
	exits(t, 0, byFile(t, "cutover", config, "--yes"), "Nothing to do")
	if made := consumers(t, p.target); len(made) != 6 {
		t.Errorf("the target has the consumers %v", made)
	}
	holes, err := p.target.JS.Consumer(t.Context(), "ORDERS", "holes")
	natstest.Must(t, err)
	if cfg := holes.CachedInfo().Config; cfg.AckWait != time.Hour || cfg.MaxDeliver != 7 || cfg.Metadata["team"] != "a" {
		t.Errorf("the settings became %+v", cfg)
	}

	p.fill(11, 11)
	exits(t, 0, byFile(t, "copy", config))
	goesOnWith(t, p.target, "fresh", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
	goesOnWith(t, p.target, "done", 11)
	goesOnWith(t, p.target, "holes", 8, 9, 10, 11)
	goesOnWith(t, p.target, "late", 6, 7, 8, 9, 10, 11)
	goesOnWith(t, p.target, "paid", 7, 8)
	goesOnWith(t, p.target, "both", 5, 9, 10, 11)
}

func TestCutoverRefusesOnlyTheConsumerThatTheCopyIsBehind(t *testing.T) {
	p := ordersPair(t, 5)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "ahead"})
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "fresh"})
	exits(t, 0, p.byFlags("copy"))
	p.fill(6, 8)
	consume(t, p.source, "ahead", 7)
	exits(t, 1, p.byFlags("cutover", "--yes"), "the copy is behind it: source sequence 6", "1 of 2 consumers refused")
	if made := consumers(t, p.target); !slices.Equal(made, []string{"fresh"}) {
		t.Fatalf("the target has the consumers %v", made)
	}
	exits(t, 0, p.byFlags("cutover", "--yes", "--consumer", "fresh"))
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"))
	goesOnWith(t, p.target, "ahead", 8)
}

func TestCutoverSaysWhenTheCopyIsNotFinished(t *testing.T) {
	p := ordersPair(t, 5)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
	exits(t, 0, p.byFlags("copy"))
	if line := exits(t, 0, p.byFlags("cutover")).Line("not on the target"); line != "" {
		t.Error(line)
	}
	p.fill(6, 7)
	exits(t, 1, p.byFlags("cutover"), "^create", "sequence 6 is not on the target yet")
}

func TestCutoverRefusesToSkipWhatWasNeverCopied(t *testing.T) {
	p := ordersPair(t, 10)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	config := p.config("start_sequence: 6")
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 1, byFile(t, "cutover", config, "--yes"), "would miss source sequence 1")
	consume(t, p.source, "app", 5)
	exits(t, 0, byFile(t, "cutover", config, "--yes"))
	goesOnWith(t, p.target, "app", 6, 7, 8, 9, 10)
}

func TestCutoverAdvancesAConsumerAndNeverRewindsOne(t *testing.T) {
	p := ordersPair(t, 10)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"), "^hand over")
	exits(t, 0, p.byFlags("cutover", "--yes"), "Nothing to do")
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	exits(t, 0, p.byFlags("cutover", "--yes"))
	consume(t, p.source, "app", 3)
	plan := decode[struct{ Consumers []map[string]any }](t, exits(t, 0, p.byFlags("cutover", "--yes", "--json"))).Consumers
	if len(plan) != 1 || plan[0]["action"] != "advance" || plan[0]["done"] != true {
		t.Errorf("the plan is %v", plan)
	}
	if got := consume(t, p.target, "app", 4); !slices.Equal(got, []int{4, 5, 6, 7}) {
		t.Errorf("the consumer got %v", got)
	}
	exits(t, 0, p.byFlags("cutover", "--yes"), "moved on at the target", "Nothing to do")
	goesOnWith(t, p.target, "app", 8, 9, 10)
}

func TestCutoverKnowsBareCopiesAndLeavesTheTargetsOwnMessages(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t, smallPayloads()), natstest.Server(t, smallPayloads()))
	p.source.Stream(orders())
	p.fill(1, 1)
	p.source.Fill("orders.new", 2, 4, fullSize)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	consume(t, p.source, "app", 3)
	exits(t, 0, p.byFlags("copy"))
	p.target.Fill("orders.new", 5, 5, 10)
	exits(t, 0, p.byFlags("cutover", "--yes"))
	goesOnWith(t, p.target, "app", 4, 5)
}

func TestFailbackSkipsNothingThatWasStranded(t *testing.T) {
	p := ordersPair(t, 5)
	back := pairOf(t, p.target, p.source)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	consume(t, p.source, "app", 2)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"))
	p.fill(6, 6) // the source fails before this is copied
	back.fill(7, 8)
	goesOnWith(t, p.target, "app", 3, 4, 5, 7, 8)

	exits(t, 0, back.byFlags("copy"), "copied 2")
	exits(t, 0, back.byFlags("cutover", "--yes"), "only the target has")
	goesOnWith(t, p.source, "app", 6, 7, 8)
}

func TestFailbackToAPrimaryThatLostItsDisks(t *testing.T) {
	t.Parallel()
	p := pairOf(t, ringSite(t), ringSite(t))
	p.source.Stream(orders())
	p.fill(1, 5)
	back := pairOf(t, p.target, p.source)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	config := srtest.Config("DR", srtest.Flow("ORDERS", p.sourceURL, p.targetURL, "name: out"), srtest.Flow("ORDERS", p.targetURL, p.sourceURL, "name: back"))
	exits(t, 0, byFile(t, "copy", config, "out"))
	exits(t, 0, byFile(t, "cutover", config, "out", "--yes"))
	p.source.DeleteStream("ORDERS")
	back.fill(6, 8)
	consume(t, p.target, "app", 7)

	replicate(t, config)
	back.expect(1, 8)
	exits(t, 0, byFile(t, "verify", config))
	exits(t, 0, byFile(t, "cutover", config, "back", "--yes"))
	goesOnWith(t, p.source, "app", 8)
	p.fill(9, 9)
	p.expect(1, 9)
}

func TestCutoverJoinsPartitions(t *testing.T) {
	p := newPair(t)
	p.source.Stream(orders())
	for n := 1; n <= 8; n++ {
		p.source.Fill(fmt.Sprint("orders.", n%2), n, n, 10)
	}
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	consume(t, p.source, "app", 4)
	config := p.config("partitions: 2", `filter_subject: "orders.{partition}"`)
	exits(t, 0, byFile(t, "copy", config, "EAST_0"))
	exits(t, 1, byFile(t, "cutover", config, "--yes"), "behind")
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 0, byFile(t, "verify", config))
	exits(t, 0, byFile(t, "cutover", config, "--yes"))
	goesOnWith(t, p.target, "app", 6, 8, 1, 3, 5, 7)
}

func TestCutoverOfAWorkQueue(t *testing.T) {
	p := newPair(t)
	queue := orders()
	queue.Retention = jetstream.WorkQueuePolicy
	p.source.Stream(queue)
	p.target.Stream(queue)
	p.fill(1, 6)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "workers"})
	consume(t, p.source, "workers", 4, 2)
	natstest.Eventually(t, natstest.Patience, "the acknowledged messages to go", func() bool { return p.source.Count("ORDERS") == 3 })
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"))
	goesOnWith(t, p.target, "workers", 2, 5, 6)
}
