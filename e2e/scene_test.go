package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const (
	sourceHeader = "Choria-SR-Source"
	// durable is the consumer of a pair's flow.
	durable = "SR_EAST"
	// alarm matches a line of the terminal log that asks for attention.
	alarm = "level=(WARN|ERROR)"
)

// inBothPlacements runs a test with each value of target_initiated, given as a setting.
func inBothPlacements(t *testing.T, test func(t *testing.T, placement string)) {
	t.Parallel()
	t.Run("beside the source", func(t *testing.T) { test(t, "target_initiated: false") })
	t.Run("beside the target", func(t *testing.T) { test(t, "target_initiated: true") })
}

// linkTo makes sr reach one end, "source" or "target", through a new link.
func (p *pair) linkTo(end string, roundTrip time.Duration) *natstest.Link {
	site, url := p.end(end)
	link := site.Link(roundTrip)
	*url = link.URL()
	return link
}

func (p *pair) end(name string) (site *natstest.Site, url *string) {
	if name == "source" {
		return p.source, &p.sourceURL
	}
	return p.target, &p.targetURL
}

// waitStarted waits until the flow has settled where it starts.
func (p *pair) waitStarted() {
	p.t.Helper()
	p.target.Info("ORDERS")
	natstest.Eventually(p.t, natstest.Patience, "the durable", func() bool {
		return slices.Contains(consumers(p.t, p.source), durable)
	})
}

func (p *pair) updateTarget(change func(*jetstream.StreamConfig)) {
	p.t.Helper()
	cfg := p.target.Info("ORDERS").Config
	change(&cfg)
	_, err := p.target.JS.UpdateStream(p.t.Context(), cfg)
	natstest.Must(p.t, err)
}

func ordersOn(t *testing.T, site *natstest.Site) jetstream.Stream {
	t.Helper()
	var stream jetstream.Stream
	natstest.Retry(t, "finding ORDERS", func(ctx context.Context) (err error) {
		stream, err = site.JS.Stream(ctx, "ORDERS")
		return err
	})
	return stream
}

// consumers names the consumers of ORDERS.
func consumers(t *testing.T, site *natstest.Site) []string {
	t.Helper()
	var names []string
	lister := ordersOn(t, site).ConsumerNames(t.Context())
	for name := range lister.Name() {
		names = append(names, name)
	}
	natstest.Must(t, lister.Err())
	return names
}

func withLogin(url, login string) string { return strings.ReplaceAll(url, "://", "://"+login+"@") }
