package replicator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

var (
	// An end that is down is left in peace for ever longer. One that answers is
	// asked again soon, so that the flow goes on when somebody has mended it.
	whileDown = backoff.Policy{Initial: 50 * time.Millisecond, Max: 90 * time.Second}
	whileHeld = backoff.Policy{Initial: 50 * time.Millisecond, Max: 4 * time.Second}
	// whileRival gives another writer time to show that it is still at work.
	whileRival = backoff.Policy{Initial: 250 * time.Millisecond, Max: 4 * time.Second}
)

const (
	// handOverAfter is how long a leader tries an end that it cannot reach, before it lets a standby try.
	handOverAfter = 5 * time.Second
	// A flow that runs once gives up after this long without progress, or after onceTries if it has never begun.
	onceTimeout = 30 * time.Second
	onceTries   = 4
)

// lead copies for as long as the flow is this node's, or until it gives the flow up.
func (f *flow) lead(ctx context.Context) error {
	f.health.lead(true, Starting)
	f.share = f.buffer.Join()
	defer f.share.Leave()
	if f.sampler != nil {
		done, err := f.sampler.Lead(ctx)
		if err != nil {
			return err
		}
		defer done()
	}
	f.log.Info("starting", "source", f.sourceName, "target", f.targetName)
	source, target := f.ends()
	if leaver, ok := target.(connector.Leaver); ok {
		closing, cancel := afterEnd(ctx, readerGrace)
		defer cancel()
		defer leaveTarget(closing, election.Tenure(ctx), leaver)
	}
	ctx, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop(nil)
	if lagger, ok := source.(connector.Lagger); ok {
		watching.Go(func() { stop(f.watchLag(ctx, lagger)) })
	}

	return f.keepTrying(ctx, source, target)
}

// leaveTarget lets a target undo what it changed for the flow's sake, unless another node has taken the flow.
// It shares the last attempt's time for closing, so that a stop takes no longer.
func leaveTarget(closing, tenure context.Context, target connector.Leaver) {
	ctx, cancel := context.WithTimeout(tenure, readerGrace)
	defer cancel()
	defer context.AfterFunc(closing, cancel)()
	if ctx.Err() == nil {
		target.Leave(ctx)
	}
}

// keepTrying makes one attempt after another.
func (f *flow) keepTrying(ctx context.Context, source connector.Source, target connector.Target) error {
	began, troubled := time.Now(), time.Now()
	for {
		if err := f.awaitNextLogin(ctx, troubled); err != nil {
			return err
		}
		leave, err := f.gate.enter(ctx)
		if err != nil {
			return err
		}
		started := time.Now()
		err = f.attempt(ctx, source, target, leave)
		leave()
		if f.sampler != nil {
			f.sampler.Rewind()
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil, errors.Is(err, connector.ErrFatal):
			return err
		case errors.Is(err, connector.ErrReopen):
			continue
		}
		f.health.fault(err)
		f.health.retryIn(0)

		policy, down := whileHeld, errors.Is(err, connector.ErrUnreachable) || errors.Is(err, connector.ErrLogin)
		switch {
		case down:
			policy = whileDown
		case errors.Is(err, connector.ErrRival):
			policy = whileRival
		}
		if f.health.soundSince(started) {
			f.failures, troubled = 0, time.Now()
		}
		switch {
		case f.once != nil && (time.Since(troubled) > onceTimeout || f.failures >= onceTries && !f.health.soundSince(began) && !errors.Is(err, connector.ErrRival)):
			return err
		case down && time.Since(troubled) > handOverAfter && f.hasStandby():
			return err
		}
		if errors.Is(err, connector.ErrLogin) {
			f.refusal = refusal{err: err, until: time.Now().Add(policy.Delay(f.failures))}
			f.failures++
			continue
		}
		if f.ballot.held() { // a standby may be able to do what this node cannot
			policy.Max = min(policy.Max, handOverAfter)
		}
		wait := policy.Delay(f.failures)
		f.health.retryIn(wait)
		if backoff.Sleep(ctx, wait) != nil {
			return context.Cause(ctx)
		}
		f.failures++
	}
}

// refusal is a refused login, and the time before which this node does not try again.
// It outlasts a term, or nodes that pass a flow round would each try at every turn.
type refusal struct {
	err   error
	until time.Time
}

// awaitNextLogin waits out a refusal. It returns that refusal if a standby should try meanwhile.
func (f *flow) awaitNextLogin(ctx context.Context, troubled time.Time) error {
	for time.Now().Before(f.refusal.until) {
		f.health.retryIn(time.Until(f.refusal.until))
		if time.Since(troubled) > handOverAfter && f.hasStandby() {
			return f.refusal.err
		}
		if backoff.Sleep(ctx, min(time.Until(f.refusal.until), time.Second)) != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// persist tries to get something until it has it, or ctx ends.
func persist[T any](ctx context.Context, failed func(error), get func() (T, func(), error)) (T, func(), error) {
	for attempt := 0; ; attempt++ {
		value, release, err := get()
		if err == nil {
			return value, release, nil
		}
		failed(err)
		if err := backoff.Sleep(ctx, whileDown.Delay(attempt)); err != nil {
			return value, nil, err
		}
	}
}
