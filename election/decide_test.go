package election

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestManyKeysAreClaimedAWindowAtATime(t *testing.T) {
	const keys = 3 * maxUnanswered
	e, err := New(&nats.Conn{}, Options{})
	natstest.Must(t, err)
	now := time.Now()
	e.watch = &watch{running: true, echoed: now}
	e.presence.extend(now.Add(time.Hour), now)
	defer e.presence.drop()
	for i := range keys {
		e.enter(t.Context(), fmt.Sprint("key", i))
	}

	r, claimed := &runner{Elector: e, pending: map[string]write{}}, map[string]bool{}
	for range 4 {
		if r.decide(now); len(r.pending) > maxUnanswered {
			t.Fatalf("%d writes at once", len(r.pending))
		}
		for _, w := range r.pending {
			if w.entry != nil {
				claimed[w.key] = true
			}
		}
		clear(r.pending)
	}
	if len(claimed) != keys {
		t.Errorf("%d of %d keys were claimed", len(claimed), keys)
	}
}
