package e2e

import (
	"slices"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// No process had begun to send the message, so the one that looks like its copy is somebody else's.
func TestCompetingWritersMessageIsNotTakenForAFullSizeCopy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  func(*srtest.Process)
		next string
	}{
		"stopped":            {(*srtest.Process).Stop, "replicate"},
		"killed":             {(*srtest.Process).Kill, "replicate"},
		"stopped, then copy": {(*srtest.Process).Stop, "copy"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t), natstest.Server(t, smallPayloads()))
			p.source.Stream(orders())
			p.fill(1, 1)
			sr := p.replicate()
			p.expect(1, 1)
			c.end(sr)

			p.target.Fill("orders.new", 2, 2, fullSize)
			p.source.Fill("orders.new", 2, 2, fullSize)
			p.fill(3, 3)
			start(t, byFile(t, c.next, p.config())...)
			natstest.Eventually(t, natstest.Patience, "payload 3", func() bool { return p.target.Newest("ORDERS", "") == 3 })
			if have := p.target.Numbers("ORDERS", ""); !slices.Equal(have, []int{1, 2, 2, 3}) {
				t.Errorf("the target holds %v, want the competing writer's 2 and the copy", have)
			}
		})
	}
}
