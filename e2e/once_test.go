package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestCopyGoesOnFromWhereItStopped(t *testing.T) {
	p := ordersPair(t, 1000)
	exits(t, 0, p.byFlags("copy"), "copied 1000 messages")
	p.fill(1001, 1500)
	for _, want := range []uint64{500, 0} {
		if got := decode[struct{ Copied uint64 }](t, exits(t, 0, p.byFlags("copy", "--json"))).Copied; got != want {
			t.Errorf("copied %d, want %d", got, want)
		}
	}
	p.expect(1, 1500)
	if left := append(consumers(t, p.source), consumers(t, p.target)...); len(left) > 0 {
		t.Errorf("consumers were left: %v", left)
	}
}

func TestCopyEndsWhileTrafficGoesOn(t *testing.T) {
	p := newPair(t)
	p.source.Stream(orders())
	exits(t, 0, byFile(t, "copy", p.config()), "copied 0 messages")
	traffic := startTraffic(t, p.source, time.Millisecond)
	p.source.WaitFor("ORDERS", 100)
	exits(t, 0, byFile(t, "copy", p.config()))
	p.replicate()
	for range 3 {
		exits(t, 0, p.byFlags("verify", "--wait", "1m"), "matches")
	}
	traffic.finish(p.target)
}

func TestAnInterruptedCopyFailsAndIsTakenUp(t *testing.T) {
	p := ordersPair(t, 1000)
	sr := start(t, p.byFlags("copy", "--rate-limit", "20")...)
	sr.WaitOutput(`^\d+ of 1,000 messages \(\d+%\), \d+/s, .*s left`)
	sr.Signal(os.Interrupt)
	if status := sr.Wait(); status != 1 || p.target.Count("ORDERS") == 1000 {
		t.Fatalf("exit status %d, with %d copied", status, p.target.Count("ORDERS"))
	}
	exits(t, 0, p.byFlags("copy"))
	p.expect(1, 1000)
}

func TestCopyByFlagsRepeatsNoOtherFlowsCopies(t *testing.T) {
	p := ordersPair(t, 10)
	exits(t, 0, byFile(t, "copy", p.config()))
	p.fill(11, 20)
	exits(t, 0, p.byFlags("copy"), "copied 10 messages")
	exits(t, 1, p.byFlags("copy", "--filter", "orders.new"), "--name EAST/EAST")
	p.fill(21, 30)
	exits(t, 0, byFile(t, "copy", p.config()), "copied 10 messages")
	p.expect(1, 30)
}

func TestAFlowGoesOnFromACopyByFlags(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ flags, settings []string }{
		"whole":    {},
		"narrower": {nil, []string{"filter_subject: orders.new"}},
		"mapped":   {[]string{"--filter", "orders.new", "--prefix", "east"}, []string{"filter_subject: orders.new", "target_subject_prefix: east."}},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 10)
			exits(t, 0, p.byFlags("copy", c.flags...))
			p.fill(11, 15)
			exits(t, 0, byFile(t, "copy", p.config(c.settings...)), "copied 5 messages")
			p.expect(1, 15)
			exits(t, 0, byFile(t, "verify", p.config(c.settings...)), "matches: 15")
			addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
			consume(t, p.source, "billing", 7)
			exits(t, 0, byFile(t, "cutover", p.config(c.settings...), "--yes"))
			goesOnWith(t, p.target, "billing", 8, 9)
		})
	}
}

func TestAFlowTakesOverACopyThatIsUnderWay(t *testing.T) {
	p := ordersPair(t, 300)
	copying := start(t, p.byFlags("copy", "--rate-limit", "100")...)
	p.target.WaitFor("ORDERS", 10)
	p.replicate()
	if status := copying.Wait(); status != 0 && copying.Line("EAST/EAST has taken over") == "" {
		t.Errorf("exit status %d, and no word of the flow", status)
	}
	p.expect(1, 300)
}

func TestAFlowNeitherSkipsNorRepeatsForACopyOfFewerSubjects(t *testing.T) {
	p := ordersPair(t, 5)
	p.source.Fill("orders.paid", 6, 8, 10)
	exits(t, 0, p.byFlags("copy", "--filter", "orders.paid"))
	exits(t, 1, byFile(t, "copy", p.config()), "source sequence 8 on orders.paid, which this flow would repeat")
	p.expect(6, 8)

	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context(), jetstream.WithPurgeSubject("orders.paid")))
	exits(t, 0, byFile(t, "copy", p.config()))
	p.expect(1, 8)
}

