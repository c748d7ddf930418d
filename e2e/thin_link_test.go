package e2e

import (
	"fmt"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The target is asked to answer as often as suits small messages, so it says nothing for most of the burst.
func TestBurstAfterSmallMessagesIsWaitedForOnAThinLink(t *testing.T) {
	t.Parallel()
	const small, rate = 200, 1 << 20
	for name, c := range map[string]struct {
		command, end   string
		replicas       int
		large, size    int
		slowdown       int
		noTargetCreate bool
	}{
		"to the target":          {"replicate", "target", 1, 12, 900_000, 1, false},
		"to a replicated target": {"replicate", "target", 3, 12, 900_000, 1, false},
		"copy":                   {"copy", "target", 1, 12, 900_000, 1, false},
		"from the source":        {"replicate", "source", 1, 8, 900_000, 1, false},
		"one message":            {"replicate", "target", 1, 1, 900_000, 6, false},
		"no fast batches":        {"replicate", "target", 1, 1, 900_000, 6, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t), natstest.Cluster(t, c.replicas))
			p.source.Stream(orders())
			target := orders()
			target.Replicas, target.AllowBatchPublish = c.replicas, !c.noTargetCreate
			p.target.Stream(target)
			link := p.linkTo(c.end, 0)
			link.Limit(rate / c.slowdown)
			last := small + c.large
			p.fill(1, small)
			p.source.Fill("orders.new", small+1, last, c.size)
			p.fill(last+1, last+1)

			sr := start(t, byFile(t, c.command, p.config(fmt.Sprint("no_target_create: ", c.noTargetCreate)))...)
			natstest.Eventually(t, natstest.Patience, "the burst", func() bool {
				if line := sr.Line("said nothing|held up|unreachable"); line != "" {
					t.Fatalf("logged %s", line)
				}
				return p.target.Count("ORDERS") > last
			})
			p.expect(1, last+1)
			burst := c.large * c.size
			if carried := map[string]int{"target": link.Sent(), "source": link.Received()}[c.end]; carried > burst+c.size/2 {
				t.Errorf("the link carried %d bytes for a burst of %d", carried, burst)
			}
		})
	}
}
