package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// A flow sees only the flows that read its target. So each keeps in its checkpoint
// the streams that it reaches through those, and the news travels backwards
// round a ring while a bare copy travels forwards.

const (
	// aloneFor is how long a flow believes that it is in no loop, where asking would end its batch.
	aloneFor      = 5 * time.Second
	manyConsumers = 64
	// News is looked for each traceInterval, and taken to be complete after settleTime without any.
	traceInterval = 200 * time.Millisecond
	settleTime    = 3 * time.Second
	// relayTime is how long a flow passes news on after a bare copy.
	relayTime = time.Minute
)

// lookForLoop finds out whether the target's messages reach the source.
func (d *Detector) lookForLoop(ctx context.Context) error {
	for settled := time.Now(); ; {
		reached, news, err := d.trace(ctx)
		if err != nil {
			return err
		}
		if reached > 0 {
			d.relay.Raise()
		}
		switch {
		case news && reached > 1 && !d.closed.Load(): // more may be on its way
			settled = time.Now().Add(settleTime)
		case news: // the flows before this one are to hear it before the message can come round
			settled = time.Now().Add(settleTime / 3)
		}
		if time.Now().After(settled) {
			d.lookedAt = time.Now()
			return nil
		}
		if err := backoff.Sleep(ctx, traceInterval); err != nil {
			return err
		}
	}
}

// Relay keeps the checkpoint's news fresh for a while after each bare copy, for the flows further round. It returns when ctx ends.
func (d *Detector) Relay(ctx context.Context) {
	isWanted := func() bool {
		comesRound := strings.Contains(d.source.Checkpoint().Reaches, d.flow.Source.ID)
		return d.flow.Source.Visible && !comesRound && !d.costly.Load()
	}
	for {
		select {
		case <-d.relay:
		case <-ctx.Done():
			return
		}
		for until := time.Now().Add(relayTime); time.Now().Before(until) && isWanted(); {
			if backoff.Sleep(ctx, traceInterval) != nil {
				return
			}
			_, _, _ = d.trace(ctx) // the next bare copy asks again, and reports a fault
		}
	}
}

// trace counts the streams that the target's messages go on to, and saves them in the checkpoint if that is news.
func (d *Detector) trace(ctx context.Context) (reached int, news bool, err error) {
	onward, _, err := d.Onward(ctx)
	if err != nil {
		return 0, false, err
	}
	var streams []string
	for _, c := range onward {
		streams = append(streams, strings.Fields(c.Confirmed.Target+" "+c.Reaches)...)
	}
	slices.Sort(streams)
	streams = slices.Compact(streams)
	if slices.Contains(streams, d.flow.Source.ID) {
		d.closed.Store(true)
	}
	reaches := strings.Join(streams, " ")
	if !d.flow.Source.Visible || reaches == d.source.Checkpoint().Reaches {
		return len(streams), false, nil
	}
	d.source.Amend(func(c *checkpoint.Checkpoint) { c.Reaches = reaches })
	return len(streams), true, d.source.Save(ctx)
}

// Onward gives the checkpoints of the flows that read the target, as far as this
// account may see them, and whether any such flow may be running.
func (d *Detector) Onward(ctx context.Context) (flows []checkpoint.Checkpoint, running bool, err error) {
	consumers, err := d.consumers(ctx)
	d.costly.Store(err != nil || len(consumers) > manyConsumers)
	switch {
	case errors.Is(err, natsconn.ErrDenied):
		return nil, false, nil
	case err != nil && !errors.Is(err, jsapi.ErrIncomplete):
		return nil, false, fmt.Errorf("listing the consumers of stream %s: %w", d.flow.Target.Name(), err)
	}
	for _, consumer := range consumers {
		running = running || streamread.IsTemporary(consumer)
		if c := durable.Position(consumer); c.Source == d.flow.Target.ID {
			flows = append(flows, c)
		}
	}
	return flows, running, nil
}
