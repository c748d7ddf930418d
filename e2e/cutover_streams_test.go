package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// application declares its streams and buckets at each start, always with the same configurations.
type application struct {
	streams []jetstream.StreamConfig
	buckets []jetstream.KeyValueConfig
	stores  []jetstream.ObjectStoreConfig
}

func (a application) declare(t *testing.T, site *natstest.Site) error {
	var errs []error
	for _, cfg := range a.streams {
		_, err := site.JS.CreateStream(t.Context(), cfg)
		errs = append(errs, err)
	}
	for _, cfg := range a.buckets {
		_, err := site.JS.CreateKeyValue(t.Context(), cfg)
		errs = append(errs, err)
	}
	for _, cfg := range a.stores {
		_, err := site.JS.CreateObjectStore(t.Context(), cfg)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func ordersApplication() application {
	return application{streams: []jetstream.StreamConfig{orders()}}
}

// variedApplication has settings that a target lacks, or has other values for, while it is being written.
func variedApplication() application {
	return application{
		streams: []jetstream.StreamConfig{
			orders(),
			{
				Name: "BOUNDED", Subjects: []string{"bounded.>"}, Metadata: map[string]string{"team": "a"},
				MaxBytes: 1 << 20, MaxMsgSize: 4096, Discard: jetstream.DiscardNew, FirstSeq: 1000,
			},
			{
				Name: "LOUD", Subjects: []string{"loud.>"}, RePublish: &jetstream.RePublish{Source: "loud.>", Destination: "heard.>"},
				ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: 500},
			},
		},
		buckets: []jetstream.KeyValueConfig{{Bucket: "SETTINGS", History: 3, MaxValueSize: 1024, MaxBytes: 1 << 20}},
		stores:  []jetstream.ObjectStoreConfig{{Bucket: "FILES"}},
	}
}

// variedPair gives a configuration whose flow "out" takes every stream of variedApplication, each with some messages.
func variedPair(p *pair) (config string) {
	t := p.t
	natstest.Must(t, variedApplication().declare(t, p.source))
	for _, subject := range []string{"orders.new", "bounded.new", "loud.new", "$KV.SETTINGS.key"} {
		p.source.Fill(subject, 1, 3, 10)
	}
	files, err := p.source.JS.ObjectStore(t.Context(), "FILES")
	natstest.Must(t, err)
	_, err = files.PutString(t.Context(), "name", "text")
	natstest.Must(t, err)
	return srtest.Config("DR", srtest.Flow("*", p.sourceURL, p.targetURL, "name: out"))
}

func TestCutoverLetsApplicationsDeclareTheirStreams(t *testing.T) { testHandOver(newPair(t)) }

func testHandOver(p *pair) {
	t, config := p.t, variedPair(p)
	exits(t, 0, byFile(t, "copy", config))
	before := everything(t, p.target)
	exits(t, 0, byFile(t, "cutover", config, "out"), "^hand over stream BOUNDED", "--yes")
	if everything(t, p.target) != before {
		t.Fatal("the plan changed the target")
	}
	if line := exits(t, 0, byFile(t, "cutover", config, "out", "--yes")).Line("warning"); line != "" {
		t.Error(line)
	}
	natstest.Must(t, variedApplication().declare(t, p.target))
	exits(t, 0, byFile(t, "verify", config))
	exits(t, 0, byFile(t, "cutover", config, "--yes"), "Nothing to do")
}

// handedOver is the part of the JSON that is about streams.
type handedOver struct {
	Streams []struct {
		Action      string
		FlowWriting string `json:"flow_writing"`
		Done        bool
	}
}

func TestCutoverLeavesAStreamThatAFlowIsWritingTo(t *testing.T) {
	t.Parallel()
	testNoHandOverWhileWriting(pairOf(t, natstest.Server(t), natstest.Cluster(t, 3)))
}

func testNoHandOverWhileWriting(p *pair) {
	t := p.t
	p.source.Stream(orders())
	p.fill(1, 5)
	sr := p.replicate()
	p.expect(1, 5)

	// The command knows nothing of that flow, which is idle, and may be connected to another server.
	got := decode[handedOver](t, exits(t, 0, p.byFlags("cutover", "--yes", "--json"))).Streams
	if len(got) != 1 || got[0].Action != "wait" || got[0].FlowWriting != "yes" || got[0].Done {
		t.Fatalf("the plan is %+v", got)
	}
	exits(t, 0, p.byFlags("cutover", "--yes"), "a flow is writing to it", "1 of 1 streams are not handed over")
	exits(t, 1, p.byFlags("cutover", "--yes", "--streams-only"), "a flow is writing to it")
	if ordersApplication().declare(t, p.target) == nil {
		t.Fatal("the stream was handed over")
	}

	sr.Kill()
	handOverSoon(t, p.config())
	natstest.Must(t, ordersApplication().declare(t, p.target))
}

// handOverSoon waits until the servers have noticed that the flows have stopped writing.
func handOverSoon(t *testing.T, config string) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, "the hand-over", func() bool {
		return start(t, byFile(t, "cutover", config, "--yes", "--streams-only")...).Wait() == 0
	})
}

