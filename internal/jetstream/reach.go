package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// A flow sees only the flows that read its target. So each keeps in its bookmark
// the streams that it reaches through those, and the news travels backwards
// round a ring while a bare copy travels forwards. An ephemeral flow shows as
// much of its bookmark on its temporary consumer.

const (
	// aloneFor is how long a flow believes that it is in no circle, where asking would end its batch.
	aloneFor      = 5 * time.Second
	manyConsumers = 64
	// News is looked for each traceInterval, and taken to be complete after settleTime without any.
	traceInterval = 200 * time.Millisecond
	settleTime    = 3 * time.Second
	// relayTime is how long a flow passes news on after a bare copy.
	relayTime = time.Minute
)

// isVisible reports whether the flows that write this flow's source can read its bookmark.
func (r *reader) isVisible() bool {
	return r.keepsDurable || r.how == byTemporary && !r.env.Once && !r.env.DryRun
}

// showReach is how a flow without a durable saves its bookmark.
func (r *reader) showReach(ctx context.Context) error {
	mark, feed := r.bookmark(), r.feed.Load()
	shown := bookmark{Source: mark.Source, First: mark.First, Anchor: anchor{Target: mark.Anchor.Target}, Reaches: mark.Reaches}
	if feed == nil || !r.isVisible() || shown.Anchor.Target == "" || shown == r.saved {
		return nil
	}
	if err := feed.Label(ctx, bookmarkKey, shown.String()); err != nil {
		return fmt.Errorf("labelling the flow's consumer: %w", err)
	}
	r.saved = shown
	return nil
}

// lookForCircle finds out whether the target's messages reach the source.
func (w *writer) lookForCircle(ctx context.Context) error {
	c := &w.circle
	if time.Since(c.lookedAt) < aloneFor {
		return nil
	}
	for settled := time.Now(); ; {
		reached, news, err := w.trace(ctx)
		switch {
		case err != nil:
			return err
		case reached > 0:
			c.relay.Raise()
		}
		if news && reached > 1 && !c.closed.Load() { // more may be on its way
			settled = time.Now().Add(settleTime)
		} else if news { // it is saved before the message can come round
			settled = time.Now().Add(2 * saveInterval)
		}
		if time.Now().After(settled) {
			c.lookedAt = time.Now()
			return nil
		}
		if err := backoff.Sleep(ctx, traceInterval); err != nil {
			return err
		}
	}
}

// relayReach keeps the bookmark's news fresh for a while after each bare copy, for the flows further round.
func (w *writer) relayReach(ctx context.Context) {
	c := &w.circle
	comesRound := func() bool { return strings.Contains(w.from.bookmark().Reaches, w.origin.Identity) }
	for {
		select {
		case <-c.relay:
		case <-ctx.Done():
			return
		}
		for until := time.Now().Add(relayTime); time.Now().Before(until) && w.from.isVisible() && !comesRound() && !c.costly.Load(); {
			if backoff.Sleep(ctx, traceInterval) != nil {
				return
			}
			_, _, _ = w.trace(ctx) // the next bare copy asks again, and reports a fault
		}
	}
}

// trace counts the streams that the target's messages go on to, and reports whether that is news to the bookmark.
func (w *writer) trace(ctx context.Context) (reached int, news bool, err error) {
	onward, _, err := w.onwardFlows(ctx)
	if err != nil {
		return 0, false, err
	}
	var streams []string
	for _, mark := range onward {
		streams = append(streams, strings.Fields(mark.Anchor.Target+" "+mark.Reaches)...)
	}
	slices.Sort(streams)
	if streams = slices.Compact(streams); slices.Contains(streams, w.origin.Identity) {
		w.circle.closed.Store(true)
	}
	reaches := strings.Join(streams, " ")
	if news = w.from.isVisible() && reaches != w.from.bookmark().Reaches; news {
		w.from.edit(func(b *bookmark) { b.Reaches, w.from.urgent = reaches, true })
		w.from.nudge.Raise()
	}
	return len(streams), news, nil
}

// onwardFlows gives the bookmarks of the flows that read the target, as far as this
// account may see them, and whether any such flow may be running.
func (w *writer) onwardFlows(ctx context.Context) (marks []bookmark, running bool, err error) {
	consumers, err := w.stream.Consumers(ctx)
	if w.circle.costly.Store(err != nil || len(consumers) > manyConsumers); errors.Is(err, natsconn.ErrDenied) {
		return nil, false, nil
	} else if err != nil && !errors.Is(err, jsapi.ErrIncomplete) {
		return nil, false, fmt.Errorf("listing the consumers of stream %s: %w", w.stream.Name, err)
	}
	for _, consumer := range consumers {
		running = running || streamread.IsTemporary(consumer)
		if mark, _ := bookmarkOf(consumer); mark != nil && mark.Source == w.id { // a damaged one is for its own flow to report
			mark.Floor = max(mark.Floor, ackedThrough(consumer))
			marks = append(marks, *mark)
		}
	}
	return marks, running, nil
}
