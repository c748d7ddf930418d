package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// queueReader reads a stream through its durable, by the rules of package queue.
type queueReader struct {
	source connector.Stream
	filter string
	// ackPrefix starts the subject that acknowledges a message which was delivered to an earlier reader.
	ackPrefix string
	// getter, until it is nil, fetches what the consumer will not deliver again in order.
	getter     *streamread.Getter
	deliveries queue.Deliveries
	stored     queue.Stored
	acks       *acker
	// keepsSchedule says that a schedule was left in an interest stream. A reset would deliver all after it again, acknowledged or not.
	keepsSchedule bool
	// pulling says that the getter is done, so that messages now have delivery numbers.
	pulling atomic.Bool
}

// switchToDurable reads a limits stream as a queue is read, since it has no room for a second consumer.
func (r *reader) switchToDurable(ctx context.Context, why error) error {
	if !r.keepsDurable || !durable.Readable(r.durable.Consumer) {
		return fmt.Errorf("making a temporary consumer: %w", why)
	}
	if !r.saidNoRoom {
		r.saidNoRoom = true
		r.env.Logger.Warn("reading through the durable, which costs the source more", "reason", why, "remedy", "raise max_consumers")
	}
	r.saving.Lock()
	defer r.saving.Unlock()
	r.how, r.trusted = byDurable, r.copiedTo
	return r.durable.StartReading(ctx, r.Checkpoint())
}

// openQueue reads a stream through its durable, from the oldest message that is not acked.
func (r *reader) openQueue(ctx context.Context, opts streamread.Options) (*streamread.Feed, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	name, filter := r.durable.Consumer.Name, r.env.Flow.FilterSubject
	q := &queueReader{source: r.stream, filter: filter, ackPrefix: "$JS.ACK." + r.api.Name + "." + name + ".1."}
	q.stored.Start = r.start
	isWorkQueue := r.stream.Info.Config.Retention == js.WorkQueuePolicy
	if !isWorkQueue { // a work queue gives up for good what is acknowledged, so there every message needs proof
		q.stored.Trusted = max(r.trusted, r.began.First-1)
	}
	if isWorkQueue && !r.durable.HasFilter(r.durable.Consumer) {
		r.opts.Observer.ConsumerRecreated()
		if err := r.durable.Refilter(ctx, r.Checkpoint()); err != nil {
			return nil, fmt.Errorf("changing the filter of consumer %s: %w", name, err)
		}
	}
	if err := r.checkAcksArrive(ctx, q.ackSubject(1)); err != nil {
		return nil, err
	}
	consumer, err := r.rewindDurable(ctx, name)
	if err != nil {
		return nil, err
	}

	// Two kinds of message are fetched by get: those that an old server would redeliver
	// late and out of order, and those that were acked before the flow went back.
	delivered := consumer.Delivered.Stream
	done := delivered
	if consumer.NumAckPending > 0 {
		done = consumer.AckFloor.Stream
	}
	if r.began.Epoch != "" && !isWorkQueue {
		done = min(done, r.copiedTo)
	}
	if done < delivered {
		q.getter = streamread.NewGetter(r.api, connector.Range{Filter: filter, From: done + 1}, delivered)
	}
	q.deliveries.Last = delivered
	if q.acks, err = newAcker(r.api.Conn, r.opts.Observer); err != nil {
		return nil, err
	}
	r.queue = q
	return streamread.Attach(r.api, consumer, opts)
}

// rewindDurable has the consumer deliver again all that is not acknowledged, where the server can do that.
func (r *reader) rewindDurable(ctx context.Context, name string) (_ *js.ConsumerInfo, err error) {
	var from uint64
	if r.durable.CanReset() {
		if from, err = r.api.ResetConsumer(ctx, name, 0); err != nil {
			return nil, fmt.Errorf("resetting consumer %s: %w", name, err)
		}
	}
	consumer, err := r.api.Consumer(ctx, name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("consumer %s: %w", name, err)
	case consumer == nil:
		return nil, fmt.Errorf("%w: %s was deleted", streamread.ErrConsumerLost, name)
	case !r.durable.CanReset():
		return consumer, nil
	case consumer.Delivered.Consumer > 0:
		return nil, errSecondReader(name)
	}
	consumer.Delivered.Stream = from - 1
	return consumer, nil
}

// checkAcksArrive fails if an account has imported a queue's API and not its acks, so that nothing would leave the queue.
func (r *reader) checkAcksArrive(ctx context.Context, ackSubject string) error {
	if !r.api.Conn.Imported() {
		return nil
	}
	_, err := r.api.Conn.Ask(ctx, ackSubject, []byte("+WPI")) // "in progress" removes nothing
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("acknowledgements do not reach stream %s; the account must import $JS.ACK.> too: %w", r.api.Name, err)
	}
	return err
}

// ackSubject has only the stream sequence, by which the server finds the message.
func (q *queueReader) ackSubject(seq uint64) string {
	return q.ackPrefix + strconv.FormatUint(seq, 10) + ".0.0.0"
}

// next gives messages only once it is certain that none before them went to another reader.
func (q *queueReader) next(ctx context.Context, feed *streamread.Feed) ([]connector.Message, error) {
	if q.getter != nil {
		msgs, err := q.getter.Next(ctx)
		for i := range msgs {
			msgs[i].Position.Token = q.ackSubject(msgs[i].Position.Seq)
		}
		if len(msgs) > 0 || err != nil {
			return msgs, err
		}
		q.getter = nil
	}
	q.pulling.Store(true)
	acked := q.acks.confirmed.Load()
	arrivedTo, _ := feed.Progress()
	q.deliveries.Acked(acked, arrivedTo)
	msgs, err := feed.Next(ctx)
	if err != nil {
		return nil, err
	}
	doubts := q.deliveries.Doubts(msgs)
	if len(doubts) == 0 {
		return msgs, nil
	}
	checks, ctx := errgroup.WithContext(ctx)
	for _, gap := range doubts {
		checks.Go(func() error { return gap.Check(ctx, q.source, q.filter) })
	}
	return msgs, checks.Wait()
}

// sort marks the messages that the target has already, and notes the acknowledgements that will be owed.
func (q *queueReader) sort(ctx context.Context, msgs []connector.Message) error {
	for i := range msgs {
		m := &msgs[i]
		if m.Kind == connector.Marker {
			isSchedule := m.Position.Token != ""
			q.keepsSchedule = q.keepsSchedule || isSchedule && q.source.Info.Config.Retention != js.WorkQueuePolicy
			continue
		}
		stored, err := q.stored.Has(ctx, m)
		if err != nil {
			return err
		}
		if stored {
			m.Kind = connector.Replayed
		}
	}
	q.acks.owe(msgs, q.pulling.Load() && !q.keepsSchedule)
	return nil
}