func TestCutoverHandsOverWhenTheSourceIsDead(t *testing.T) {
	t.Parallel()
	for name, stream := range map[string]string{"by name": "ORDERS", "by pattern": "*"} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 5)
			p.target.Stream(jetstream.StreamConfig{Name: "OTHER", AllowBatchPublish: true})
			config := srtest.Config("DR", srtest.Flow(stream, p.sourceURL, p.targetURL, "name: out"))
			exits(t, 0, byFile(t, "copy", config))
			p.source.Stop()
			exits(t, 1, byFile(t, "cutover", config, "out", "--yes"), `^hand over stream ORDERS.*\(done\)`, "the source is down")
			natstest.Must(t, ordersApplication().declare(t, p.target))
			p.expect(1, 5)
			if !p.target.Info("OTHER").Config.AllowBatchPublish {
				t.Error("a stream that no flow wrote to was changed")
			}
		})
	}
}

func TestAHandOverRemovesNoMessage(t *testing.T) {
	t.Parallel()
	for setting, narrow := range map[string]func(*jetstream.StreamConfig){
		"max_msgs":             func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 3 },
		"max_bytes":            func(cfg *jetstream.StreamConfig) { cfg.MaxBytes = 500 },
		"max_msgs_per_subject": func(cfg *jetstream.StreamConfig) { cfg.MaxMsgsPerSubject = 3 },
		"retention":            func(cfg *jetstream.StreamConfig) { cfg.Retention = jetstream.InterestPolicy },
	} {
		t.Run(setting, func(t *testing.T) {
			p := ordersPair(t, 10)
			exits(t, 0, p.byFlags("copy"))
			cfg := orders()
			narrow(&cfg)
			_, err := p.source.JS.UpdateStream(t.Context(), cfg)
			natstest.Must(t, err)
			exits(t, 0, p.byFlags("cutover", "--yes"), `\(done\)`, "warning: "+setting+" is .* could remove messages")
			p.expect(1, 10)
		})
	}
}

func TestAHandOverGivesInterestRetentionIfEveryMessageIsWanted(t *testing.T) {
	testHandOverOfAnInterestStream(newPair(t))
}

func testHandOverOfAnInterestStream(p *pair) {
	t, app := p.t, application{streams: []jetstream.StreamConfig{ordersKeptBy(jetstream.InterestPolicy)}}
	twoPlacesInAnInterestStream(p)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover"), "^hand over .*retention")
	exits(t, 0, p.byFlags("cutover", "--yes"))
	natstest.Must(t, app.declare(t, p.target))
	p.expect(4, 10)
	goesOnWith(t, p.target, "fast", 8, 9, 10)
	goesOnWith(t, p.target, "slow", 4, 5, 6, 7, 8, 9, 10)
	waitForExactly(t, p.target, 0)
}

func TestAHandOverKeepsTheFinishedMessagesOfAnInterestStream(t *testing.T) {
	p := newPair(t)
	twoPlacesInAnInterestStream(p)
	exits(t, 0, p.byFlags("copy"))
	consume(t, p.source, "slow", 1)
	exits(t, 0, p.byFlags("cutover", "--yes"), "warning: retention is limits .* could remove messages", "1 of 1 streams have warnings")
	p.expect(4, 10)
}

func TestAHandOverGivesMaxConsumers(t *testing.T) { testMaxConsumers(newPair(t)) }

func testMaxConsumers(p *pair) {
	t, cfg := p.t, orders()
	cfg.MaxConsumers = 9
	p.source.Stream(cfg)
	exits(t, 0, p.byFlags("copy"))
	warned := exits(t, 0, p.byFlags("cutover")).Line("warning: max_consumers") != ""
	exits(t, 0, p.byFlags("cutover", "--yes"))
	if err := (application{streams: []jetstream.StreamConfig{cfg}}).declare(t, p.target); warned != (err != nil) {
		t.Errorf("the plan warned: %v; declaring the stream gave %v", warned, err)
	}
}

func TestCutoverWaitsForAFleetsLease(t *testing.T) {
	p := ordersPair(t, 3)
	config := p.config("leader_election_name: fleet") + "election: {lease: 1m}\n"
	leader := replicate(t, config)
	p.expect(1, 3)
	leader.Kill()
	natstest.Eventually(t, natstest.Patience, "the lease to be named", func() bool {
		return exits(t, 0, byFile(t, "cutover", config, "--yes")).Line("holds the lease") != ""
	})
	if ordersApplication().declare(t, p.target) == nil {
		t.Error("the stream was handed over")
	}
}

