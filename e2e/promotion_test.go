package e2e

import (
	"fmt"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/command/switchover"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// brief is a --settle that keeps tests short.
const brief = "--settle=200ms"

// promote runs sr cutover on the pair's replica.
func (p *pair) promote(status int, flags string, patterns ...string) *srtest.Process {
	p.t.Helper()
	return exits(p.t, status, byFile(p.t, "cutover", p.config(asReplica), strings.Fields(flags)...), patterns...)
}

func isStandby(site *natstest.Site, stream string) bool {
	return strings.Contains(site.Info(stream).Config.Metadata["sr.replica"], `"standby"`)
}

// declareAt does what an application does each time that it starts.
func declareAt(t *testing.T, site *natstest.Site, stream jetstream.StreamConfig, consumers ...jetstream.ConsumerConfig) {
	t.Helper()
	_, err := site.JS.CreateStream(t.Context(), stream)
	natstest.Must(t, err)
	for _, cfg := range consumers {
		_, err := site.JS.CreateOrUpdateConsumer(t.Context(), stream.Name, cfg)
		natstest.Must(t, err)
	}
}

func TestAPromotedReplicaIsItsSourceToApplications(t *testing.T) {
	testPromotion(newPair(t))
}

func testPromotion(p *pair) {
	t := p.t
	stream := orders()
	stream.MaxMsgs, stream.MaxAge, stream.DenyDelete, stream.Metadata = 1000, time.Hour, true, map[string]string{"owner": "shop"}
	stream.RePublish = &jetstream.RePublish{Source: ">", Destination: "echo.>"}
	durables := []jetstream.ConsumerConfig{
		{Durable: "billing", InactiveThreshold: time.Hour},
		{Durable: "recent", DeliverPolicy: jetstream.DeliverNewPolicy},
	}
	declareAt(t, p.source, stream, durables...)
	p.fill(1, 10)
	sr := p.follow()
	p.fill(11, 20)
	p.source.Publish("orders.last", nats.Header{nats.MsgIdHdr: {"last"}}, natstest.Payload(21, 10))
	consume(t, p.source, "billing", 15, 12)
	consume(t, p.source, "recent", 3)

	p.promote(0, brief, "^promote stream ORDERS: 21 messages up to sequence 21, and 2 consumers$", "Nothing was changed")
	if !isStandby(p.target, "ORDERS") {
		t.Fatal("the plan alone changed the replica")
	}
	p.promote(0, "--yes "+brief, `^promote stream ORDERS.* \(done\)$`)
	p.promote(0, "--yes "+brief, "nothing to do")
	p.expectSame()

	declareAt(t, p.target, stream, durables...)
	goesOnWith(t, p.target, "billing", 12, 16, 17)
	goesOnWith(t, p.target, "recent", 4)
	retry, err := p.target.JS.Publish(t.Context(), "orders.last", nil, jetstream.WithMsgID("last"))
	if err != nil || !retry.Duplicate {
		t.Errorf("a publisher's retry gave %+v, %v", retry, err)
	}
	_, err = p.target.JS.Publish(t.Context(), "orders.new", nil, jetstream.WithExpectLastSequencePerSubject(20))
	natstest.Must(t, err)

	p.fill(22, 30)
	sr.WaitOutput("the flow has stopped", "is not a replica")
	if count := p.target.Count("ORDERS"); count != 22 {
		t.Errorf("the promoted stream has %d messages, want 22", count)
	}
	p.promote(1, "--yes "+brief, "STRANDED at the source: up to 9 messages after sequence 21")
}

func TestAPromotionBringsTheReplicaLevelByItself(t *testing.T) {
	p := ordersPair(t, 20)
	p.copyReplica(0)
	p.fill(21, 500)
	p.deleteAtSource(3, 400)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "late"})
	consume(t, p.source, "late", 5)
	p.source.Stream(jetstream.StreamConfig{Name: "NEVER_FILLED"})
	p.source.Fill("NEVER_FILLED", 1, 5, 10)

	// The target shows that these flows are replicas.
	exits(t, 0, []string{"cutover", "*", "--from", p.sourceURL, "--to", p.targetURL, "--yes", brief})
	p.expectSame()
	p.target.ExpectSame(p.source, "NEVER_FILLED")
	goesOnWith(t, p.target, "late", 7)
	declareAt(t, p.target, orders())
}

