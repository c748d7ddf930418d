package replicator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
)

// This file is the way back: from the target's answers, through the window, to the hook and the source.

var (
	_ connector.Results    = (*attempt)(nil)
	_ connector.RetryTimer = (*attempt)(nil)
)

// Stored is how the target confirms messages.
func (a *attempt) Stored(msgs ...*connector.Message) {
	a.window.settle(msgs, Copied, nil)
}

// Skipped is how the target passes over a message that came from it.
func (a *attempt) Skipped(m *connector.Message) {
	a.window.settle([]*connector.Message{m}, Skipped, nil)
}

// Refused sets a message aside, if the flow is allowed to, and only once that is durable.
func (a *attempt) Refused(ctx context.Context, m *connector.Message, cause error) bool {
	if a.window.isClosed() {
		return false
	}
	if a.deadLetters == nil {
		a.Retrying(m, cause)
		return false
	}
	if err := a.deadLetters.Put(ctx, deadletter.NewLetter(a.site, &a.config, a.reader.Origin(), m, cause)); err != nil {
		a.health.fault(&endError{targetEnd, fmt.Errorf("%w, and it could not be set aside: %v", cause, err)}) //nolint:errorlint // err is about the dead letters' end, not the target's
		a.log.Error("a refused message could not be set aside", "error", err)
		return false
	}
	a.log.Warn("set a refused message aside", "sequence", m.Position.Seq, "subject", m.Subject, "cause", cause)
	a.window.settle([]*connector.Message{m}, SetAside, cause)
	return true
}

// Retrying notes a fault that the target will try again by itself.
func (a *attempt) Retrying(m *connector.Message, cause error) {
	if a.window.isClosed() {
		return
	}
	if m != nil && m.Position.Seq > 0 {
		cause = fmt.Errorf("source sequence %d: %w", m.Position.Seq, cause)
	}
	a.health.fault(&endError{targetEnd, cause})
	answered := a.window.retrying()
	if errors.Is(cause, connector.ErrUnreachable) && time.Since(answered) > handOverAfter && a.hasStandby() {
		a.Failed(cause) // a standby may be able to reach it
	}
}

// RetryIn notes when the target will try again.
func (a *attempt) RetryIn(wait time.Duration) { a.health.resendIn(wait) }

// Failed ends the attempt.
func (a *attempt) Failed(cause error) { a.fail(&endError{targetEnd, cause}) }

// report tells the hook, the sampler and the flow's status what became of the entries.
func (a *attempt) report(done []entry) {
	now := time.Now()
	if a.hooks.Result != nil {
		for i := range done {
			e := &done[i]
			if e.outcome != passed && e.outcome != split {
				a.hooks.Result(Result{Message: *e.msg, Outcome: e.outcome, Err: e.cause})
			}
		}
	}
	a.confirmSamples(done)
	a.health.progress(a.counts.confirmed(done, now), now)
}

func (a *attempt) commit(last *connector.Message) { a.reader.Commit(last) }
