package replicator

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamreplicator/sr/connector"
)

type holder func() bool

func (h holder) StillHolds(context.Context) bool { return h() }

func TestAFreezeEndsAnAttemptUnlessItStillHoldsItsSource(t *testing.T) {
	for name, c := range map[string]struct {
		frozen time.Duration
		// answers are the source's. It is frozen again after giving each but the last.
		answers []bool
		ends    bool
	}{
		"briefly":              {frozen: freezeLimit},
		"for long":             {frozen: 2 * freezeLimit, ends: true},
		"with the source held": {frozen: time.Hour, answers: []bool{true}},
		"with the source lost": {frozen: time.Hour, answers: []bool{false}, ends: true},
		"again after asking":   {frozen: time.Hour, answers: []bool{true, false}, ends: true},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Now()
			ctx, fail := context.WithCancelCause(t.Context())
			defer fail(nil)
			g := newFreezeGuard(slog.New(slog.DiscardHandler), fail, func() time.Time { return now })
			if c.answers != nil {
				g.ask(ctx, holder(func() bool {
					answer := c.answers[0]
					if c.answers = c.answers[1:]; len(c.answers) > 0 {
						now = now.Add(c.frozen)
					}
					return answer
				}))
			}
			now = now.Add(c.frozen)
			for range 2 {
				if err := g.check(); (err != nil) != c.ends || errors.Is(context.Cause(ctx), connector.ErrReopen) != c.ends {
					t.Fatalf("the lease gave %v, and the attempt %v", err, context.Cause(ctx))
				}
			}
		})
	}
}

func TestAQuietFlowDoesNotSeemFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFreezeGuard(slog.New(slog.DiscardHandler), func(error) {}, time.Now)
		defer g.start()()
		time.Sleep(time.Minute)
		if err := g.check(); err != nil {
			t.Fatal(err)
		}
	})
}