func TestAPromotionRefusesASourceThatIsInUse(t *testing.T) {
	p := ordersPair(t, 0)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
	sr := p.follow()
	tr := startTraffic(t, p.source, 5*time.Millisecond)
	waitForCopyAfter(t, p.target, 100)
	p.promote(1, "--yes", "still in use")
	p.promote(1, "--yes --settle=1h", "a message was published")
	tr.end()

	billing, err := ordersOn(t, p.source).Consumer(t.Context(), "billing")
	natstest.Must(t, err)
	stop := repeat(t, 100*time.Millisecond, func() {
		if m, err := billing.Next(jetstream.FetchMaxWait(time.Second)); err == nil {
			_ = m.Ack()
		}
	})
	p.promote(1, "--yes --force", "still in use")
	stop()
	p.fill(1, 5)
	p.expectSame()
	expectNoFault(t, sr)
}

func TestAPromotionSaysWhatIsStranded(t *testing.T) {
	p := ordersPair(t, 0)
	p.follow()
	startTraffic(t, p.source, 5*time.Millisecond)
	waitForCopyAfter(t, p.target, 0)
	result := decode[struct {
		OK       bool
		Replicas []switchover.Outcome
	}](t, p.promote(1, "--yes --settle=0s --json", `stranded there: \d+ messages after sequence`))
	if result.OK || !result.Replicas[0].Done || len(result.Replicas[0].Stranded) != 1 {
		t.Errorf("got %+v", result)
	}
}

func TestAPromotionWithoutTheSourceHasToBeForced(t *testing.T) {
	p := ordersPair(t, 20)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
	consume(t, p.source, "billing", 5)
	config := srtest.Config("EAST", srtest.Flow("*", p.sourceURL, p.targetURL, asReplica))
	exits(t, 0, byFile(t, "copy", config))
	p.source.Stop()

	p.promote(1, "--yes", "cannot be reached", "its last message is sequence 20, stored .* ago", "--force")
	exits(t, 1, byFile(t, "cutover", config, "--yes"), "its last message is sequence 20", "--force")
	exits(t, 0, byFile(t, "cutover", config, "--yes", "--force"), "may be stale: its last message is sequence 20")
	exits(t, 0, byFile(t, "cutover", config, "--yes", "--force"), "promoted already")
	declareAt(t, p.target, orders(), jetstream.ConsumerConfig{Durable: "billing"})
	goesOnWith(t, p.target, "billing", 6)
}

func TestAMistypedPasswordIsNotAReasonToForceAPromotion(t *testing.T) {
	p := pairWith(t, "source", natstest.Client(nats.UserInfo("sr", "right")), natstest.Config(`authorization {user: sr, password: right}`))
	p.source.Stream(orders())
	p.fill(1, 5)
	p.sourceURL = withLogin(p.source.URL(), "sr:right")
	p.copyReplica(0)

	p.sourceURL = withLogin(p.source.URL(), "sr:wrong")
	for _, stream := range []string{"ORDERS", "*"} {
		sr := exits(t, 1, []string{"cutover", stream, "--from", p.sourceURL, "--to", p.targetURL, "--yes"}, "Mend the source's login")
		if strings.Contains(sr.Output(), "--force") {
			t.Errorf("it advises --force:\n%s", sr.Output())
		}
	}
}

func TestAPromotionWarnsOfAnApplicationThatStillListens(t *testing.T) {
	p := ordersPair(t, 0)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
	billing, err := ordersOn(t, p.source).Consumer(t.Context(), "billing")
	natstest.Must(t, err)
	_, err = billing.Fetch(1, jetstream.FetchMaxWait(time.Hour))
	natstest.Must(t, err)
	natstest.Eventually(t, natstest.Patience, "the pull to wait", func() bool {
		info, err := billing.Info(t.Context())
		return err == nil && info.NumWaiting > 0
	})
	p.promote(0, "--yes "+brief, "warning: an application is still waiting for messages from consumer billing")
}