func TestAFlowIsNotRefusedForACopyThatItWouldNotRepeat(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"filter_subject: orders.new", "target_subject_prefix: east", "start_sequence: 4"} {
		t.Run(setting, func(t *testing.T) {
			p := ordersPair(t, 0)
			p.source.Fill("orders.paid", 1, 3, 10)
			p.fill(4, 5)
			exits(t, 0, p.byFlags("copy", "--filter", "orders.paid"))
			exits(t, 0, byFile(t, "copy", p.config(setting)))
		})
	}
}

func TestCopyOfAPatternRepeatsNoOtherFlowsCopies(t *testing.T) {
	p := ordersPair(t, 5)
	exits(t, 0, byFile(t, "copy", p.config()))
	p.fill(6, 8)
	pattern := []string{"copy", "ORD*", "--from", p.sourceURL, "--to", p.targetURL}
	exits(t, 1, pattern, "--name EAST/EAST")
	exits(t, 0, append(pattern, "--name", "EAST/EAST"), "copied 3")
}

func TestCopiesWithOtherFiltersHavePositionsOfTheirOwn(t *testing.T) {
	p := ordersPair(t, 5)
	p.source.Fill("orders.paid", 1, 7, 10)
	for _, filter := range []string{"orders.paid", "orders.new"} {
		flags := []string{"--filter", filter, "--prefix", "east", "--remove", "orders.", "--target-stream", "ALL"}
		exits(t, 0, p.byFlags("copy", flags...))
		exits(t, 0, p.byFlags("verify", flags...))
	}
	p.target.Expect("ALL", "east.new", 1, 5)
	p.target.Expect("ALL", "east.paid", 1, 7)
}

func TestCopyEmptiesAWorkQueueOnlyWithMove(t *testing.T) {
	p := newPair(t)
	queue := orders()
	queue.Retention = jetstream.WorkQueuePolicy
	p.source.Stream(queue)
	p.fill(1, 50)
	before := everything(t, p.source)
	exits(t, 0, p.byFlags("copy", "--dry-run", "--move"), "would copy 50")
	exits(t, 0, p.byFlags("copy"), "copied 50")
	exits(t, 0, p.byFlags("verify"), "matches: 50")
	if after := everything(t, p.source); after != before {
		t.Fatalf("the queue was\n%sand is\n%s", before, after)
	}

	p.fill(51, 60)
	exits(t, 0, p.byFlags("copy", "--move"), "copied 10")
	p.expect(1, 60)
	natstest.Eventually(t, natstest.Patience, "an empty queue", func() bool { return p.source.Count("ORDERS") == 0 })
	if left := consumers(t, p.source); len(left) > 0 {
		t.Errorf("consumers were left: %v", left)
	}
}

func TestCopyOfAStreamAtItsSizeLimitKeepsEveryMessage(t *testing.T) {
	p := newPair(t)
	limited := orders()
	limited.MaxBytes = 10_000
	p.source.Stream(limited)
	p.fill(1, 200)
	exits(t, 0, p.byFlags("copy"))
	p.expect(int(p.source.Info("ORDERS").State.FirstSeq), 200)
}

func TestCopyOfAStoreLeavesNoChunks(t *testing.T) {
	s := newStores(t, "B", 0)
	flags := []string{"OBJ_A", "--target-stream", "OBJ_B", "--from", s.sourceURL, "--to", s.targetURL}
	for version := 1; version <= 2; version++ {
		s.put("image", version, 300<<10)
		exits(t, 0, append([]string{"copy"}, flags...))
		s.expect(map[string]int{"image": version}, 0)
		exits(t, 0, append([]string{"verify"}, flags...), "matches: 4 messages")
	}
}

