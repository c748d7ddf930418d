package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// failedOver gives the way back after a failover: from a promoted replica to its old primary. Both hold payloads 1 to 10.
func failedOver(t *testing.T) (back *pair, file string) {
	p := ordersPair(t, 10)
	p.promote(0, "--yes "+brief)
	return pairOf(t, p.target, p.source), filepath.Join(t.TempDir(), "stranded.jsonl")
}

func (p *pair) demote(status int, file, flags string, patterns ...string) {
	p.t.Helper()
	exits(p.t, status, byFile(p.t, "demote", p.config(asReplica), append(strings.Fields(flags), "--save", file)...), patterns...)
}

func expectSaved(t *testing.T, file string, want ...int) {
	t.Helper()
	text, err := os.ReadFile(file)
	natstest.Must(t, err)
	var got []int
	for line := range strings.Lines(string(text)) {
		var l deadletter.Letter
		natstest.Must(t, l.UnmarshalJSON([]byte(line)))
		got = append(got, natstest.Number(l.Body))
	}
	if !slices.Equal(got, want) {
		t.Errorf("saved %v, want %v", got, want)
	}
}

func TestADemotionSavesWhatOnlyTheOldPrimaryHas(t *testing.T) {
	p, file := failedOver(t)
	// By chance, both clusters have the same message at sequence 12.
	p.target.Fill("orders.new", 101, 103, 100)
	p.fill(11, 11)
	p.fill(102, 102)
	p.target.Publish("orders.marked", nats.Header{"Kept": {"yes"}}, natstest.Payload(104, 10))

	p.demote(0, file, brief, "save the 4 messages that only it has", "Nothing was changed")
	if _, err := os.Stat(file); err == nil || p.target.Count("ORDERS") != 14 {
		t.Fatal("the plan alone changed something")
	}
	p.demote(0, file, "--yes "+brief, `\(done\)`)
	p.demote(0, file, "--yes "+brief, "nothing to do")
	expectSaved(t, file, 101, 102, 103, 104)
	p.expectSame()

	replay := byFile(t, "admin dead-letters replay", p.config(asReplica), "--saved", file)
	exits(t, 0, replay, "Replayed 4 of 4")
	exits(t, 0, replay, "Replayed 0 of 4")
	if got := p.source.Numbers("ORDERS", ""); !slices.Equal(got[10:], []int{11, 102, 101, 102, 103, 104}) {
		t.Errorf("the source has %v", got)
	}
	p.follow()
	declareAt(t, p.source, orders())
}

func TestADemotionRefusesWhatItCannotDoSafely(t *testing.T) {
	p, file := failedOver(t)
	tr := startTraffic(t, p.target, 5*time.Millisecond)
	waitForCopyAfter(t, p.target, 0)
	p.demote(1, file, "--yes", "still written to", "nothing was demoted")
	tr.end()

	before := everything(t, p.target)
	p.demote(1, t.TempDir(), "--yes "+brief, "--save")
	natstest.Must(t, os.WriteFile(file, []byte("name: a configuration\n"), 0o600))
	p.demote(1, file, "--yes "+brief, "line 1 is not a dead letter")
	p.source.DeleteStream("ORDERS")
	p.demote(1, file, "--yes "+brief, "the source has no such stream")

	// The flow is the wrong way round, and would delete the primary.
	pairOf(t, p.target, p.source).copyReplica(0)
	p.demote(1, file, "--yes "+brief, "a replica of this very stream")
	if after := everything(t, p.target); after != before {
		t.Errorf("the target was %s, and is %s", before, after)
	}
}

func TestADemotionThatIsKilledSavesNothingTwice(t *testing.T) {
	p, file := failedOver(t)
	p.target.Fill("orders.new", 101, 103, 100)
	p.linkTo("source", 200*time.Millisecond) // the source is asked once more before the deletion
	sr := start(t, byFile(t, "demote", p.config(asReplica), "--yes", brief, "--save", file)...)
	natstest.Eventually(t, natstest.Patience, "the letters", func() bool {
		text, _ := os.ReadFile(file)
		return strings.Count(string(text), "\n") == 3
	})
	sr.Kill()
	if _, err := p.target.JS.Publish(t.Context(), "orders.late", nil); err == nil {
		t.Error("the stream took a write after it was saved")
	}

	p.sourceURL = p.source.URL()
	p.demote(0, file, "--yes "+brief)
	expectSaved(t, file, 101, 102, 103)
	p.expectSame()
}

func TestADemotionSavesWhatTheSourceMayHaveHad(t *testing.T) {
	p, file := failedOver(t)
	p.fill(11, 12)
	p.purgeSource(jetstream.WithPurgeSequence(3))
	p.deleteAtSource(5, 10)
	p.demote(0, file, "--yes "+brief, "may have had them too")
	expectSaved(t, file, 10)
	p.expectSame()
}

func TestADemotedAccountIsReplayedWithoutWhatItsServerMade(t *testing.T) {
	p := ordersPair(t, 2)
	p.source.Stream(jetstream.StreamConfig{Name: "COPY", Mirror: &jetstream.StreamSource{Name: "ORDERS"}})
	p.source.Stream(jetstream.StreamConfig{Name: "ALL", Subjects: []string{"all"}, Sources: []*jetstream.StreamSource{{Name: "ORDERS"}}})
	p.source.WaitFor("ALL", 2)
	exits(t, 0, p.migration("--yes"))
	p.fill(3, 3)
	p.source.WaitFor("ALL", 3)
	p.source.WaitFor("COPY", 3)
	p.source.Fill("all", 1, 1, 10)
	p.source.Stream(jetstream.StreamConfig{Name: "LATE"})
	p.source.Fill("LATE", 1, 3, 10)

	file := filepath.Join(t.TempDir(), "stranded.jsonl")
	back := []string{"*", "--from", p.targetURL, "--to", p.sourceURL}
	exits(t, 0, slices.Concat([]string{"demote", "--yes", brief, "--save", file}, back), "^keep +stream LATE.*\n.*nothing is saved of its 3 messages")
	p.source.Expect("LATE", "", 1, 3)

	otherNames := srtest.Config("WEST", srtest.Flow("*", p.targetURL, p.sourceURL, asReplica))
	exits(t, 1, byFile(t, "admin dead-letters replay", otherNames, "--saved", file), "as sr demote had")
	exits(t, 0, slices.Concat([]string{"admin", "dead-letters", "replay", "--saved", file}, back), "Replayed 2 of 4", "left out .* of COPY")
	p.target.Expect("COPY", "", 1, 3)
	p.target.Expect("ALL", "orders.new", 1, 3)
	p.target.Expect("ALL", "all", 1, 1)
}

func TestADemotionSavesAnIncrementThatTheSourceSeemsToHave(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.AllowMsgCounter = true
	p.source.Stream(cfg)
	increment := func(site *natstest.Site) { site.Publish("orders.count", nats.Header{"Nats-Incr": {"+1"}}, nil) }
	increment(p.source)
	p.promote(0, "--yes "+brief)
	increment(p.source)
	increment(p.target)
	p.promote(1, "--yes "+brief, "STRANDED at the source: up to 1 message")

	back, file := pairOf(t, p.target, p.source), filepath.Join(t.TempDir(), "stranded.jsonl")
	back.demote(0, file, "--yes "+brief, "save the 1 message that")
	exits(t, 1, byFile(t, "admin dead-letters replay", back.config(asReplica), "--saved", file), "add this one by hand")
}
