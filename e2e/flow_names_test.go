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