func TestCutoverCanLeaveTheStreamsAlone(t *testing.T) {
	p := ordersPair(t, 3)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	exits(t, 0, p.byFlags("copy"))
	exits(t, 1, p.byFlags("cutover", "--yes", "--consumers-only", "--streams-only"), "leave out")
	exits(t, 1, byFile(t, "cutover", p.config("replica: true"), "--yes", "--consumers-only"), "promoted whole")
	exits(t, 0, p.byFlags("cutover", "--yes", "--consumers-only"), "^create +app")
	exits(t, 0, p.byFlags("cutover", "--yes", "--consumer", "app"), "Nothing to do")
	if ordersApplication().declare(t, p.target) == nil {
		t.Error("the stream was handed over")
	}
}

func TestAHandOverWithoutTheSourceKnowsItsSettings(t *testing.T) {
	p := newPair(t)
	config := variedPair(p)
	replicate(t, config)
	for _, stream := range []string{"ORDERS", "BOUNDED", "LOUD", "KV_SETTINGS"} {
		p.target.WaitFor(stream, 3)
	}
	p.target.WaitFor("OBJ_FILES", 2)
	p.source.Stop()
	handOverSoon(t, config)
	natstest.Must(t, variedApplication().declare(t, p.target))

	// The flows go on when the source returns, and undo none of it.
	p.source.Start()
	for _, subject := range []string{"orders.new", "bounded.new", "loud.new"} {
		p.source.Fill(subject, 4, 4, 10)
		p.target.Expect(strings.ToUpper(strings.TrimSuffix(subject, ".new")), "", 1, 4)
	}
	natstest.Must(t, variedApplication().declare(t, p.target))
}

func TestAFlowThatStartsAfterAHandOverStillKnowsItsStream(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxMsgs = 5
	p.source.Stream(cfg)
	p.fill(1, 5)
	sr := p.replicate()
	p.expect(1, 5)
	sr.Stop()
	handOverSoon(t, p.config())

	cfg.MaxMsgs = 100
	_, err := p.source.JS.UpdateStream(t.Context(), cfg)
	natstest.Must(t, err)
	p.fill(6, 10)
	p.replicate()
	p.expect(1, 10)
	natstest.Must(t, application{streams: []jetstream.StreamConfig{cfg}}.declare(t, p.target))
}

func TestCutoverOnlyWarnsOfAStreamThatSRDidNotMake(t *testing.T) {
	p := ordersPair(t, 3)
	own := orders()
	own.MaxAge, own.AllowBatchPublish = time.Hour, true
	p.target.Stream(own)
	exits(t, 0, p.byFlags("copy"))
	exits(t, 0, p.byFlags("cutover", "--yes"), "nothing to hand over", "warning: max_age is 1h", "warning: allow_batched is true")
	natstest.Must(t, application{streams: []jetstream.StreamConfig{own}}.declare(t, p.target))
}

func TestCutoverDoesNotGuessWhetherAFlowIsWriting(t *testing.T) {
	p := ordersPair(t, 3)
	exits(t, 0, p.byFlags("copy"))
	_, err := p.target.JS.Conn().SubscribeSync("_INBOX.>")
	natstest.Must(t, errors.Join(err, p.target.JS.Conn().Flush()))
	exits(t, 1, p.byFlags("cutover", "--yes", "--streams-only"), "no telling", "--assume-stopped")
	exits(t, 0, p.byFlags("cutover", "--yes", "--assume-stopped"), `^hand over.*\(done\)`)
	natstest.Must(t, ordersApplication().declare(t, p.target))
}

func TestCutoverChoosesAmongFlowsWithPatterns(t *testing.T) {
	p := ordersPair(t, 3)
	p.source.Stream(jetstream.StreamConfig{Name: "OTHER"})
	config := srtest.Config("DR", srtest.Flow("*", p.sourceURL, p.targetURL, "name: out"), srtest.Flow("*", p.targetURL, p.sourceURL, "name: back"))
	exits(t, 0, byFile(t, "copy", config, "out"))
	for which, want := range map[string][]string{"out": {"ORDERS", "OTHER"}, "OTHER/out": {"OTHER"}, "ORD*/out": {"ORDERS"}} {
		var got []string
		for _, s := range decode[struct{ Streams []struct{ Stream string } }](t, exits(t, 0, byFile(t, "cutover", config, which, "--json"))).Streams {
			got = append(got, s.Stream)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s stands for %s", which, strings.Join(got, ", "))
		}
	}
}

func TestAFlowThatFailsHoldsUpNoOtherCutover(t *testing.T) {
	p := ordersPair(t, 3)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	exits(t, 0, byFile(t, "copy", p.config()))
	p.source.Stream(jetstream.StreamConfig{Name: "UNCOPIED"})
	config := srtest.Config("EAST", srtest.Flow("*", p.sourceURL, p.targetURL))
	exits(t, 1, byFile(t, "cutover", config, "--yes"), "target: stream UNCOPIED")
	natstest.Must(t, ordersApplication().declare(t, p.target))
	goesOnWith(t, p.target, "app", 1, 2, 3)
}