func TestADryRunWritesNothingAnywhere(t *testing.T) {
	p := newPair(t)
	p.source.Stream(orders())
	p.source.Stream(jetstream.StreamConfig{Name: "NOTICES", Subjects: []string{"notices.>", "choria.>"}})
	p.source.Publish("orders.new", nats.Header{"Sender": {"n1"}}, []byte("1"))
	folder := t.TempDir()
	config := p.config("target_subject_prefix: east", "inspect_header: Sender", "inspect_duration: 1h", "advisory: {subject: notices.%s}",
		"leader_election_name: fleet", "on_error: dead_letter", "dead_letter: {file: "+filepath.Join(folder, "letters")+"}") +
		"state_store: " + filepath.Join(folder, "state") + "\nheartbeats: {url: " + p.sourceURL + ", interval: 1s, subjects: [{subject: notices.beat}]}\n"
	before := everything(t, p.source, p.target)

	exits(t, 0, byFile(t, "copy", config, "--dry-run"), `would copy.* subject=east.orders.new`, "would create the target")
	sr := replicate(t, config, "--dry-run")
	sr.WaitOutput(`would copy.* subject=east.orders.new`)
	sr.Stop()
	if after := everything(t, p.source, p.target); after != before {
		t.Errorf("the sites were\n%sand are\n%s", before, after)
	}
	if files, err := os.ReadDir(folder); len(files) > 0 || err != nil {
		t.Errorf("files were written: %v %v", files, err)
	}
}

func TestADryRunStartsWhereTheFlowStands(t *testing.T) {
	p := ordersPair(t, 10)
	exits(t, 0, byFile(t, "copy", p.config()))
	p.fill(11, 13)
	for range 2 {
		exits(t, 0, byFile(t, "copy", p.config(), "--dry-run"), "would copy 3 messages")
	}
	exits(t, 0, byFile(t, "copy", p.config()), "copied 3 messages")
}

func TestRateLimitHoldsAFlowBack(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"200", "20KB", "{messages: 5000, bytes: 20KB}"} {
		t.Run(limit, func(t *testing.T) {
			p := ordersPair(t, 300)
			began := time.Now()
			exits(t, 0, byFile(t, "copy", p.config("rate_limit: "+limit)))
			if took := time.Since(began); took < 1400*time.Millisecond {
				t.Errorf("300 messages of 100 bytes took only %v", took)
			}
			p.expect(1, 300)
		})
	}
}

func TestDiscoveryFollowsMatchingStreams(t *testing.T) {
	p := newPair(t)
	add := func(name string, retention jetstream.RetentionPolicy) {
		p.source.Stream(jetstream.StreamConfig{Name: name, Subjects: []string{name}, Retention: retention})
		p.source.Fill(name, 1, 5, 10)
	}
	add("ORDERS_EU", jetstream.LimitsPolicy)
	add("ORDERS_TMP1", jetstream.LimitsPolicy)
	add("ORDERS_QUEUE", jetstream.WorkQueuePolicy)
	config := srtest.Config("EAST", srtest.Flow("*", p.sourceURL, p.targetURL, `exclude: ["*_TMP*"]`, "leader_election_name: fleet"))
	replicate(t, config)
	p.target.Expect("ORDERS_EU", "", 1, 5)
	exits(t, 0, byFile(t, "verify", config), "ORDERS_EU matches: 5")
	exits(t, 0, byFile(t, "check", config), "it matches 1 stream$")

	p.source.DeleteStream("ORDERS_EU")
	add("ORDERS_US", jetstream.LimitsPolicy)
	p.target.Expect("ORDERS_US", "", 1, 5)
	exits(t, 0, byFile(t, "verify", config, "ORDERS_US"), "ORDERS_US matches: 5")
	var names []string
	for name := range p.target.JS.StreamNames(t.Context()).Name() {
		names = append(names, name)
	}
	if len(names) != 2 || p.target.Count("ORDERS_EU") != 5 || p.source.Count("ORDERS_QUEUE") != 5 {
		t.Errorf("the target has %v, and the queue %d messages", names, p.source.Count("ORDERS_QUEUE"))
	}
}

func TestCopyTakesAPattern(t *testing.T) {
	p := ordersPair(t, 5)
	exits(t, 0, []string{"copy", "ORD*", "--from", p.sourceURL, "--to", p.targetURL}, "copied 5")
	exits(t, 1, []string{"copy", "ORD*", "--exclude", "*S", "--from", p.sourceURL, "--to", p.targetURL}, "no stream matches")
}
