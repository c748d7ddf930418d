// Package e2e tests sr as its users run it: a process between real servers.
package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

var programs srtest.Builder

func TestMain(m *testing.M) {
	defer programs.Remove()
	m.Run()
}

// start runs sr with these arguments.
func start(t *testing.T, args ...string) *srtest.Process {
	t.Helper()
	return srtest.Start(t, nil, programs.SR(t), args...)
}

// replicate runs sr replicate on the text of a configuration.
func replicate(t *testing.T, config string, args ...string) *srtest.Process {
	t.Helper()
	return start(t, append([]string{"replicate", "--config", srtest.File(t, "sr.yaml", config)}, args...)...)
}

// pair is the usual scene: the site EAST copies stream ORDERS from one place to another.
type pair struct {
	t              *testing.T
	source, target *natstest.Site
	// sourceURL and targetURL are how sr reaches them; a test may point one at a link.
	sourceURL, targetURL string
}

// newPair starts two servers with no streams, and makes the test parallel.
func newPair(t *testing.T) *pair {
	t.Helper()
	t.Parallel()
	return pairOf(t, natstest.Server(t), natstest.Server(t))
}

// ordersPair is newPair with a plain ORDERS on the source, which holds payloads 1 to count.
func ordersPair(t *testing.T, count int) *pair {
	t.Helper()
	p := newPair(t)
	p.source.Stream(orders())
	p.fill(1, count)
	return p
}

func pairOf(t *testing.T, source, target *natstest.Site) *pair {
	return &pair{t: t, source: source, target: target, sourceURL: source.URL(), targetURL: target.URL()}
}

func orders() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}
}

// batched is a target that takes fast batches from the first copy on, and not only once the flow is behind.
func batched(cfg jetstream.StreamConfig) jetstream.StreamConfig {
	cfg.AllowBatchPublish = true
	return cfg
}

// config is the text of a configuration with the pair's flow, and these settings in it.
func (p *pair) config(settings ...string) string {
	return srtest.Config("EAST", srtest.Flow("ORDERS", p.sourceURL, p.targetURL, settings...))
}

// replicate runs sr on that configuration.
func (p *pair) replicate(settings ...string) *srtest.Process {
	p.t.Helper()
	return replicate(p.t, p.config(settings...))
}

// fill stores payloads first to last on the source.
func (p *pair) fill(first, last int) {
	p.t.Helper()
	p.source.Fill("orders.new", first, last, 100)
}

// expect waits until the target holds exactly payloads first to last.
func (p *pair) expect(first, last int) {
	p.t.Helper()
	p.target.Expect("ORDERS", "", first, last)
}
