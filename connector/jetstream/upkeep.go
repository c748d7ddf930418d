package jetstream

import (
	"context"
	"time"

	"github.com/streamreplicator/sr/internal/backoff"
	"github.com/streamreplicator/sr/internal/streamread"
)

// saveInterval is how often a flow that has work moves its durable.
const saveInterval = 500 * time.Millisecond

// upkeep saves the position while there is work, and probes the source while
// there is none. It returns the fault that should end the attempt.
func (r *reader) upkeep(ctx context.Context, feed *streamread.Feed) error {
	checked := time.Now()
	idle := time.NewTimer(probeInterval)
	defer idle.Stop()
	for {
		busy := false
		select {
		case <-r.nudge:
			busy = true
		case <-idle.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		r.reportLosses(ctx, feed)

		err := r.save(ctx, false)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			r.opts.Observer.AckFailed()
			r.env.Logger.Debug("the position was not saved", "error", err)
		}
		if r.keepsDurable && (err != nil || time.Since(checked) > probeInterval) {
			if checked, err = time.Now(), r.checkDurable(ctx); err != nil {
				return err
			}
		}

		wait := probeInterval + saveInterval
		if r.opts.Buffer.Held() > 0 {
			// A feed that is held up by the target asks for nothing, and so hears nothing.
			if wait = time.Second; feed.Silence() > time.Second {
				if err := feed.Probe(ctx); err != nil {
					return err
				}
			}
		}
		if idle.Reset(wait); busy {
			if err := backoff.Sleep(ctx, saveInterval); err != nil {
				return err
			}
		}
	}
}
