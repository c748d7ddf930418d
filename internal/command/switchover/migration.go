package switchover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
)

// lookInterval is how often a source that is in use is looked at again.
const lookInterval = 500 * time.Millisecond

// Migration moves streams to another cluster: it fills, follows and verifies their replicas, and promotes them once the applications have stopped.
type Migration struct {
	*Promotion
	// Findings are the check's warnings and failures.
	Findings []migrate.Finding `json:"findings"`
	// PauseSeconds is from the applications' last use of the source, or from the go-ahead if that came later, to the end.
	PauseSeconds float64 `json:"pause_seconds,omitempty"`

	proofs    *proofs
	following *following
}

// PlanMigration checks everything that a migration needs, and changes nothing. The migration is not nil if it has findings or streams to show.
func (j *Job) PlanMigration(ctx context.Context) (*Migration, error) {
	plan, err := j.PlanPromotion(ctx, false)
	if err != nil {
		return nil, err
	}
	m := &Migration{Promotion: plan, Findings: []migrate.Finding{}}
	if err := plan.Err(); err != nil {
		return m, err
	}

	// The check fails for a replica that is being promoted, and the run which was killed there has checked it.
	unchecked := only(plan.followable(), func(c *candidate) bool { return c.state.Phase != replica.Promoting })
	checker := migrate.NewJob(j.configOf(flowsOf(unchecked)), j.log)
	defer checker.Close()
	j.begin("streams checked", checker.Progress)
	m.Findings = append(m.Findings, only(checker.Check(ctx), func(f migrate.Finding) bool { return f.Severity != connector.OK })...)
	if slices.ContainsFunc(m.Findings, func(f migrate.Finding) bool { return f.Severity == connector.Failure }) {
		return m, errors.New("the check has failed, so nothing was changed")
	}
	return m, ctx.Err()
}

func (p *Promotion) followable() []*candidate {
	return only(p.pending(), func(c *candidate) bool { return !c.isHalfRefilled() })
}

func flowsOf(candidates []*candidate) (flows []config.Flow) {
	for _, c := range candidates {
		flows = append(flows, c.flow)
	}
	return flows
}

// Apply carries the migration out. When the replicas are verified it calls ask, which returns once the applications have been stopped.
// waiting hears why the promotion has not begun, again and again.
func (m *Migration) Apply(ctx context.Context, ask func(context.Context) error, waiting func(why error)) error {
	m.proofs = newProofs(m.job)
	defer m.proofs.close()
	defer m.stopFollowing()
	if err := m.follow(ctx); err != nil {
		return err
	}
	if err := m.following.awaitFilled(ctx); err != nil {
		return err
	}
	if err := m.proofs.establish(ctx, m.Promotion); err != nil {
		return err
	}
	if err := m.keepUpUntil(ctx, ask); err != nil {
		return err
	}

	goAhead := time.Now()
	for {
		err := m.tryPromotion(ctx)
		if !errors.Is(err, ErrBusy) {
			pausedAt := goAhead
			if lastUse := m.settledAt().Add(-m.job.settle); lastUse.After(goAhead) {
				pausedAt = lastUse
			}
			m.PauseSeconds = time.Since(pausedAt).Seconds()
			return err
		}
		waiting(err)
		if err := m.keepUp(ctx); err != nil {
			return err
		}
	}
}

func (m *Migration) tryPromotion(ctx context.Context) error {
	plan, err := m.job.PlanPromotion(ctx, false) // the source may have new streams by now
	if err != nil {
		return err
	}
	plan.beforeShut, plan.verify = m.stopFollowing, m.proofs.conclude
	m.Promotion = plan
	if err := plan.Err(); err != nil {
		return err
	}
	return plan.Apply(ctx)
}

// keepUpUntil goes on verifying what arrives, so that little is left for the pause.
func (m *Migration) keepUpUntil(ctx context.Context, ask func(context.Context) error) error {
	unanswered, answer := context.WithCancelCause(ctx)
	errAnswered := errors.New("answered")
	var asking sync.WaitGroup
	defer asking.Wait()
	defer answer(nil)
	asking.Go(func() { answer(cmp.Or(ask(unanswered), errAnswered)) })

	for {
		err := m.keepUp(unanswered)
		switch cause := context.Cause(unanswered); {
		case errors.Is(cause, errAnswered):
			return nil
		case cause != nil:
			return cause
		case err != nil:
			return err
		}
	}
}

// keepUp verifies what has arrived since the last time, and takes at least lookInterval.
func (m *Migration) keepUp(ctx context.Context) error {
	next := time.Now().Add(lookInterval)
	if err := m.follow(ctx); err != nil {
		return err
	}
	if err := m.following.err(); err != nil {
		return err
	}
	if err := m.proofs.extend(ctx, m.Promotion, m.following.sequences()); err != nil {
		return err
	}
	return backoff.Sleep(ctx, time.Until(next))
}

// follow makes the flows of the present plan run.
func (m *Migration) follow(ctx context.Context) (err error) {
	flows := flowsOf(m.followable())
	if m.following != nil && m.following.runs(flows) {
		return nil
	}
	m.stopFollowing()
	reopenAbandoned(ctx, m.pending())
	if err := m.Err(); err != nil {
		return err
	}
	m.following, err = m.job.startFollowing(ctx, flows)
	if err != nil {
		return fmt.Errorf("starting the flows: %w", err)
	}
	return nil
}

func (m *Migration) stopFollowing() {
	if m.following != nil {
		m.following.stop()
		m.following = nil
	}
}
