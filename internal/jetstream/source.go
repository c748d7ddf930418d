package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// Source is a stream to read.
type Source struct {
	env  connector.Env
	opts Options

	// end is where a flow that runs once stops.
	end    uint64
	hasEnd bool
	// missedTo keeps a loss from being counted again at each attempt.
	missedTo   uint64
	saidNoRoom bool

	mu sync.Mutex
	// mark outlives readers, and so also a durable that is deleted. It is
	// empty until the source has been opened.
	mark bookmark
	// urgent says that the anchor must be saved before the floor may pass it.
	urgent bool
}

// NewSource describes the source of env's flow.
func NewSource(env connector.Env, opts Options) *Source { return &Source{env: env, opts: opts} }

func (s *Source) bookmark() bookmark {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mark
}

func (s *Source) edit(change func(*bookmark)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.mark)
}

// connect finds the stream. The caller releases its connection.
func (s *Source) connect(ctx context.Context) (jsapi.Stream, *js.StreamInfo, error) {
	conn, err := s.opts.Conns.Get(ctx, s.env.Flow.Source())
	if err != nil {
		return jsapi.Stream{}, nil, err
	}
	stream := jsapi.Stream{Conn: conn, Name: s.env.Flow.Stream}
	info, err := stream.Info(ctx)
	if jsapi.Is(err, jsapi.StreamNotFound) {
		err = fmt.Errorf("stream %s does not exist; waiting for it", stream.Name)
	} else if err != nil {
		err = fmt.Errorf("stream %s: %w", stream.Name, err)
	}
	if err != nil {
		conn.Release()
	}
	return stream, info, err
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
func (s *Source) method(retention js.RetentionPolicy) (how method, durable bool) {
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
func (s *Source) Open(ctx context.Context) (connector.Reader, error) {
	asked := time.Now()
	stream, info, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	r := &reader{Source: s, roundTrip: time.Since(asked), stream: stream, info: info, id: provenance.StreamID(stream.Name, info.Created), nudge: wake.New()}
	r.noteClock(info.TimeStamp)
	r.how, r.keepsDurable = s.method(info.Config.Retention)
	if !s.hasEnd || s.bookmark().Source != r.id {
		s.end, s.hasEnd = info.State.LastSeq, true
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
	stream, info, err := s.connect(ctx)
	if err != nil {
		return lag, err
	}
	defer stream.Conn.Release()

	mark, state := s.bookmark(), info.State
	if mark.Source == "" {
		durable, err := stream.Consumer(ctx, DurableName(&s.env.Flow))
		if saved, _ := bookmarkOf(durable); saved != nil {
			mark = *saved
			mark.Floor = max(mark.Floor, ackedThrough(durable))
		} else if err != nil {
			return lag, err
		}
	}
	if mark.Source != provenance.StreamID(stream.Name, info.Created) {
		return lag, errors.New("the flow has not found its position yet")
	}
	rest := streamread.Range{Filter: s.env.Flow.FilterSubject, From: max(mark.Floor+1, state.FirstSeq)}
	next, err := stream.Next(ctx, rest.Filter, rest.From)
	if next == nil {
		return lag, err
	}
	lag.Oldest, lag.Messages = next.Time, min(state.Msgs, max(state.LastSeq+1, rest.From)-rest.From)
	switch how, _ := s.method(info.Config.Retention); {
	case how == byGet, rest.Filter == "" && state.NumDeleted == 0:
	case how == byDurable:
		var durable *js.ConsumerInfo
		if durable, err = stream.Consumer(ctx, DurableName(&s.env.Flow)); durable != nil {
			lag.Messages = durable.NumPending + uint64(durable.NumAckPending)
		}
	default:
		var exact uint64
		if exact, err = streamread.Count(ctx, stream, rest); jsapi.Is(err, jsapi.TooManyConsumers) {
			return lag, nil
		}
		lag.Messages = exact
	}
	return lag, err
}

// noteClock learns how the server's clock differs from ours, less the time
// that its words take to arrive.
func (r *reader) noteClock(server time.Time) {
	if !server.IsZero() {
		r.skew.Store(int64(time.Until(server)))
	}
}

// sourceTime is the source's clock when it sent what arrived here at local.
func (r *reader) sourceTime(local time.Time) time.Time {
	return local.Add(time.Duration(r.skew.Load())).Round(0)
}
