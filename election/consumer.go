package election

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// This file has the two consumers that can feed a watch. A push consumer needs
// one permission and outlives a reconnection. But an account import carries only
// answers to requests, so there the watch has to pull.

// push feeds w until ctx ends. asking bounds the making of the consumer.
func (r *runner) push(ctx, asking context.Context, bucket jsapi.Stream, w *watch) error {
	sub, err := r.nc.ChanSubscribe(w.subject, r.messages)
	if err != nil {
		return err
	}
	// The server removes the consumer soon after.
	defer sub.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	r.adopt(w)
	_, err = bucket.PutConsumer(asking, jetstream.ConsumerConfig{
		Name:              nuid.Next(),
		Description:       "sr election",
		DeliverSubject:    w.subject,
		DeliverPolicy:     jetstream.DeliverLastPerSubjectPolicy,
		FilterSubject:     r.keys + ">",
		AckPolicy:         jetstream.AckNonePolicy,
		InactiveThreshold: 5 * time.Second,
		MemoryStorage:     true,
		Replicas:          1,
	})
	if err != nil {
		return r.cannotWatch(w, err)
	}
	r.watching(ctx, w)
	<-ctx.Done()
	return nil
}

// pushed takes in a delivery of the push consumer, and reports whether it calls for a decision.
func (r *runner) pushed(msg *nats.Msg, now time.Time) bool {
	w := r.watch
	meta, err := msg.Metadata()
	if err != nil || meta.Sequence.Consumer != w.delivered+1 {
		w.replace()
		return false
	}
	w.delivered++
	return r.deliver(update{msg: msg, revision: meta.Sequence.Stream, stored: meta.Timestamp}, now)
}

// pull feeds w until ctx ends or the consumer is lost. asking bounds the making of the consumer.
func (r *runner) pull(ctx, asking context.Context, bucket jsapi.Stream, w *watch) error {
	r.adopt(w)
	feed, err := streamread.NewFeed(asking, bucket, connector.Range{Filter: r.keys + ">"}, streamread.Options{})
	if err != nil {
		return r.cannotWatch(w, err)
	}
	r.watching(ctx, w)
	err = feed.Each(ctx, streamread.Endless, func(m *connector.Message) error {
		r.pulled(m)
		return nil
	})
	if errors.Is(err, natsconn.ErrDenied) {
		return r.cannotWatch(w, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	w.running = false
	if ctx.Err() != nil || bucket.Conn.Err() != nil {
		return nil // an outage is reported only if it costs the lease
	}
	return err
}

// pulled takes in a delivery of the pull consumer.
func (r *runner) pulled(m *connector.Message) {
	msg := &nats.Msg{Subject: m.Subject, Header: header.Decode(m.RawHeader), Data: m.Data}
	r.mu.Lock()
	defer r.mu.Unlock()
	changed := r.deliver(update{msg: msg, revision: m.Position.Seq, stored: m.Time}, time.Now())
	if changed {
		r.changed.Raise()
	}
}

// watching notes that w has its consumer, unless it has been abandoned meanwhile.
func (r *runner) watching(ctx context.Context, w *watch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.running = ctx.Err() == nil
	w.owed = time.Time{}
	r.unwatchable = false
	r.changed.Raise()
}

// cannotWatch notes that w has no consumer, and returns the fault to report.
func (r *runner) cannotWatch(w *watch, cause error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.running = false
	r.unwatchable = true
	r.changed.Raise()
	return fmt.Errorf("read it through a consumer, without which a takeover waits for the TTL: %w", cause)
}
