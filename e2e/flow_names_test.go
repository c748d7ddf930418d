package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const belongsToAnother = "consumer SR_EAST .*belongs to.*give this flow another name"

// movedQueue is a pair whose flow has moved payloads 1 to 5 out of a queue, in which 6 to 10 now wait.
func movedQueue(t *testing.T, retention jetstream.RetentionPolicy) *pair {
	p := newPair(t)
	p.source.Stream(ordersWith(retention))
	p.target.Stream(orders())
	exits(t, 0, byFile(t, "copy", p.config(), "--move"))
	p.fill(1, 5)
	exits(t, 0, byFile(t, "copy", p.config(), "--move"))
	p.fill(6, 10)
	return p
}

// asReleased leaves in the flow's checkpoint only what the first release knew of its owner.
func (p *pair) asReleased() {
	consumer, err := p.source.JS.Consumer(p.t.Context(), "ORDERS", durable)
	natstest.Must(p.t, err)
	cfg := consumer.CachedInfo().Config
	var saved checkpoint.Checkpoint
	natstest.Must(p.t, json.Unmarshal([]byte(cfg.Metadata[checkpoint.Key]), &saved))
	saved.Owner, saved.Confirmed.Address = checkpoint.Owner{}, ""
	cfg.Metadata[checkpoint.Key] = saved.String()
	_, err = p.source.JS.UpdateConsumer(p.t.Context(), "ORDERS", cfg)
	natstest.Must(p.t, err)
}

func TestASecondFlowIsRefusedTheConsumerOfAQueue(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		for name, c := range map[string]struct {
			site             string
			toHTTP, released bool
		}{
			"another site":                    {site: "WEST"},
			"another target":                  {site: "EAST"},
			"another kind of target":          {site: "EAST", toHTTP: true},
			"another site, released position": {site: "WEST", released: true},
		} {
			t.Run(retention.String()+", "+name, func(t *testing.T) {
				p := movedQueue(t, retention)
				if c.released {
					p.asReleased()
				}
				other := natstest.Server(t)
				other.Stream(orders())
				url := other.URL()
				if c.toHTTP {
					endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
					t.Cleanup(endpoint.Close)
					url = endpoint.URL
				}
				second := srtest.Config(c.site, srtest.Flow("ORDERS", p.sourceURL, url, "name: EAST"))
				exits(t, 1, byFile(t, "check", second), belongsToAnother)
				exits(t, 1, byFile(t, "copy", second, "--move"), belongsToAnother)

				exits(t, 0, byFile(t, "copy", p.config(), "--move"))
				p.expect(1, 10)
				if c.site != "EAST" {
					exits(t, 2, byFile(t, "verify", second), belongsToAnother)
				}
			})
		}
	}
}

func TestAFlowKeepsItsQueuesConsumerWhenItsTargetChanges(t *testing.T) {
	t.Parallel()
	recreate := func(p *pair) {
		p.target.DeleteStream("ORDERS")
		p.target.Stream(orders())
	}
	for name, c := range map[string]struct {
		change func(*pair)
		first  int
	}{
		"another URL":                    {func(p *pair) { p.linkTo("target", 0) }, 1},
		"recreated":                      {recreate, 6},
		"another URL, released position": {func(p *pair) { p.asReleased(); p.linkTo("target", 0) }, 1},
		"recreated, released position":   {func(p *pair) { p.asReleased(); recreate(p) }, 6},
	} {
		t.Run(name, func(t *testing.T) {
			p := movedQueue(t, jetstream.InterestPolicy)
			c.change(p)
			exits(t, 0, byFile(t, "check", p.config()))
			exits(t, 0, byFile(t, "copy", p.config()))
			p.expect(c.first, 10)
		})
	}
}

func TestARenamedFlowDoesNotCopyEverythingAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		site     string
		settings []string
	}{
		"flow":           {"EAST", []string{"name: new"}},
		"site":           {"WEST", nil},
		"ephemeral flow": {"WEST", []string{"ephemeral: true"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 10)
			exits(t, 0, byFile(t, "copy", p.config()))
			p.fill(11, 15)
			renamed := func(more ...string) string {
				return srtest.Config(c.site, srtest.Flow("ORDERS", p.sourceURL, p.targetURL, append(more, c.settings...)...))
			}
			const refusal = "copies by flow EAST/EAST.*would repeat.*start_sequence: 11"
			exits(t, 1, byFile(t, "check", renamed()), refusal)
			exits(t, 1, byFile(t, "copy", renamed()), refusal)
			p.expect(1, 10)

			for _, command := range []string{"check", "copy", "verify"} {
				exits(t, 0, byFile(t, command, renamed("start_sequence: 11")))
			}
			p.expect(1, 15)
		})
	}
}

func TestARenamedFlowIsRefusedThoughTheNewestCopyHasNoOriginal(t *testing.T) {
	p := ordersPair(t, 10)
	exits(t, 0, byFile(t, "copy", p.config()))
	natstest.Must(t, ordersOn(t, p.source).DeleteMsg(t.Context(), 10))
	exits(t, 1, byFile(t, "copy", p.config("name: new")), "would repeat.*start_sequence: 11")
}

func TestAFlowIsRefusedTheOldToolsCopiesUnderAnotherName(t *testing.T) {
	p := ordersPair(t, 2)
	p.target.Stream(orders())
	p.oldCopy(1)
	exits(t, 1, byFile(t, "copy", p.config("name: new")), "would repeat.*start_sequence: 2")
}

func TestFlowsThatRepeatNothingShareASourceAndATarget(t *testing.T) {
	p := ordersPair(t, 5)
	p.source.Fill("orders.paid", 6, 8, 10)
	for _, settings := range [][]string{
		{"name: new", "filter_subject: orders.new"},
		{"name: paid", "filter_subject: orders.paid"},
		{"name: all", "target_subject_prefix: east"},
	} {
		exits(t, 0, byFile(t, "check", p.config(settings...)))
		exits(t, 0, byFile(t, "copy", p.config(settings...)))
	}
	p.target.Expect("ORDERS", "orders.>", 1, 8)
	p.target.Expect("ORDERS", "east.>", 1, 8)
}
