package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// declareConsumer does what an application does at each start.
func declareConsumer(t *testing.T, site *natstest.Site, cfg jetstream.ConsumerConfig) {
	t.Helper()
	if _, err := site.JS.CreateOrUpdateConsumer(t.Context(), "ORDERS", cfg); err != nil {
		t.Fatalf("declaring consumer %s: %v", cfg.Durable, err)
	}
}

func TestCutoverLetsApplicationsDeclareTheirConsumers(t *testing.T) {
	testDeclaredConsumers(newPair(t))
}

func testDeclaredConsumers(p *pair) {
	t := p.t
	p.source.Stream(orders())
	configs := []jetstream.ConsumerConfig{
		{Durable: "all", MaxAckPending: 2, BackOff: []time.Duration{time.Hour}, MaxDeliver: 5, Metadata: map[string]string{"team": "a"}},
		{Durable: "filtered", FilterSubjects: []string{"orders.new", "orders.old"}, AckPolicy: jetstream.AckAllPolicy},
		{Durable: "timed", DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: new(time.Now().Add(-time.Hour).UTC())},
		{Durable: "numbered", DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 1},
	}
	p.fill(1, 10)
	exits(t, 0, p.byFlags("copy"))
	for _, action := range []string{"^create", "^advance"} {
		for _, cfg := range configs {
			declareConsumer(t, p.source, cfg)
			consume(t, p.source, cfg.Durable, 2)
		}
		if line := exits(t, 0, p.byFlags("cutover", "--yes"), action).Line("warning"); line != "" {
			t.Error(line)
		}
	}
	exits(t, 0, p.byFlags("cutover", "--yes"), "Nothing to do")
	for _, cfg := range configs {
		declareConsumer(t, p.target, cfg)
		goesOnWith(t, p.target, cfg.Durable, 5, 6)
	}
}

func TestCutoverWarnsWhereADeliverPolicyCannotBeKept(t *testing.T) { testPoliciesAtTheEnd(newPair(t)) }

// testPoliciesAtTheEnd is about the deliver policies that start at a stream's end, and that no server resets.
func testPoliciesAtTheEnd(p *pair) {
	t := p.t
	p.source.Stream(orders())
	finished := jetstream.ConsumerConfig{Durable: "finished", DeliverPolicy: jetstream.DeliverNewPolicy}
	declareConsumer(t, p.source, finished)
	declareConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "lagging", DeliverPolicy: jetstream.DeliverNewPolicy})
	p.fill(1, 5)
	consume(t, p.source, "finished", 5)
	consume(t, p.source, "lagging", 2)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover"), `^create +lagging.*\n +warning: its deliver policy, new, .*10012`)
	exits(t, 0, p.byFlags("cutover", "--yes"))
	goesOnWith(t, p.target, "lagging", 3, 4, 5)
	declareConsumer(t, p.target, finished)
	p.target.Fill("orders.new", 6, 6, 10)
	goesOnWith(t, p.target, "finished", 6)
}

func TestCutoverGivesBackADeliverPolicyOnceItCan(t *testing.T) {
	p := ordersPair(t, 0)
	app := jetstream.ConsumerConfig{Durable: "app", DeliverPolicy: jetstream.DeliverNewPolicy}
	declareConsumer(t, p.source, app)
	p.fill(1, 5)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"), "warning: .*10012")
	exits(t, 0, p.byFlags("cutover", "--yes"), "warning: ")
	consume(t, p.source, "app", 5)
	exits(t, 0, p.byFlags("cutover", "--yes"), "^update +app")
	declareConsumer(t, p.target, app)
	p.target.Fill("orders.new", 6, 6, 10)
	goesOnWith(t, p.target, "app", 6)
}

func TestCutoverFollowsAnEditedFilter(t *testing.T) { testEditedFilter(newPair(t)) }

func testEditedFilter(p *pair) {
	t := p.t
	p.source.Stream(orders())
	for n := 1; n <= 8; n++ {
		p.source.Fill([]string{"orders.even", "orders.odd"}[n%2], n, n, 10)
	}
	exits(t, 0, p.byFlags("copy"))
	app := jetstream.ConsumerConfig{Durable: "app", FilterSubject: "orders.even"}
	declareConsumer(t, p.source, app)
	consume(t, p.source, "app", 2)
	exits(t, 0, p.byFlags("cutover", "--yes"))

	app.FilterSubject = "orders.*"
	declareConsumer(t, p.source, app)
	exits(t, 0, p.byFlags("cutover", "--yes"), `^update +app.*filtered by orders\.\*`, "other values for filter_subject")
	exits(t, 0, p.byFlags("cutover", "--yes"), "Nothing to do")
	goesOnWith(t, p.target, "app", 5, 6)

	// One that the applications have used at the target is theirs.
	app.FilterSubject = "orders.odd"
	declareConsumer(t, p.source, app)
	exits(t, 0, p.byFlags("cutover", "--yes"), "^keep +app", "warning: it differs from the source's in filter_subject")
	goesOnWith(t, p.target, "app", 7, 8)
}

