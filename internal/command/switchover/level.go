package switchover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/replicator"
)

const (
	pollInterval = 50 * time.Millisecond
	// flowTimeout is how long a replica that is behind may stand still before no flow is taken to be running.
	flowTimeout = time.Second
)

// level brings each replica to the end of its source. A flow that is running is left to do that.
func (p *Promotion) level(ctx context.Context) error {
	followed := p.followed()
	forEach(p.job, "replicas level", followed, func(c *candidate) { c.fail(c.awaitFlow(ctx)) })

	behind := only(followed, func(c *candidate) bool { return c.Error == "" && !c.isLevel() })
	reopenAbandoned(ctx, behind)
	failures := p.job.copyOnce(ctx, flowsOf(behind))
	for i, c := range behind {
		c.fail(failures[i])
	}
	return ctx.Err()
}

// reopenAbandoned lets flows follow the replicas that a killed run has left shut.
func reopenAbandoned(ctx context.Context, candidates []*candidate) {
	inParallel(only(candidates, func(c *candidate) bool { return c.state.Phase == replica.Promoting }), func(c *candidate) {
		c.fail(c.steps.Reopen(ctx))
		c.state.Phase = replica.Standby
	})
}

func (c *candidate) isLevel() bool {
	return c.isWhole() && c.held.State.LastSeq >= c.baseline.info.State.LastSeq
}

// awaitFlow waits for as long as a replica that is behind comes closer.
func (c *candidate) awaitFlow(ctx context.Context) error {
	for moved := time.Now(); c.state.Phase == replica.Standby && !c.isLevel() && time.Since(moved) < flowTimeout; {
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return err
		}
		held, err := c.target.Inspect(ctx)
		if err != nil {
			return fmt.Errorf("target: %w", err)
		}
		if held.State.LastSeq > c.held.State.LastSeq {
			moved = time.Now()
		}
		c.held = held
	}
	return nil
}

// copyOnce runs flows up to their sources' ends, and gives each one's error.
func (j *Job) copyOnce(ctx context.Context, flows []config.Flow) []error {
	errs := make([]error, len(flows))
	if len(flows) == 0 {
		return errs
	}
	byName := map[[2]string]replicator.FlowStatus{}
	r, failure := replicator.New(j.configOf(flows), replicator.Options{Logger: j.log, Once: &replicator.Once{}})
	if failure == nil {
		j.begin("messages copied", copyProgress(r))
		failure = errors.Join(r.Run(ctx), ctx.Err())
		for _, f := range r.Status().Flows {
			byName[[2]string{f.Stream, f.Name}] = f
		}
	}
	for i, flow := range flows {
		switch status, known := byName[[2]string{flow.Stream, flow.Name}]; {
		case status.State == replicator.Failed:
			errs[i] = errors.New(status.LastError)
		case !known || ctx.Err() != nil:
			errs[i] = failure
		}
	}
	return errs
}

func copyProgress(r *replicator.Replicator) func() (done, total uint64) {
	return func() (done, total uint64) {
		for _, f := range r.Status().Flows {
			done += f.Copied
			total += f.Copied + f.LagMessages
		}
		return done, total
	}
}
