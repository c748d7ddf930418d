package e2e

import (
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The first attempt's copy is stored after the next attempt has looked at the target and sent its own.
func TestCopyOfAnEarlierAttemptIsStoredLate(t *testing.T) {
	p := ordersPair(t, 3)
	link := p.linkTo("target", 0)
	earlier := link.HoldAt(natstest.Payload(1, 100))
	sr := p.replicate()
	earlier.Wait(t)
	sends := overhearSends(t, p.target, "orders.new", 1)
	next := link.HoldAt(natstest.Payload(1, 100))
	earlier.HangUp()
	next.Wait(t)

	earlier.Drain(t)
	p.target.WaitFor("ORDERS", 1)
	next.Release()
	sends.wait(2)
	p.fill(4, 4)
	p.expect(1, 4)
	if line := sr.Line("another process"); line != "" {
		t.Errorf("it took its own copy for a competing writer's: %s", line)
	}
}

// A copy with no provenance header is not found by the search for a competing writer's copies.
func TestBareCopyOfAPredecessorIsStoredLate(t *testing.T) {
	t.Parallel()
	const size = 2000
	body := natstest.Payload(3, size)
	for name, succeed := range map[string]func(*pair, *natstest.Link, func()){
		"before the successor starts": func(p *pair, _ *natstest.Link, arrive func()) {
			arrive()
			p.target.WaitFor("ORDERS", 3)
			p.replicate()
		},
		"after the successor has looked": func(p *pair, link *natstest.Link, arrive func()) {
			own := link.HoldAt(body)
			p.replicate()
			own.Wait(p.t)
			arrive()
			own.Release()
		},
		"after the successor's copy": func(p *pair, _ *natstest.Link, arrive func()) {
			p.replicate()
			p.target.WaitFor("ORDERS", 3)
			arrive()
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 1)
			p.source.Fill("orders.new", 2, 3, size) // the first ends its batch, so nothing is open that could be ended
			tight := orders()
			tight.MaxMsgSize = size + 60 // room for a precondition, but not for the provenance headers
			p.target.Stream(batched(tight))
			sends := overhearSends(t, p.target, "orders.new", 3)
			link := p.linkTo("target", 0)
			late := link.HoldAt(body)
			killed := p.replicate()
			late.Wait(t)
			killed.Kill()

			succeed(p, link, func() { sends.drainLate(late) })
			p.fill(4, 4)
			p.expect(1, 4)
		})
	}
}
