package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestCopyDoesNotTakeACutLinkForTheEnd(t *testing.T) {
	const count, size = 40, 100_000
	p := ordersPair(t, 0)
	p.source.Fill("orders.new", 1, count, size)
	link := p.linkTo("source", 0)
	link.Limit(1_000_000)

	sr := start(t, p.byFlags("copy", "--json")...)
	p.target.WaitFor("ORDERS", 5)
	link.Cut()
	if p.target.Count("ORDERS") == count {
		t.Fatal("the copy had ended before the link was cut")
	}

	status := sr.Wait()
	result := decode[struct{ OK bool }](t, sr)
	copied := p.target.Count("ORDERS")
	finished := status == 0 && result.OK && copied == count
	failed := status == 1 && !result.OK
	if !finished && !failed {
		t.Fatalf("exit status %d and ok=%t, with %d of %d messages copied", status, result.OK, copied, count)
	}

	link.Limit(0)
	exits(t, 0, p.byFlags("copy"))
	p.expect(1, count)
}

func TestReplayDoesNotTakeACutLinkForTheLastLetter(t *testing.T) {
	const count, size = 20, 100_000
	p := ordersPair(t, 0)
	p.source.Fill("orders.new", 1, count, size)
	p.source.Stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}})
	narrow := orders()
	narrow.MaxMsgSize = 1000
	p.target.Stream(narrow)
	link := p.linkTo("source", 0)
	config := p.config("on_error: dead_letter", "dead_letter: {subject: dead}")
	exits(t, 0, byFile(t, "copy", config), "set 20 aside")
	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = -1 })

	link.Limit(1_000_000)
	before := link.Received()
	sr := start(t, byFile(t, "admin dead-letters replay", config)...)
	natstest.Eventually(t, natstest.Patience, "the first letters", func() bool { return link.Received() > before+size })
	link.Cut()
	link.Limit(0)

	status := sr.Wait()
	replayed := p.target.Count("ORDERS")
	if status != 1 && replayed != count {
		t.Fatalf("exit status %d, with %d of %d letters replayed", status, replayed, count)
	}
}
