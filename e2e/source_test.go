package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/jsm.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func retentions() []jetstream.RetentionPolicy {
	return []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy, jetstream.WorkQueuePolicy}
}

func ordersWith(retention jetstream.RetentionPolicy) jetstream.StreamConfig {
	cfg := orders()
	cfg.Retention = retention
	return cfg
}

func TestQueueSourcesAreConsumedOnlyOnceCopied(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions()[1:] {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			p.target.Stream(batched(orders()))
			link := p.linkTo("target", 0)
			sr := p.replicate()
			p.waitStarted()
			p.fill(1, 100)
			p.expect(1, 100)

			link.Silence()
			sent := link.Sent()
			p.fill(101, 1500)
			natstest.Eventually(t, natstest.Patience, "copies on the link", func() bool { return link.Sent() > sent+1000 })
			sr.Kill()
			link.Cut()
			link.Heal()

			p.replicate()
			p.expect(1, 1500)
			natstest.Eventually(t, natstest.Patience, "an empty source", func() bool { return p.source.Count("ORDERS") == 0 })
		})
	}
}

func TestSourceThatIsFedByAnotherStream(t *testing.T) {
	t.Parallel()
	origin := &jetstream.StreamSource{Name: "ORIGIN"}
	for name, cfg := range map[string]jetstream.StreamConfig{
		"mirror":  {Name: "ORDERS", Mirror: origin},
		"sourced": {Name: "ORDERS", Sources: []*jetstream.StreamSource{origin}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(jetstream.StreamConfig{Name: "ORIGIN", Subjects: []string{"orders.>"}})
			p.source.Stream(cfg)
			p.fill(1, 50)
			p.replicate()
			p.expect(1, 50)
			p.source.Fill("orders.unseen", 51, 60, 50)
			p.expect(1, 60)
			requireNone(t, p.target.Messages("ORDERS", ""), "Nats-Stream-Source")
		})
	}
}

func TestMissingSourceIsWaitedFor(t *testing.T) {
	p := newPair(t)
	sr := p.replicate()
	sr.WaitOutput("ORDERS", "(?i)wait|not found|missing|not exist")
	p.source.Stream(orders())
	p.fill(1, 10)
	p.expect(1, 10)
}

// replaceSource copies payloads 1 to 20, replaces the source, and requires what is published after that, once.
// prepare is called when the source holds 1 to 10, and returns what replaces it.
func replaceSource(t *testing.T, prepare func(*pair) (replace func())) {
	t.Parallel()
	for name, c := range map[string]struct {
		stopped bool
		last    int
	}{
		"running":                         {false, 60},
		"stopped, and now shorter":        {true, 23},
		"stopped, and past the old place": {true, 60},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 10)
			sr := p.replicate()
			p.expect(1, 10)
			replace := prepare(p)
			p.fill(11, 20)
			p.expect(1, 20)

			if c.stopped {
				sr.Stop()
			}
			replace()
			p.fill(21, c.last)
			if c.stopped {
				p.replicate()
			}
			p.expect(1, c.last)
		})
	}
}

func TestSourceRecreated(t *testing.T) {
	replaceSource(t, func(p *pair) func() {
		return func() {
			p.source.DeleteStream("ORDERS")
			p.source.Stream(orders())
		}
	})
}

// The stream keeps its creation time, and hands out sequences 11 to 20 again.
func TestSourceRestoredFromACopyOfItsDisk(t *testing.T) {
	replaceSource(t, func(p *pair) func() { return backUpDisk(p.t, p.source) })
}

func backUpDisk(t *testing.T, site *natstest.Site) (restore func()) {
	store, backup := filepath.Join(site.Nodes[0].Dir, "jetstream"), t.TempDir()
	site.Stop()
	natstest.Must(t, os.CopyFS(backup, os.DirFS(store)))
	site.Start()
	return func() {
		site.Stop()
		natstest.Must(t, errors.Join(os.RemoveAll(store), os.CopyFS(store, os.DirFS(backup))))
		site.Start()
	}
}

// The stream gets a new creation time, and still holds 1 to 10.
func TestSourceRestoredFromASnapshot(t *testing.T) {
	replaceSource(t, func(p *pair) func() {
		manager, err := jsm.New(p.source.Conn, jsm.WithTimeout(natstest.Patience))
		natstest.Must(p.t, err)
		stream, err := manager.LoadStream("ORDERS")
		natstest.Must(p.t, err)
		backup := p.t.TempDir()
		_, err = stream.SnapshotToDirectory(p.t.Context(), backup)
		natstest.Must(p.t, err)
		return func() {
			p.source.DeleteStream("ORDERS")
			_, _, err := manager.RestoreSnapshotFromDirectory(p.t.Context(), "ORDERS", backup)
			natstest.Must(p.t, err)
		}
	})
}

