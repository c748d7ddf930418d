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
	"github.com/streamreplicator/sr/internal/nats/streamread"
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

// Open connects. The target tells the reader where to start.
func (s *Source) Open(ctx context.Context) (connector.Reader, error) {
	conn, err := s.opts.Conns.Get(ctx, s.env.Flow.Source())
	if err != nil {
		return nil, err
	}
	r := &reader{Source: s, api: jsapi.Stream{Conn: conn, Name: s.env.Flow.Stream}}
	if r.edits, err = streamread.WatchEdits(r.api); err != nil {
		conn.Release()
		return nil, err
	}
	if err = r.refresh(ctx); jsapi.Is(err, jsapi.StreamNotFound) {
		err = s.explainMissing(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close(ctx))
	}
	if !s.hasEnd {
		s.end, s.hasEnd = r.info.State.LastSeq, true
	}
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
	return &LostError{name, "was deleted"}
}

// refresh describes the source again.
func (r *reader) refresh(ctx context.Context) error {
	asked := time.Now()
	info, err := r.api.Inspect(ctx)
	if err != nil {
		return fmt.Errorf("stream %s: %w", r.api.Name, err)
	}
	r.info, r.stream, r.roundTrip = info, streamlog.On(r.api, info.StreamInfo), time.Since(asked)
	r.sourceLast.Store(info.State.LastSeq)
	return nil
}

// Lag counts the source's messages after the replica's last.
func (s *Source) Lag(ctx context.Context) (connector.Lag, error) {
	if !s.hasPosition.Load() {
		return connector.Lag{}, errors.New("the flow has not found its position yet")
	}
	conn, err := s.opts.Conns.Get(ctx, s.env.Flow.Source())
	if err != nil {
		return connector.Lag{}, err
	}
	defer conn.Release()
	stream := jsapi.Stream{Conn: conn, Name: s.env.Flow.Stream}
	info, err := stream.Info(ctx)
	if err != nil {
		return connector.Lag{}, err
	}

	held, state := s.held.Load(), &info.State
	next, err := stream.Next(ctx, "", held+1)
	if next == nil {
		return connector.Lag{}, err
	}
	waiting := min(state.Msgs, max(state.LastSeq, next.Position.Seq)+1-next.Position.Seq)
	return connector.Lag{Oldest: next.Time, Messages: waiting - min(s.filled.Load(), waiting)}, nil
}
