package jetstream

import (
	"context"
	"fmt"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

const (
	// saveInterval is how often a flow that has work moves its durable.
	saveInterval = 500 * time.Millisecond
	// checkInterval is how often an end is asked whether it is still there.
	checkInterval = 3 * time.Second
	// maxUnanswered checks in a row may fail while nothing arrives; a change of leader costs one or two.
	maxUnanswered = 2
)

// startUpkeep looks after the position and the consumers while the flow runs.
func (r *reader) startUpkeep(feed *streamread.Feed) {
	ctx, cancel := context.WithCancel(context.Background())
	unhear := r.api.Conn.OnDenied(func(err *natsconn.DeniedError) {
		for _, prefix := range []string{"$JS.API.CONSUMER.MSG.NEXT.", "$JS.ACK."} {
			if strings.HasPrefix(err.Subject, prefix+r.api.Name+".") {
				feed.Fail(fmt.Errorf("reading: %w", err))
			}
		}
	})
	r.stop = func() { cancel(); unhear() }
	keep := func(work func(context.Context) error) {
		r.background.Go(func() {
			if err := work(ctx); ctx.Err() == nil {
				feed.Fail(err)
			}
		})
	}
	if r.queue != nil {
		keep(r.queue.acks.run)
	}
	if r.edits != nil {
		keep(func(ctx context.Context) error { return r.edits.Run(ctx, r.checkEdits) })
	}
	keep(func(ctx context.Context) error { return r.upkeep(ctx, feed) })
}

// upkeep saves the position while there is work, and probes the source while
// there is none. It returns the fault that should end the attempt.
func (r *reader) upkeep(ctx context.Context, feed *streamread.Feed) error {
	var checks sourceChecks
	checked := time.Now()
	idle := time.NewTimer(0)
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
		if err != nil || time.Since(checked) >= checkInterval {
			checked = time.Now()
			if err := r.checkSource(ctx, feed, &checks); err != nil {
				return err
			}
		}

		wait := time.Until(ingest.NextIdleCheck(time.Now()))
		if r.opts.Buffer.Held() > 0 {
			// A feed that is held up by the target asks for nothing, and so hears nothing.
			wait = time.Second
			if feed.Silence() > time.Second {
				if err := feed.Probe(ctx); err != nil {
					return err
				}
			}
		}
		// A stream may force a lifetime on its consumers, and only a request counts as a sign of life.
		if lifetime := r.idleLifetime(); lifetime > 0 {
			wait = min(wait, lifetime/3)
			if err := streamread.Touch(r.api, durable.Name(&r.env.Flow)); err != nil {
				return err
			}
		}
		idle.Reset(wait)
		if busy {
			if err := backoff.Sleep(ctx, saveInterval); err != nil {
				return err
			}
		}
	}
}

// sourceChecks counts the checks that have failed since the feed reached seq.
type sourceChecks struct {
	failed int
	seq    uint64
}

// idleLifetime is how long the server keeps a durable that is only moved, or 0 if that is for ever.
func (r *reader) idleLifetime() time.Duration {
	r.saving.Lock()
	defer r.saving.Unlock()
	if !r.keepsDurable || r.durable.IsRead {
		return 0
	}
	return r.durable.Consumer.Config.InactiveThreshold
}

// checkSource fails if the source has stopped answering. Heartbeats prove nothing: a temporary
// consumer goes on sending them from a server that is cut off from its cluster.
func (r *reader) checkSource(ctx context.Context, feed *streamread.Feed, checks *sourceChecks) error {
	seq, _ := feed.Progress()
	moved := seq != checks.seq
	if moved {
		*checks = sourceChecks{seq: seq}
	}
	var unanswered, err error
	switch {
	case r.keepsDurable:
		unanswered, err = r.checkDurable(ctx, feed)
	case !moved:
		var info *js.StreamInfo
		info, unanswered = r.stream.Current(ctx)
		if info != nil {
			r.clock.set(info.TimeStamp)
		}
	}
	if unanswered == nil {
		checks.failed = 0
		return err
	}
	checks.failed++
	if checks.failed > maxUnanswered {
		return unanswered
	}
	return nil
}

// checkDurable fails if somebody has deleted the durable, changed its filter or saved progress in it. The next attempt deals with that.
func (r *reader) checkDurable(ctx context.Context, feed *streamread.Feed) (unanswered, err error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	name := r.durable.Consumer.Name
	consumer, err := r.api.Consumer(ctx, name)
	switch {
	case err != nil:
		return fmt.Errorf("consumer %s: %w", name, err), nil
	case consumer == nil:
		return nil, fmt.Errorf("%w: %s was deleted", streamread.ErrConsumerLost, name)
	case !r.durable.HasFilter(consumer):
		return nil, fmt.Errorf("%w: the filter of %s was changed", streamread.ErrConsumerLost, name)
	case r.durable.Compare(consumer):
		return nil, resume.Competitor(durable.Position(consumer).Floor)
	}
	r.clock.set(consumer.TimeStamp)
	feed.Learn(consumer)
	return nil, nil
}