func TestAPromotionTakesNothingFromASourceThatWasRecreated(t *testing.T) {
	p := ordersPair(t, 20)
	p.copyReplica(0)
	p.source.DeleteStream("ORDERS")
	p.source.Stream(orders())
	p.fill(101, 130)
	p.promote(1, "--yes "+brief, "the source was recreated", "--force")
	p.promote(0, "--yes --force "+brief)
	p.expect(1, 20)
}

func TestOneRefusedStreamHoldsUpAWholePromotion(t *testing.T) {
	p := ordersPair(t, 5)
	other := jetstream.StreamConfig{Name: "OTHER"}
	p.source.Stream(other)
	p.source.Fill("OTHER", 1, 5, 10)
	p.target.Stream(other)
	p.copyReplica(0)
	config := srtest.Config("EAST", srtest.Flow("*", p.sourceURL, p.targetURL, asReplica))
	exits(t, 1, byFile(t, "cutover", config, "--yes", brief), "^refuse +stream OTHER", "not a replica", "nothing was promoted")
	if !isStandby(p.target, "ORDERS") {
		t.Error("ORDERS is no longer a standby")
	}

	p.target.Stream(jetstream.StreamConfig{Name: "SQUATTER", Subjects: []string{"orders.new"}})
	p.promote(1, "--yes "+brief, "overlap those of the target's stream SQUATTER")
}

func TestAPromotionThatWouldDropKeptMessagesHasToBeForced(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxMsgs = 10
	p.source.Stream(cfg)
	p.fill(1, 10)
	config := p.config(asReplica, "follow_deletes: false")
	exits(t, 0, byFile(t, "copy", config))
	p.fill(11, 15)

	// The replica has a surplus only once the promotion has brought it level.
	exits(t, 1, byFile(t, "cutover", config, "--yes", brief), "would drop some, because they exceed max_msgs", "--force")
	p.expect(1, 15)
	if !isStandby(p.target, "ORDERS") {
		t.Error("the replica was not given back to its flows")
	}
	exits(t, 0, byFile(t, "cutover", config, "--yes", "--force", brief))
	p.expect(6, 15)
}

func TestAFullStreamLosesNothingAtItsPromotion(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxBytes = 5000
	p.source.Stream(cfg)
	p.follow()
	for n := 1; n <= 100; n++ {
		p.fill(n, n)
	}
	p.promote(0, "--yes "+brief)
	natstest.Must(t, p.target.Differs(p.source, "ORDERS"))
}

// purgeOfFillers ends a request that a promotion makes just after it has shut the flows out.
func purgeOfFillers() []byte { return fmt.Appendf(nil, `"seq":%d}`, uint64(math.MaxUint64)) }

func TestAPromotionThatIsKilledCanBeRunAgain(t *testing.T) {
	p := ordersPair(t, 20)
	sr := p.follow()
	link := p.target.Link(0)
	purge := link.HoldAt(purgeOfFillers())
	cutover := start(t, byFile(t, "cutover", srtest.Config("EAST", srtest.Flow("ORDERS", p.sourceURL, link.URL(), asReplica)), "--yes", brief)...)
	purge.Wait(t)
	cutover.Kill()
	p.fill(21, 30)
	sr.WaitOutput("is being promoted")
	p.promote(0, "--yes "+brief)
	p.expect(1, 30)
	declareAt(t, p.target, orders())
}

