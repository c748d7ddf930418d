package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// prefixedPair has users that may subscribe to no inbox but their own. Any denial fails the test.
func prefixedPair(t *testing.T) *pair {
	t.Parallel()
	const permissions = `{subscribe: ["replies.sr.>", "choria.stream-replicator.>", "$JS.EVENT.>", "sr.>", "_SR.>", "$SR.STATUS.>"]}`
	p := &pair{t: t}
	p.source, p.sourceURL = restrictedSite(t, "", permissions)
	p.target, p.targetURL = restrictedSite(t, "", permissions)
	p.sourceURL += "?inbox_prefix=replies.sr"
	p.targetURL += "?inbox_prefix=replies.sr"
	return p
}

func TestAnInboxPrefixServesAFleet(t *testing.T) {
	p := prefixedPair(t)
	p.source.Stream(orders())
	p.source.Stream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: jetstream.WorkQueuePolicy})
	p.source.Stream(jetstream.StreamConfig{Name: "NODES", Subjects: []string{"nodes.>"}})
	p.source.Stream(jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}})
	p.fill(1, 5000)
	p.source.Fill("jobs.new", 1, 100, 10)
	p.source.Fill("nodes.a", 1, 10, 10)
	const elected = "leader_election_name: fleet"
	config := srtest.Config("EAST",
		srtest.Flow("ORDERS", p.sourceURL, p.targetURL, elected),
		srtest.Flow("JOBS", p.sourceURL, p.targetURL, elected),
		srtest.Flow("NODES", p.sourceURL, p.targetURL, elected, "inspect_subject_token: 2", "inspect_duration: 1h",
			`advisory: {subject: "events.%s", reliable: true}`),
	) + fmt.Sprintf("heartbeats: {url: %q, leader_election: true, subjects: [{subject: events.beat}]}\n", p.sourceURL)

	first := replicate(t, config)
	p.expect(1, 5000)
	p.target.Expect("JOBS", "", 1, 100)
	p.target.WaitFor("NODES", 1)
	p.source.WaitFor("EVENTS", 2)
	second := replicate(t, config)
	first.Stop()
	p.fill(5001, 5100)
	p.source.Fill("nodes.b", 11, 11, 10)
	p.expect(1, 5100)
	p.target.WaitFor("NODES", 2)
	second.Stop()
	exits(t, 0, byFile(t, "check", config))
	exits(t, 0, p.byFlags("verify"))
}

func TestAnInboxPrefixServesAReplica(t *testing.T) {
	p := prefixedPair(t)
	p.source.Stream(orders())
	p.fill(1, 5000)
	sr := p.replicate("replica: true")
	p.expect(1, 5000)
	p.fill(5001, 5100)
	p.expect(1, 5100)
	sr.Stop()
}

func TestCutoverSeesAFlowWithAnotherInboxPrefix(t *testing.T) {
	t.Parallel()
	asAdmin := strings.NewReplacer("sr:sr@", "admin:admin@", "?inbox_prefix=replies.sr", "").Replace
	writing := func(p *pair, args ...string) string {
		return decode[handedOver](p.t, exits(p.t, 0, p.byFlags("cutover", append(args, "--json")...))).Streams[0].FlowWriting
	}

	t.Run("by the target's record", func(t *testing.T) {
		p := prefixedPair(t)
		p.source.Stream(orders())
		p.fill(1, 5)
		sr := p.replicate("ephemeral: true")
		p.expect(1, 5)
		p.sourceURL, p.targetURL = asAdmin(p.sourceURL), asAdmin(p.targetURL)
		if got := writing(p); got != "yes" {
			t.Errorf("flow_writing is %s", got)
		}
		sr.Stop()
		handOverSoon(t, p.config())
		natstest.Must(t, ordersApplication().declare(t, p.target))
	})

	t.Run("by the checkpoint", func(t *testing.T) {
		p := prefixedPair(t)
		p.source.Stream(orders())
		p.target.Stream(orders())
		p.fill(1, 5)
		p.replicate("no_target_create: true")
		p.expect(1, 5)
		natstest.Eventually(t, natstest.Patience, "the checkpoint", func() bool {
			consumer, err := p.source.JS.Consumer(t.Context(), "ORDERS", durable)
			return err == nil && strings.Contains(consumer.CachedInfo().Config.Metadata[checkpoint.Key], "replies.sr")
		})
		p.sourceURL, p.targetURL = asAdmin(p.sourceURL), asAdmin(p.targetURL)
		if got := writing(p); got != "yes" {
			t.Errorf("flow_writing is %s", got)
		}
	})

	t.Run("from a prefix of its own", func(t *testing.T) {
		p := ordersPair(t, 5)
		p.replicate()
		p.expect(1, 5)
		p.targetURL += "?inbox_prefix=operator"
		if got := writing(p); got != "yes" {
			t.Errorf("flow_writing is %s", got)
		}
	})

	t.Run("or cannot tell", func(t *testing.T) {
		t.Parallel()
		p := &pair{t: t, source: natstest.Server(t)}
		p.sourceURL = p.source.URL()
		p.source.Stream(orders())
		p.fill(1, 5)
		target, restricted := restrictedSite(t, "hidden.sr-writes", `{publish: {deny: ["hidden.>"]}}`)
		p.target, p.targetURL = target, asAdmin(restricted)+"?inbox_prefix=hidden"
		p.replicate()
		p.expect(1, 5)
		p.targetURL = restricted
		if got := writing(p); got != "unknown" {
			t.Errorf("flow_writing is %s", got)
		}
	})
}
