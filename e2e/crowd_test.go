package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// The flow's last copies lie behind very many of another writer's, and it was killed before it saved its position.
func TestUnsavedCopiesBehindAnotherWritersBacklog(t *testing.T) {
	const foreign = 51_000
	own := func(n int) string { return fmt.Sprint("orders.east.", n) }
	drop := func(p *pair, site *natstest.Site, seq uint64) {
		stream, err := site.JS.Stream(p.t.Context(), "ORDERS")
		natstest.Must(p.t, err)
		natstest.Must(p.t, stream.DeleteMsg(p.t.Context(), seq))
	}
	for name, c := range map[string]struct {
		subject   func(n int) string
		before    string
		meanwhile func(*pair)
		missing   int
		readsAll  bool
	}{
		"each message has a subject of its own": {subject: own},
		"few subjects":                          {subject: func(n int) string { return own(n % 3) }},
		"the first unsaved copy was deleted":    {subject: own, meanwhile: func(p *pair) { drop(p, p.target, 4) }, missing: 4, readsAll: true},
		"its source message was deleted":        {subject: own, meanwhile: func(p *pair) { drop(p, p.source, 4) }, readsAll: true},
		"the flow used to pass over messages":   {subject: own, before: "max_age: 1h", readsAll: true},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			link := p.linkTo("target", 0)
			copyMore := func(first, last int, setting string) {
				for n := first; n <= last; n++ {
					p.source.Publish(c.subject(n), nil, natstest.Payload(n, 100))
				}
				sr := p.replicate(setting)
				natstest.Eventually(t, natstest.Patience, "the copies", func() bool { return p.target.Newest("ORDERS", "orders.east.>") == last })
				sr.Stop()
			}
			copyMore(1, 3, c.before)
			durable, err := p.source.JS.Consumer(t.Context(), "ORDERS", "SR_EAST")
			natstest.Must(t, err)
			copyMore(4, 700, c.before)
			natstest.Must(t, p.source.JS.DeleteConsumer(t.Context(), "ORDERS", "SR_EAST"))
			_, err = p.source.JS.CreateConsumer(t.Context(), "ORDERS", durable.CachedInfo().Config)
			natstest.Must(t, err)
			p.target.Fill("orders.west", 1, foreign, 16)
			if c.meanwhile != nil {
				c.meanwhile(p)
			}

			before := link.Received()
			copyMore(701, 703, "")
			if read := link.Received() - before; read > 50*foreign != c.readsAll {
				t.Errorf("%d bytes were read from the target", read)
			}
			numbers := p.target.Numbers("ORDERS", "orders.east.>")
			if c.missing > 0 {
				numbers = slices.Insert(numbers, c.missing-1, c.missing)
			}
			natstest.Must(t, natstest.Audit(numbers, 1, 703))
		})
	}
}

func TestSitesOverfillTheQueueOfTheirTarget(t *testing.T) {
	t.Parallel()
	const sites, each = 3, 4000
	source, target := natstest.Server(t), natstest.Server(t, natstest.JetStream("max_buffered_msgs: 200"))
	source.Stream(orders())
	source.Fill("orders.new", 1, each, 100)
	target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"sites.>"}, AllowBatchPublish: true})
	for i := range sites {
		replicate(t, srtest.Config(fmt.Sprint("SITE", i), srtest.Flow("ORDERS", source.URL(), target.URL(), fmt.Sprint("target_subject_prefix: sites.", i))))
	}
	for i := range sites {
		target.Expect("ORDERS", fmt.Sprintf("sites.%d.>", i), 1, each)
	}
}

func TestLongBacklogIsWrittenStraightToTheLeader(t *testing.T) {
	t.Parallel()
	const count, size = 100, 400_000
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	p.source.Fill("orders.new", 1, count, size)
	p.target.Stream(batched(orders()))
	var urls []string
	links := map[*natstest.Node]*natstest.Link{}
	for _, node := range p.target.Nodes {
		links[node] = natstest.NewLink(t, 0, node.Addr)
		urls = append(urls, links[node].URL())
	}
	p.targetURL = strings.Join(urls, ",")
	p.replicate()
	p.expect(1, count)
	if sent := links[p.target.Leader("ORDERS")].Sent(); sent < count*size {
		t.Errorf("the leader was sent %d of %d bytes", sent, count*size)
	}
}

// The message after the last confirmed copy is selected now, but was passed over before the filter was widened.
func TestUnsavedCopiesBehindAnotherWritersBacklogAfterTheFilterWasWidened(t *testing.T) {
	p := ordersPair(t, 3)
	p.source.Fill("orders.other", 1, 2, 10)
	sr := p.replicate("filter_subject: orders.new")
	natstest.Eventually(t, natstest.Patience, "the position to pass the other subject", func() bool {
		position, err := p.source.JS.Consumer(t.Context(), "ORDERS", durable)
		return err == nil && position.CachedInfo().Delivered.Stream == 5
	})
	sr.Stop()
	exits(t, 0, byFile(t, "copy", p.config()), "copied 0 messages")
	saved, err := p.source.JS.Consumer(t.Context(), "ORDERS", durable)
	natstest.Must(t, err)

	p.fill(4, 10)
	exits(t, 0, byFile(t, "copy", p.config()), "copied 7 messages")
	natstest.Must(t, p.source.JS.DeleteConsumer(t.Context(), "ORDERS", durable))
	_, err = p.source.JS.CreateConsumer(t.Context(), "ORDERS", saved.CachedInfo().Config)
	natstest.Must(t, err)
	p.target.Fill("orders.west", 1, 51_000, 16)
	p.fill(11, 11)
	p.replicate()
	p.target.Expect("ORDERS", "orders.new", 1, 11)
}