func TestAnInterestStreamIsMigratedWithConsumersAtDifferentPlaces(t *testing.T) {
	testInterestAtDifferentPlaces(newPair(t))
}

// twoPlacesInAnInterestStream leaves 4 to 10 at the source, of which the consumer "fast" is done with those up to 7.
func twoPlacesInAnInterestStream(p *pair) (fast, slow jetstream.ConsumerConfig) {
	t := p.t
	p.source.Stream(ordersKeptBy(jetstream.InterestPolicy))
	fast, slow = jetstream.ConsumerConfig{Durable: "fast"}, jetstream.ConsumerConfig{Durable: "slow"}
	declareConsumer(t, p.source, fast)
	declareConsumer(t, p.source, slow)
	p.fill(1, 10)
	consume(t, p.source, "fast", 7)
	consume(t, p.source, "slow", 3)
	waitForExactly(t, p.source, 7)
	return fast, slow
}

func testInterestAtDifferentPlaces(p *pair) {
	t := p.t
	fast, slow := twoPlacesInAnInterestStream(p)
	p.target.Stream(ordersKeptBy(jetstream.InterestPolicy))
	exits(t, 1, p.byFlags("copy"), "make its consumers first")
	exits(t, 0, p.byFlags("cutover", "--yes"), "warning: .*run sr copy, and then sr cutover again")
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"), "^advance fast")
	exits(t, 0, p.byFlags("cutover", "--yes"), "Nothing to do")
	declareConsumer(t, p.target, fast)
	declareConsumer(t, p.target, slow)
	goesOnWith(t, p.target, "fast", 8, 9, 10)
	goesOnWith(t, p.target, "slow", 4, 5, 6, 7, 8, 9, 10)
	waitForExactly(t, p.target, 0)
}

func TestCutoverSaysWhenTheTargetLowersAConsumersLimit(t *testing.T) {
	p := ordersPair(t, 5)
	limited := orders()
	limited.ConsumerLimits.MaxAckPending = 10
	p.target.Stream(limited)
	declareConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "greedy", MaxAckPending: 100})
	declareConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "modest", MaxAckPending: 5})
	consume(t, p.source, "modest", 3)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"), `greedy.*\n +warning: .*other values for max_ack_pending`)
	goesOnWith(t, p.target, "modest", 4, 5)
}

func TestAConsumerThatTheTargetRefusesHoldsUpNoOther(t *testing.T) {
	p := ordersPair(t, 5)
	p.target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>", "deliveries"}})
	_, err := p.source.JS.CreatePushConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "circular", DeliverSubject: "deliveries"})
	natstest.Must(t, err)
	declareConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "plain"})
	consume(t, p.source, "plain", 3)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 1, p.byFlags("cutover", "--yes"), "consumer circular of ORDERS: .*cycle")
	goesOnWith(t, p.target, "plain", 4, 5)
}

// pushPair has a push consumer at the source, which is done with 3 of the 5 messages that were copied.
func pushPair(p *pair) jetstream.ConsumerConfig {
	p.source.Stream(orders())
	p.fill(1, 3)
	app := jetstream.ConsumerConfig{Durable: "app", DeliverSubject: "deliveries"}
	_, err := p.source.JS.CreatePushConsumer(p.t.Context(), "ORDERS", app)
	natstest.Must(p.t, err)
	takePushed(p.t, p.source, 1, 2, 3)
	p.fill(4, 5)
	exits(p.t, 0, p.byFlags("copy"))
	return app
}

func takePushed(t *testing.T, site *natstest.Site, want ...int) {
	t.Helper()
	sub, err := site.JS.Conn().SubscribeSync("deliveries")
	natstest.Must(t, err)
	for _, number := range want {
		m, err := sub.NextMsg(natstest.Patience)
		natstest.Must(t, err)
		if got := natstest.Number(m.Data); got != number {
			t.Fatalf("the consumer got %d, want %d", got, number)
		}
		natstest.Must(t, m.AckSync())
	}
	natstest.Must(t, sub.Unsubscribe())
}

func TestCutoverKeepsAPushConsumerWhole(t *testing.T) {
	p := newPair(t)
	app := pushPair(p)
	exits(t, 0, p.byFlags("cutover", "--yes"))
	_, err := p.target.JS.CreateOrUpdatePushConsumer(t.Context(), "ORDERS", app)
	natstest.Must(t, err)
	takePushed(t, p.target, 4, 5)
}
