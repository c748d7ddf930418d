package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// Source is a stream to read. It holds what one attempt leaves for the next.
type Source struct {
	env  connector.Env
	opts Options

	// end is where a flow that runs once stops, in the stream that endOf names.
	end   uint64
	endOf string
	// missedTo keeps a loss from being counted again at each attempt.
	missedTo uint64
	// overtakenAt is when another process was last found to have moved the floor.
	overtakenAt              time.Time
	saidNoRoom, saidSchedule bool
	// skipped describes the older messages that a widened filter selects, if there are any.
	skipped string

	mu sync.Mutex
	// position outlives a durable that is deleted. It is zero until the source has been opened.
	position checkpoint.Checkpoint
}

// NewSource describes the source of env's flow.
func NewSource(env connector.Env, opts Options) *Source { return &Source{env: env, opts: opts} }

// Checkpoint implements [connector.StreamReader].
func (s *Source) Checkpoint() checkpoint.Checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.position
}

// Amend implements [connector.StreamReader].
func (s *Source) Amend(change func(*checkpoint.Checkpoint)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.position)
}

// connect finds the stream, and calls before ahead of asking about it. The caller releases its connection.
func (s *Source) connect(ctx context.Context, before func(jsapi.Stream)) (jsapi.Stream, *js.StreamInfo, error) {
	conn, err := s.opts.Conns.Get(ctx, s.env.Flow.Source())
	if err != nil {
		return jsapi.Stream{}, nil, err
	}
	stream := jsapi.Stream{Conn: conn, Name: s.env.Flow.Stream}
	before(stream)
	info, err := stream.Info(ctx)
	if err == nil {
		return stream, info, nil
	}
	conn.Release()
	if jsapi.Is(err, jsapi.StreamNotFound) {
		return stream, nil, fmt.Errorf("stream %s does not exist; waiting for it", stream.Name)
	}
	return stream, nil, fmt.Errorf("stream %s: %w", stream.Name, err)
}

// method is how a stream is read.
type method int

const (
	// byTemporary reads through a consumer that needs no acks; they would double the source's CPU.
	byTemporary method = iota
	// byDurable reads a queue, whose messages are kept only until they are acked.
	byDurable
	byGet
)

// method also says whether the flow keeps a durable.
func (s *Source) method(retention js.RetentionPolicy) (how method, keepsDurable bool) {
	switch {
	case retention == js.WorkQueuePolicy && (s.env.DryRun || s.opts.Spare):
		return byGet, false
	case retention == js.WorkQueuePolicy:
		return byDurable, true
	case s.env.DryRun || s.opts.Transient:
		return byTemporary, false
	case retention == js.InterestPolicy:
		// Even for an ephemeral flow: without a durable, nothing would hold its messages.
		return byDurable, true
	}
	return byTemporary, !s.env.Flow.Ephemeral
}

// Open finds the flow's floor, and makes its durable if there is none. That is
// done before the target is tried, since an interest stream keeps nothing until then.
func (s *Source) Open(ctx context.Context) (_ connector.Reader, err error) {
	// A process that is still at work shows it within this time.
	if err := backoff.Sleep(ctx, 2*saveInterval-time.Since(s.overtakenAt)); err != nil {
		return nil, err
	}
	var edits *streamread.Edits
	defer func() {
		if err != nil && edits != nil {
			edits.Close()
		}
	}()
	asked := time.Now()
	stream, info, err := s.connect(ctx, func(stream jsapi.Stream) {
		if s.env.Flow.TargetSettings == nil && !s.env.DryRun { // only a stream follows
			edits, _ = streamread.WatchEdits(stream) // fails only on a lost connection, which the next call tells of
		}
	})
	if err != nil {
		return nil, err
	}
	r := &reader{Source: s, api: stream, stream: streamlog.On(stream, info), roundTrip: time.Since(asked), nudge: wake.New(), edits: edits}
	r.clock.set(info.TimeStamp)
	r.how, r.keepsDurable = s.method(info.Config.Retention)
	r.durable = durable.Durable{Stream: stream, Source: info, Site: s.env.Site, Flow: &s.env.Flow, IsRead: r.how == byDurable}
	if s.endOf != r.stream.ID {
		s.end, s.endOf = info.State.LastSeq, r.stream.ID
	}
	if err := r.findFloor(ctx); err != nil {
		stream.Conn.Release()
		return nil, err
	}
	return r, nil
}

// Lag counts the selected messages after the floor.
func (s *Source) Lag(ctx context.Context) (connector.Lag, error) {
	var lag connector.Lag
	stream, info, err := s.connect(ctx, func(jsapi.Stream) {})
	if err != nil {
		return lag, err
	}
	defer stream.Conn.Release()

	position, state := s.Checkpoint(), info.State
	if position.Source == "" {
		consumer, err := stream.Consumer(ctx, durable.Name(&s.env.Flow))
		if err != nil {
			return lag, err
		}
		position = durable.Position(consumer)
	}
	if position.Source != provenance.StreamID(stream.Name, info.Created) {
		return lag, errors.New("the flow has not found its position yet")
	}
	rest := connector.Range{Filter: s.env.Flow.FilterSubject, From: max(position.Floor+1, state.FirstSeq)}
	next, err := stream.Next(ctx, rest.Filter, rest.From)
	if next == nil {
		return lag, err
	}
	lag.Oldest, lag.Messages = next.Time, min(state.Msgs, max(state.LastSeq+1, rest.From)-rest.From)

	how, _ := s.method(info.Config.Retention)
	switch {
	case how == byGet, rest.Filter == "" && state.NumDeleted == 0:
		return lag, nil
	case how == byDurable:
		consumer, err := stream.Consumer(ctx, durable.Name(&s.env.Flow))
		if consumer != nil {
			lag.Messages = consumer.NumPending + uint64(consumer.NumAckPending)
		}
		return lag, err
	}
	exact, err := streamread.Count(ctx, stream, rest)
	if jsapi.Is(err, jsapi.TooManyConsumers) {
		return lag, nil
	}
	lag.Messages = exact
	return lag, err
}
