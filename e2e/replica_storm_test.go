package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// startRemovals keeps deleting the source's messages on the shared subject: in turn its newest, which a flow may not have seen, and an old one.
func startRemovals(t *testing.T, source *natstest.Site) (stop func()) {
	stream, turn := ordersOn(t, source), 0
	return repeat(t, 200*time.Millisecond, func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		turn++
		m, err := stream.GetLastMsgForSubject(ctx, sharedSubject)
		if err == nil && turn%2 == 0 {
			m, err = stream.GetMsg(ctx, m.Sequence/2+1)
		}
		if err == nil && m.Subject == sharedSubject {
			_ = stream.DeleteMsg(ctx, m.Sequence) // the source may be down
		}
	})
}

// finishReplica ends the traffic, and promotes the replica while its flows still run. It must then be the same as its source.
func (s *storm) finishReplica() {
	s.t.Helper()
	s.stopRemovals()
	last := s.traffic.end()
	for newest := 0; newest < last; {
		newest = waitForCopyAfter(s.t, s.target, newest)
	}
	pairOf(s.t, s.source, s.target).promote(0, "--yes "+brief)
	s.target.ExpectSame(s.source, "ORDERS")
}