// The update is that of a flow which saw a standby just before the promotion shut it.
func TestAPromotionOutlastsAFlowThatStartsAtTheSameMoment(t *testing.T) {
	for step, request := range map[string][]byte{
		"settling":    fmt.Appendf(nil, ": %d\r\n\r\n", uint64(ingest.Impossible)),
		"catching up": purgeOfFillers(),
	} {
		t.Run(step, func(t *testing.T) {
			p := ordersPair(t, 20)
			p.copyReplica(0)
			standby := p.target.Info("ORDERS").Config
			link := p.target.Link(0)
			held := link.HoldAt(request)
			cutover := start(t, byFile(t, "cutover", srtest.Config("EAST", srtest.Flow("ORDERS", p.sourceURL, link.URL(), asReplica)), "--yes", brief)...)
			held.Wait(t)
			if isStandby(p.target, "ORDERS") {
				t.Fatal("the replica has not been shut")
			}
			_, err := p.target.JS.UpdateStream(t.Context(), standby)
			natstest.Must(t, err)
			held.Release()

			if status := cutover.Wait(); status != 0 {
				t.Fatalf("exit status %d", status)
			}
			p.expect(1, 20)
			declareAt(t, p.target, orders())
		})
	}
}

// The frozen flow wakes with messages to write, and a purge to follow.
func TestAFrozenFlowCannotChangeAPromotedStream(t *testing.T) {
	p := ordersPair(t, 20)
	sr := p.follow()
	sr.Signal(syscall.SIGSTOP)
	p.fill(21, 30)
	p.promote(0, "--yes "+brief)
	p.fill(31, 40)
	p.purgeSource(jetstream.WithPurgeSequence(15))
	sr.Signal(syscall.SIGCONT)
	sr.WaitOutput("the flow has stopped")
	p.expect(1, 30)
	declareAt(t, p.target, orders())
}

// A server that stored the copies after the promotion would keep their private subjects.
func TestAPromotionLeavesNoServerWithPrivateSubjects(t *testing.T) {
	p, config, follower := replicaWithAServerBehind(t)
	cutover := start(t, byFile(t, "cutover", config, "--yes", brief)...)
	natstest.Eventually(t, natstest.Patience, "the flow to be shut out", func() bool { return !isStandby(p.target, "ORDERS") })
	follower.Start()
	if status := cutover.Wait(); status != 0 {
		t.Fatalf("exit status %d", status)
	}
	p.expectSameOn(follower)
}

func TestAStreamThatEndsAsTheSourceDoesIsNotTakenForPromoted(t *testing.T) {
	p := ordersPair(t, 10)
	other := orders()
	other.MaxMsgs = 2
	p.target.Stream(other)
	p.target.Fill("orders.new", 1, 10, 100)
	p.promote(1, "--yes "+brief, "not a replica, and differs from the source in max_msgs")
	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = -1 })
	p.promote(1, "--yes "+brief, "not a replica, and has 2 of the source's 10 messages")
}

// A promotion deletes such a replica and restores it, and a flow that is running must not get in between.
func TestAFlowLeavesARefillToThePromotion(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.AllowMsgSchedules = true
	p.source.Stream(cfg)
	p.fill(1, 10)
	sr := p.follow()
	p.fill(11, 20)
	p.linkTo("source", 300*time.Millisecond) // the promotion is slower than the flow
	p.promote(0, "--yes "+brief, `^refill .* \(done\)`)
	sr.WaitOutput("the flow has stopped", "is not a replica")
	p.expect(1, 20)
}

// A flow that has just been shut out may still be reading a consumer to its place.
func TestAPromotionMovesNoConsumerWhileAFlowStillCould(t *testing.T) {
	p := ordersPair(t, 0)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "recent", DeliverPolicy: jetstream.DeliverNewPolicy})
	p.fill(1, 10)
	p.copyReplica(0)
	consume(t, p.source, "recent", 3)
	pulls := make(chan time.Time, 10)
	_, err := p.target.Conn.Subscribe("$JS.API.CONSUMER.MSG.NEXT.ORDERS.recent", func(*nats.Msg) { pulls <- time.Now() })
	natstest.Must(t, err)
	natstest.Must(t, p.target.Conn.Flush())

	began := time.Now()
	p.promote(0, "--yes --settle=0s")
	goesOnWith(t, p.target, "recent", 4)
	if waited := (<-pulls).Sub(began); waited < replica.FenceTime {
		t.Errorf("the consumer was read after %v, within a flow's lease", waited)
	}
}
