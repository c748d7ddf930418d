package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// A header block takes 65,535 bytes at most. These values leave room for a precondition and for nothing.
const (
	longValue    = 65_450
	longestValue = 65_512
)

func paddedBy(size int) nats.Header { return nats.Header{"Padding": {strings.Repeat("x", size)}} }

func TestFullHeaderBlockDoesNotGoRoundACircle(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		sites, size int
		ephemeral   bool
	}{{2, longValue, false}, {2, longestValue, false}, {2, longValue, true}, {3, longValue, false}} {
		t.Run(fmt.Sprintf("%d sites, %d bytes, ephemeral %v", c.sites, c.size, c.ephemeral), func(t *testing.T) {
			t.Parallel()
			r := newRing(t, "ORDERS")
			r.ephemeral = c.ephemeral
			for range c.sites {
				site := ringSite(t)
				site.Stream(orders())
				r.sites = append(r.sites, site)
			}
			r.start()
			// A flow may know its first message by content, so this one is not the first.
			r.sites[0].Fill("orders.small", 1, 1, 10)
			r.sites[1].Fill("orders.small", 2, 2, 10)
			for _, site := range r.sites {
				site.WaitFor("ORDERS", 2)
			}
			r.sites[0].Publish("orders.new", paddedBy(c.size), natstest.Payload(1, 100))
			r.expect(1)
			exits(t, 0, pairOf(t, r.sites[0], r.sites[1]).byFlags("verify"), "matches")
		})
	}
}

func TestVerifyFindsACopyWithAFullHeaderBlock(t *testing.T) {
	t.Parallel()
	for _, size := range []int{longValue, longestValue} {
		t.Run(fmt.Sprint(size, " bytes"), func(t *testing.T) {
			p := ordersPair(t, 1)
			p.source.Publish("orders.new", paddedBy(size), natstest.Payload(2, 100))
			p.fill(3, 3)
			exits(t, 0, p.byFlags("copy"))
			p.expect(1, 3)
			exits(t, 0, p.byFlags("verify"), "matches: 3 messages")
		})
	}
}

func TestCopyThatEndsOnAFullHeaderBlockIsNotRepeated(t *testing.T) {
	p := ordersPair(t, 1)
	p.source.Publish("orders.new", paddedBy(longValue), natstest.Payload(2, 100))
	exits(t, 0, p.byFlags("copy"))
	p.fill(3, 3)
	exits(t, 0, p.byFlags("copy"))
	p.expect(1, 3)
}
