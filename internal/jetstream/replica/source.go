package replica

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Source is the stream that a replica follows. It keeps nothing on the server: the replica is the position.
type Source struct {
	env  connector.Env
	opts Options

	// end is where a flow that runs once stops.
	end    uint64
	hasEnd bool
	// held is the replica's last sequence, as far as it is known. filled counts the messages of a fill that is under way.
	held, filled atomic.Uint64
	hasPosition  atomic.Bool
}

// NewSource describes the source of env's flow.
func NewSource(env connector.Env, opts Options) *Source { return &Source{env: env, opts: opts} }

// connect finds the stream. The caller releases its connection.
func (s *Source) connect(ctx context.Context) (jsapi.Stream, *jsapi.Described, error) {
	conn, err := s.opts.Conns.Get(ctx, s.env.Flow.Source())
	if err != nil {
		return jsapi.Stream{}, nil, err
	}
	stream := jsapi.Stream{Conn: conn, Name: s.env.Flow.Stream}
	info, err := stream.Inspect(ctx)
	if err != nil {
		conn.Release()
		return stream, nil, fmt.Errorf("stream %s: %w", stream.Name, err)
	}
	return stream, info, nil
}

// Open connects. The target tells the reader where to start.
func (s *Source) Open(ctx context.Context) (connector.Reader, error) {
	stream, info, err := s.connect(ctx)
	if jsapi.Is(err, jsapi.StreamNotFound) {
		return nil, s.explainMissing(ctx)
	}
	if err != nil {
		return nil, err
	}
	if !s.hasEnd {
		s.end, s.hasEnd = info.State.LastSeq, true
	}
	r := &reader{Source: s, api: stream}
	r.describedAs(info, 0)
	return r, nil
}

// explainMissing tells a source that was deleted from one that has yet to be made.
func (s *Source) explainMissing(ctx context.Context) error {
	name := s.env.Flow.Stream
	waiting := fmt.Errorf("stream %s does not exist; waiting for it", name)
	conn, err := s.opts.Conns.Get(ctx, s.env.Flow.Target())
	if err != nil {
		return waiting
	}
	defer conn.Release()
	info, err := jsapi.Stream{Conn: conn, Name: name}.Info(ctx)
	if err != nil {
		return waiting
	}
	if _, err := StateOf(&info.Config); err != nil {
		return waiting
	}
	return sourceLost(name, "was deleted")
}

// refresh describes the source again.
func (r *reader) refresh(ctx context.Context) error {
	asked := time.Now()
	info, err := r.api.Inspect(ctx)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	r.describedAs(info, time.Since(asked))
	return nil
}

func (r *reader) describedAs(info *jsapi.Described, roundTrip time.Duration) {
	r.info, r.stream, r.roundTrip = info, streamlog.On(r.api, info.StreamInfo), roundTrip
	r.sourceLast.Store(info.State.LastSeq)
}

// Lag counts the source's messages after the replica's last.
func (s *Source) Lag(ctx context.Context) (connector.Lag, error) {
	if !s.hasPosition.Load() {
		return connector.Lag{}, errors.New("the flow has not found its position yet")
	}
	stream, info, err := s.connect(ctx)
	if err != nil {
		return connector.Lag{}, err
	}
	defer stream.Conn.Release()

	held, state := s.held.Load(), &info.State
	next, err := stream.Next(ctx, "", held+1)
	if next == nil {
		return connector.Lag{}, err
	}
	waiting := min(state.Msgs, max(state.LastSeq, next.Position.Seq)+1-next.Position.Seq)
	return connector.Lag{Oldest: next.Time, Messages: waiting - min(s.filled.Load(), waiting)}, nil
}
