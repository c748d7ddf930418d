package jetstream

import (
	"context"
	"fmt"
	"strconv"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jsapi"
	"github.com/streamreplicator/sr/internal/streamread"
	"github.com/streamreplicator/sr/internal/wake"
)

// openQueue reads an interest or work-queue stream through its durable, from
// the oldest message that is not acked.
func (r *reader) openQueue(ctx context.Context, opts streamread.Options) (feed *streamread.Feed, err error) {
	cfg := r.durable.Config
	if r.info.Config.Retention == js.WorkQueuePolicy && (cfg.FilterSubject != r.env.Flow.FilterSubject || len(cfg.FilterSubjects) > 0) {
		if err := r.refilterQueue(ctx); err != nil {
			return nil, fmt.Errorf("changing the filter of consumer %s: %w", cfg.Name, err)
		}
	}
	r.acks = wake.New()
	canReset := jsapi.Level(r.info) >= jsapi.LevelBatches
	var from uint64
	if canReset {
		if from, err = r.stream.ResetConsumer(ctx, cfg.Name, 0); err != nil {
			return nil, fmt.Errorf("resetting consumer %s: %w", cfg.Name, err)
		}
	}
	asked := time.Now()
	durable, err := r.stream.Consumer(ctx, cfg.Name)
	roundTrip := time.Since(asked)
	switch {
	case err != nil:
		return nil, fmt.Errorf("consumer %s: %w", cfg.Name, err)
	case durable == nil:
		return nil, fmt.Errorf("%w: %s was deleted", streamread.ErrConsumerLost, cfg.Name)
	case canReset && durable.Delivered.Consumer > 0:
		return nil, fmt.Errorf("%w: it reads consumer %s too", connector.ErrRival, cfg.Name)
	case canReset && from-1 > r.at.Seq && r.lookForRival != nil:
		// If a rival's acks moved the floor, it would take our count of deliveries
		// for its own, and not notice the ones that came here.
		if err := r.lookForRival(ctx); err != nil {
			return nil, err
		}
	}
	if canReset {
		durable.Delivered.Stream = from - 1
	} else if durable.NumAckPending > 0 {
		// The server would redeliver these late and out of order.
		unacked := streamread.Range{Filter: r.env.Flow.FilterSubject, From: durable.AckFloor.Stream + 1}
		r.getter = streamread.NewGetter(r.stream, unacked, durable.Delivered.Stream)
	}
	return streamread.Attach(r.stream, durable, roundTrip, opts)
}

// ackSubject acknowledges a message that was delivered to an earlier reader.
// The server finds it by its stream sequence alone.
func (r *reader) ackSubject(seq uint64) string {
	return "$JS.ACK." + r.stream.Name + "." + r.durable.Name + ".1." + strconv.FormatUint(seq, 10) + ".0.0.0"
}

// owe notes the acks that msgs need once they are committed.
func (r *reader) owe(msgs []connector.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range msgs {
		if m := &msgs[i]; m.Kind != connector.Marker {
			r.unacked = append(r.unacked, m.Position)
		}
	}
}

// ackCommitted sends the acks that are due. With wait, it waits until the server has the last.
func (r *reader) ackCommitted(ctx context.Context, wait bool) (err error) {
	r.mu.Lock()
	n := 0
	for n < len(r.unacked) && r.unacked[n].Seq <= r.committed {
		n++
	}
	due := r.unacked[:n]
	r.unacked = r.unacked[n:]
	r.mu.Unlock()

	for i := 0; i < n && err == nil; i++ {
		r.lastAck = due[i].Token
		err = r.stream.Conn.Publish(r.lastAck, nil)
	}
	clear(due)
	if wait && err == nil && r.lastAck != "" {
		_, err = r.stream.Conn.Ask(ctx, r.lastAck, nil)
	}
	if err != nil {
		r.opts.Observer.AckFailed()
		return fmt.Errorf("acknowledging: %w", err)
	}
	return nil
}

func (r *reader) keepAcking(ctx context.Context) {
	for {
		select {
		case <-r.acks:
			if err := r.ackCommitted(ctx, false); err != nil {
				r.feed.Load().Fail(err)
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
