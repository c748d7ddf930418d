package switchover

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
)

// lastWait is how long the last comparison bears with a message that has expired at one end a moment before the other.
const lastWait = 2 * time.Second

// proofs remembers how far each replica of a migration has been verified, so that no message is compared twice.
type proofs struct {
	job      *Job
	verifier *migrate.Job

	mu       sync.Mutex
	byStream map[string]migrate.Proof
}

func newProofs(j *Job) *proofs {
	return &proofs{job: j, verifier: migrate.NewJob(j.config, j.log), byStream: map[string]migrate.Proof{}}
}

func (ps *proofs) close() { ps.verifier.Close() }

func (ps *proofs) of(c *candidate) migrate.Proof {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.byStream[c.Stream]
}

// establish verifies each stream whole. One that is to be filled again waits for that.
func (ps *proofs) establish(ctx context.Context, plan *Promotion) error {
	ps.job.begin("messages verified", ps.verifier.Progress)
	inParallel(only(plan.candidates, func(c *candidate) bool { return c.Action != Refill }), func(c *candidate) {
		c.fail(ps.verify(ctx, c, migrate.Scope{}, migrate.DefaultWait))
	})
	return plan.Err()
}

// extend verifies the new messages of the replicas that have reached past their proofs.
func (ps *proofs) extend(ctx context.Context, plan *Promotion, reached map[string]uint64) error {
	grown := only(plan.pending(), func(c *candidate) bool { return c.Action == Promote && reached[c.Stream] > ps.of(c).Through })
	inParallel(grown, func(c *candidate) {
		err := ps.verify(ctx, c, migrate.Scope{Since: ps.of(c), Through: reached[c.Stream], Removing: true}, migrate.DefaultWait)
		if errors.Is(err, errDiffers) { // the flows outlast any other fault, and the next pass reads those messages
			c.fail(err)
		}
	})
	return plan.Err()
}

// conclude verifies what is left of a stream whose source has stopped.
func (ps *proofs) conclude(ctx context.Context, c *candidate) error {
	origin := c.baseline.info
	scope := migrate.Scope{Removing: replica.Expires(&origin.Config) || replica.ServerWrites(&origin.Config)}
	if scope.Removing {
		scope.Through = origin.State.LastSeq
	}
	if c.Action == Promote {
		scope.Since = ps.of(c)
	}
	return ps.verify(ctx, c, scope, lastWait)
}

var errDiffers = errors.New("it differs from its source")

func (ps *proofs) verify(ctx context.Context, c *candidate, scope migrate.Scope, wait time.Duration) error {
	report := ps.verifier.VerifyReplica(ctx, &c.flow, scope, wait)
	switch {
	case len(report.Unfit) > 0:
		return fmt.Errorf("%w: %s", errDiffers, report.Unfit[0])
	case report.Differs():
		return fmt.Errorf("%w: %d missing, %d extra and %d altered; sr verify lists them", errDiffers, report.Missing, report.Extra, report.Altered)
	case report.Error != "":
		return errors.New("it could not be verified: " + report.Error)
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.byStream[c.Stream] = report.Proof
	return nil
}
