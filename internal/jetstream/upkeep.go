package jetstream

import (
	"context"
	"fmt"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

const (
	// saveInterval is how often a flow that has work moves its durable.
	saveInterval = 500 * time.Millisecond
	// maxUnanswered checks in a row may fail while nothing arrives; a change of leader costs one or two.
	maxUnanswered = 2
)

// startUpkeep looks after the position and the consumers while the flow runs.
func (r *reader) startUpkeep(feed *streamread.Feed) {
	ctx, cancel := context.WithCancel(context.Background())
	unhear := r.stream.Conn.OnDenied(func(err *natsconn.DeniedError) {
		for _, prefix := range []string{"$JS.API.CONSUMER.MSG.NEXT.", "$JS.ACK."} {
			if strings.HasPrefix(err.Subject, prefix+r.stream.Name+".") {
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
	if r.acks != nil {
		keep(r.acks.run)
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
		if err != nil || time.Since(checked) >= probeInterval {
			if checked, err = time.Now(), r.checkSource(ctx, feed, &checks); err != nil {
				return err
			}
		}

		wait := untilProbe()
		if r.opts.Buffer.Held() > 0 {
			// A feed that is held up by the target asks for nothing, and so hears nothing.
			if wait = time.Second; feed.Silence() > time.Second {
				if err := feed.Probe(ctx); err != nil {
					return err
				}
			}
		}
		// A stream may force a lifetime on its consumers, and only a request counts as a sign of life.
		if r.keepsDurable && r.acks == nil && r.durable.Config.InactiveThreshold > 0 {
			wait = min(wait, r.durable.Config.InactiveThreshold/3)
			if err := streamread.Touch(r.stream, r.durable.Name); err != nil {
				return err
			}
		}
		if idle.Reset(wait); busy {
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

// checkSource fails if the source has stopped answering, or if somebody has deleted the durable or
// changed its filter; the next attempt repairs that. Heartbeats prove nothing: a temporary
// consumer goes on sending them from a server that is cut off from its cluster.
func (r *reader) checkSource(ctx context.Context, feed *streamread.Feed, checks *sourceChecks) error {
	if seq, _ := feed.Progress(); seq != checks.seq {
		if *checks = (sourceChecks{seq: seq}); !r.keepsDurable {
			return nil
		}
	}
	durable, err := r.askAfterSource(ctx)
	if err != nil {
		if checks.failed++; checks.failed > maxUnanswered {
			return err
		}
		return nil
	}
	switch checks.failed = 0; {
	case !r.keepsDurable:
		return nil
	case durable == nil:
		return fmt.Errorf("%w: %s was deleted", streamread.ErrConsumerLost, r.durable.Name)
	case !r.hasFilter(durable):
		return fmt.Errorf("%w: the filter of %s was changed", streamread.ErrConsumerLost, r.durable.Name)
	}
	r.noteClock(durable.TimeStamp)
	feed.Learn(durable)
	return nil
}

// askAfterSource asks about the durable, or for a flow that has none about the stream.
func (r *reader) askAfterSource(ctx context.Context) (*js.ConsumerInfo, error) {
	if !r.keepsDurable {
		info, err := r.currentInfo(ctx)
		if err == nil {
			r.noteClock(info.TimeStamp)
		}
		return nil, err
	}
	durable, err := r.stream.Consumer(ctx, r.durable.Name)
	if err != nil {
		return nil, fmt.Errorf("consumer %s: %w", r.durable.Name, err)
	}
	return durable, nil
}
