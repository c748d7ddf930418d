package jetstream

import (
	"context"
	"fmt"
	"strconv"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// switchToDurable reads a limits stream as a queue is read, since it has no room for a second consumer.
func (r *reader) switchToDurable(ctx context.Context, why error) error {
	if !r.keepsDurable || !readable(r.durable) {
		return fmt.Errorf("making a temporary consumer: %w", why)
	}
	if !r.saidNoRoom {
		r.saidNoRoom = true
		r.env.Logger.Warn("reading through the durable, which costs the source more", "reason", why, "remedy", "raise max_consumers")
	}
	r.mu.Lock() // Backlog may be looking
	r.how, r.saved = byDurable, bookmark{}
	r.mu.Unlock()
	return r.save(ctx, true)
}

// readable reports whether a flow can read through a durable.
func readable(durable *js.ConsumerInfo) bool {
	return durable.Config.DeliverSubject == "" && durable.Config.AckPolicy == js.AckExplicitPolicy
}

// openQueue reads a stream through its durable, from the oldest message that is not acked.
func (r *reader) openQueue(ctx context.Context, opts streamread.Options) (feed *streamread.Feed, err error) {
	cfg := r.durable.Config
	if r.info.Config.Retention == js.WorkQueuePolicy && !r.hasFilter(r.durable) {
		if err := r.refilterQueue(ctx); err != nil {
			return nil, fmt.Errorf("changing the filter of consumer %s: %w", cfg.Name, err)
		}
	}
	if err := r.checkAcksArrive(ctx); err != nil {
		return nil, err
	}
	r.acks = &acker{conn: r.stream.Conn, observer: r.opts.Observer, due: wake.New()}
	canReset := jsapi.Level(r.info) >= jsapi.LevelBatches
	var from uint64
	if canReset {
		if from, err = r.stream.ResetConsumer(ctx, cfg.Name, 0); err != nil {
			return nil, fmt.Errorf("resetting consumer %s: %w", cfg.Name, err)
		}
	}
	durable, err := r.stream.Consumer(ctx, cfg.Name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("consumer %s: %w", cfg.Name, err)
	case durable == nil:
		return nil, fmt.Errorf("%w: %s was deleted", streamread.ErrConsumerLost, cfg.Name)
	case canReset && durable.Delivered.Consumer > 0:
		return nil, fmt.Errorf("%w, or was until a few seconds ago: it reads consumer %s too", connector.ErrRival, cfg.Name)
	case canReset && from-1 > r.at.Seq && r.lookForRival != nil:
		// If a rival's acks moved the floor, it would take our count of deliveries
		// for its own, and not notice the ones that came here.
		if err := r.lookForRival(ctx); err != nil {
			return nil, err
		}
	}
	if canReset {
		durable.Delivered.Stream = from - 1
	}

	// Two kinds of message are fetched by get: those that an old server would redeliver
	// late and out of order, and those that were acked before the flow went back.
	done := durable.Delivered.Stream
	if !canReset && durable.NumAckPending > 0 {
		done = durable.AckFloor.Stream
	}
	if mark := r.bookmark(); mark.Epoch != "" && r.info.Config.Retention != js.WorkQueuePolicy {
		done = min(done, max(mark.Floor, r.at.whole()))
	}
	if done < durable.Delivered.Stream {
		r.getter = streamread.NewGetter(r.stream, streamread.Range{Filter: r.env.Flow.FilterSubject, From: done + 1}, durable.Delivered.Stream)
	}
	return streamread.Attach(r.stream, durable, opts)
}

// ackSubject acknowledges a message that was delivered to an earlier reader.
// The server finds it by its stream sequence alone.
func (r *reader) ackSubject(seq uint64) string {
	return "$JS.ACK." + r.stream.Name + "." + DurableName(&r.env.Flow) + ".1." + strconv.FormatUint(seq, 10) + ".0.0.0"
}

// refilterQueue changes the filter of a work queue's durable. In place, the
// server would delete messages that match now and lie below the ack floor, though
// they were never copied. So what was copied is acked, and the rest read afresh.
func (r *reader) refilterQueue(ctx context.Context) error {
	copied := streamread.Range{Filter: r.durable.Config.FilterSubject, From: r.durable.AckFloor.Stream + 1}
	err := streamread.Scan(ctx, r.stream, js.WorkQueuePolicy, copied, min(r.at.whole(), r.durable.Delivered.Stream), func(m *connector.Message) error {
		_, err := r.stream.Conn.Ask(ctx, r.ackSubject(m.Position.Seq), nil)
		return err
	})
	if err != nil {
		return err
	}
	if err := r.stream.DeleteConsumer(ctx, r.durable.Name); err != nil {
		return err
	}
	r.at = point{}
	r.edit(func(b *bookmark) {
		b.Epoch, b.Floor, b.Last, b.QuietFrom, b.Anchor.Copied = newEpoch(), max(r.info.State.FirstSeq, 1)-1, point{}, 0, point{}
	})
	r.opts.Observer.ConsumerRecreated()
	return r.createDurable(ctx)
}
