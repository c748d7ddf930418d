package e2e

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// stopLimit is the promised five seconds, and time for a busy machine to get round to the process.
const stopLimit = 5*time.Second + 3*time.Second

func TestStopConfirmsWhatIsInFlight(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			p := ordersPair(t, 10)
			link := p.linkTo("target", 300*time.Millisecond)
			sr := p.replicate()
			p.expect(1, 10)
			sent := link.Sent()
			p.fill(11, 500)
			natstest.Eventually(t, natstest.Patience, "copies on the link", func() bool { return link.Sent() > sent+5000 })
			sr.Signal(signal)
			if status := sr.WaitWithin(stopLimit); status != 0 {
				t.Fatalf("exit status %d", status)
			}
			natstest.Eventually(t, natstest.Patience, "the link to empty", func() bool { return link.Open() == 0 })

			// With the copies gone, only what was confirmed on the source says where to go on.
			copied := p.target.Count("ORDERS")
			p.expect(1, copied)
			natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
			p.fill(501, 510)
			p.targetURL = p.target.URL()
			p.replicate()
			p.expect(copied+1, 510)
		})
	}
}

func TestStopDoesNotWaitForAStuckServer(t *testing.T) {
	t.Parallel()
	stop := func(t *testing.T, p *pair, link *natstest.Link, getStuck func()) {
		sr := p.replicate()
		getStuck()
		sr.Signal(syscall.SIGTERM)
		if status := sr.WaitWithin(stopLimit); status != 0 {
			t.Fatalf("exit status %d", status)
		}
		link.Heal()
		p.fill(21, 21)
		p.replicate()
		p.expect(1, 21)
	}
	t.Run("while connecting", func(t *testing.T) {
		atEachEnd(t, func(t *testing.T, end string) {
			p := ordersPair(t, 20)
			link := p.linkTo(end, 0)
			link.Silence()
			stop(t, p, link, func() {
				natstest.Eventually(t, natstest.Patience, "an attempt to connect", func() bool { return link.Accepted() > 0 })
			})
		})
	})
	t.Run("while copying", func(t *testing.T) {
		atEachEnd(t, func(t *testing.T, end string) {
			p := ordersPair(t, 10)
			link := p.linkTo(end, 0)
			stop(t, p, link, func() {
				p.expect(1, 10)
				link.Silence()
				p.source.Fill("orders.new", 11, 20, 500_000)
			})
		})
	})
}
