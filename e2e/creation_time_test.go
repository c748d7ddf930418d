//go:build integration

package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// A lone server of 2.10 or 2.12 that edits a stream writes down the time of its own start
// as the stream's creation time, and reports that from its next start on.

func restart(site *natstest.Site) {
	site.Stop()
	site.Start()
}

// editAndRestart moves the creation time of ORDERS to that of the restart before.
func editAndRestart(t *testing.T, site *natstest.Site) {
	t.Helper()
	before := site.Info("ORDERS")
	before.Config.Description = "edited"
	_, err := site.JS.UpdateStream(t.Context(), before.Config)
	natstest.Must(t, err)
	restart(site)
	if site.Info("ORDERS").Created.Equal(before.Created) {
		t.Fatal("the stream's creation time has not moved")
	}
}

func TestIntegrationSourceWhoseCreationTimeMovesIsTheSameStream(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		for name, c := range map[string]struct {
			// early is how many of the ten payloads are older than the new creation time.
			early int
			// running keeps sr up through the second restart.
			running bool
			setting string
		}{
			"all messages are newer":          {0, false, "ephemeral: false"},
			"all messages are newer, running": {0, true, "ephemeral: false"},
			"some are older":                  {5, false, "ephemeral: false"},
			"all are older":                   {10, false, "ephemeral: false"},
			"ephemeral, all are newer":        {0, false, "ephemeral: true"},
			"ephemeral, some are older":       {5, false, "ephemeral: true"},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				p := pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t))
				p.source.Stream(orders())
				p.fill(1, c.early)
				restart(p.source)
				p.fill(c.early+1, 10)
				sr := p.replicate(c.setting)
				p.expect(1, 10)
				if !c.running {
					sr.Stop()
				}

				editAndRestart(t, p.source)
				p.fill(11, 11)
				if !c.running {
					p.replicate(c.setting)
				}
				p.expect(1, 11)
				exits(t, 0, byFile(t, "verify", p.config(c.setting)), "matches: 11 messages")
			})
		}
	})
}

func TestIntegrationCopyGoesOnAfterTheSourcesCreationTimeMoves(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		p := pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t))
		p.source.Stream(orders())
		p.fill(1, 5)
		restart(p.source)
		p.fill(6, 10)
		exits(t, 0, p.byFlags("copy"))
		editAndRestart(t, p.source)
		p.fill(11, 11)
		exits(t, 0, p.byFlags("copy"), "copied 1 ")
		p.expect(1, 11)
	})
}

func TestIntegrationTargetWhoseCreationTimeMovesIsTheSameStream(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		for name, c := range map[string]struct {
			retention jetstream.RetentionPolicy
			purged    bool
		}{
			"limits":     {jetstream.LimitsPolicy, false},
			"purged":     {jetstream.LimitsPolicy, true},
			"work queue": {jetstream.WorkQueuePolicy, false},
			"interest":   {jetstream.InterestPolicy, false},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				p := pairOf(t, natstest.Server(t), natstest.Server(t, natstest.Binary(binary)))
				p.source.Stream(orders())
				cfg := ordersWith(c.retention)
				cfg.Duplicates = 100 * time.Millisecond // or it would hide a repeat
				p.target.Stream(cfg)
				consumer := startConsumer(t, p.target, "")
				p.fill(1, 10)
				sr := p.replicate()
				consumer.expect(1, 10)
				sr.Stop()
				if c.purged {
					natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
				}

				restart(p.target)
				editAndRestart(t, p.target)
				p.fill(11, 11)
				sr = p.replicate()
				consumer.expect(1, 11)
				if line := sr.Line("recreated|restored"); line != "" {
					t.Errorf("logged %s", line)
				}
			})
		}
	})
}

func TestIntegrationTwoWayFlowOutlivesAMovedCreationTime(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		for name, early := range map[string]int{"all messages are newer": 0, "some are older": 2} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				old, other := natstest.Server(t, natstest.Binary(binary)), ringSite(t)
				old.Stream(orders())
				other.Stream(orders())
				old.Fill("orders.new", 1, early, 100)
				restart(old)
				old.Fill("orders.new", early+1, 3, 100)
				other.Fill("orders.new", 4, 5, 100)
				forth := srtest.Config("EAST", srtest.Flow("ORDERS", old.URL(), other.URL()))
				back := srtest.Config("WEST", srtest.Flow("ORDERS", other.URL(), old.URL()))
				// The flow back has yet to pass over the copies, which name their origin as it was.
				exits(t, 0, byFile(t, "copy", back))
				exits(t, 0, byFile(t, "copy", forth))

				editAndRestart(t, old)
				replicate(t, forth)
				replicate(t, back)
				newRing(t, "ORDERS", old, other).expect(1, 2, 3, 4, 5)
			})
		}
	})
}