func TestMessagesTakenByRetentionAreReportedAndCounted(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.MaxMsgs = 100
	p.source.Stream(cfg)
	p.target.Stream(batched(orders()))
	p.fill(1, 70)
	sr := p.replicate()
	p.expect(1, 70)
	sr.Stop()

	p.fill(71, 345)
	port, monitor := srtest.Monitor(t)
	sr = replicate(t, p.config()+monitor)
	sr.WaitOutput("level=WARN", `\b71\b`, `\b245\b`)
	p.target.WaitFor("ORDERS", 170)
	natstest.Must(t, natstest.Audit(p.target.Numbers("ORDERS", "")[70:], 246, 345))
	if missed := srtest.Scrape(t, port)["replicator_missed_messages"]; missed != 175 {
		t.Errorf("counted %v missed messages, want 175", missed)
	}
}

func TestInteriorDeletesRaiseNoAlarm(t *testing.T) {
	p := ordersPair(t, 5)
	sr := p.replicate()
	p.expect(1, 5)
	sr.Stop()

	for n := 6; n <= 10; n++ {
		p.source.Publish("orders.new", nil, []byte("deleted"))
		natstest.Must(t, ordersOn(t, p.source).DeleteMsg(t.Context(), p.source.Info("ORDERS").State.LastSeq))
		p.fill(n, n)
	}
	sr = p.replicate()
	p.expect(1, 10)
	sr.Stop()
	if line := sr.Line(alarm); line != "" {
		t.Errorf("logged %s", line)
	}
}

func TestDeletedConsumersAreRepaired(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions() {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			p.target.Stream(batched(orders()))
			p.replicate()
			p.waitStarted()
			p.fill(1, 20)
			p.expect(1, 20)

			for _, name := range consumers(t, p.source) {
				if err := p.source.JS.DeleteConsumer(t.Context(), "ORDERS", name); !errors.Is(err, jetstream.ErrConsumerNotFound) {
					natstest.Must(t, err)
				}
			}
			p.waitStarted()
			p.fill(21, 40)
			p.expect(1, 40)
		})
	}
}

func TestDurableDeletedAloneIsRepaired(t *testing.T) {
	p := ordersPair(t, 20)
	p.replicate()
	p.expect(1, 20)
	natstest.Must(t, p.source.JS.DeleteConsumer(t.Context(), "ORDERS", durable))
	p.waitStarted()
	p.fill(21, 40)
	p.expect(1, 40)
}

func TestEditedFilterTakesEffectWithNoRepeat(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions() {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			p.target.Stream(batched(orders()))
			sr := p.replicate("filter_subject: orders.a")
			p.waitStarted()
			p.source.Fill("orders.a", 1, 10, 50)
			p.expect(1, 10)
			sr.Stop()

			p.source.Fill("orders.a", 11, 15, 50)
			sr = p.replicate("filter_subject: orders.*")
			p.expect(1, 15)
			p.source.Fill("orders.b", 16, 20, 50)
			p.source.Fill("orders.a", 21, 25, 50)
			p.expect(1, 25)
			sr.Kill()

			p.source.Fill("orders.b", 26, 30, 50)
			p.replicate("filter_subject: orders.b")
			p.expect(1, 30)
			p.source.Publish("orders.a", nil, []byte("no longer selected"))
			p.source.Fill("orders.b", 31, 35, 50)
			p.expect(1, 35)
			if !slices.Contains(consumers(t, p.source), durable) {
				t.Errorf("the source has consumers %v, want %s among them", consumers(t, p.source), durable)
			}
		})
	}
}

func TestRecreatedSourceIsCopiedWholeWhateverTheStartSetting(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		retention jetstream.RetentionPolicy
		settings  []string
	}{
		"start_at_end":  {jetstream.LimitsPolicy, []string{"start_at_end: true"}},
		"ephemeral":     {jetstream.LimitsPolicy, []string{"start_at_end: true", "ephemeral: true"}},
		"one at a time": {jetstream.LimitsPolicy, []string{"start_at_end: true", "no_target_create: true"}},
		"a work queue":  {jetstream.WorkQueuePolicy, nil},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(c.retention))
			p.target.Stream(orders())
			sr := p.replicate(c.settings...)
			natstest.Eventually(t, natstest.Patience, "the flow to start", func() bool {
				p.source.Publish("orders.probe", nil, nil)
				return p.target.Count("ORDERS") > 0
			})
			p.fill(1, 10)
			p.target.Expect("ORDERS", "orders.new", 1, 10)
			sr.Kill()

			p.source.DeleteStream("ORDERS")
			p.source.Stream(ordersWith(c.retention))
			p.fill(11, 60)
			p.replicate(c.settings...)
			p.target.Expect("ORDERS", "orders.new", 1, 60)
		})
	}
}

func TestRetentionOvertakesARunningFlow(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions() {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			cfg := ordersWith(retention)
			cfg.MaxMsgs = 100
			p.source.Stream(cfg)
			p.target.Stream(batched(orders()))
			link := p.linkTo("source", 0)
			sr := p.replicate()
			p.waitStarted()
			p.fill(1, 70)
			p.expect(1, 70)

			link.Refuse()
			p.fill(71, 345)
			link.Heal()
			sr.WaitOutput("level=WARN", `=71\b`, `=245\b`)
			p.target.WaitFor("ORDERS", 170)
			natstest.Must(t, natstest.Audit(p.target.Numbers("ORDERS", "")[70:], 246, 345))
		})
	}
}
