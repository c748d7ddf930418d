package replica

import (
	"context"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// A source that is read by message get is asked for more after a pause, which grows while it has none.
const (
	shortestPause = 10 * time.Millisecond
	longestPause  = 500 * time.Millisecond
)

// reader is one attempt at reading the source. It takes nothing off a queue.
type reader struct {
	*Source
	api       jsapi.Stream
	info      *jsapi.Described
	stream    connector.Stream
	roundTrip time.Duration
	edits     *streamread.Edits

	// isUnfollowed says that the replica only takes whole fills.
	isUnfollowed bool
	// passQuiet hears that the source has no message up to a sequence. It must not block.
	passQuiet func(seq uint64)

	// readTo is the last sequence that Read has returned.
	readTo uint64
	begun  bool
	// getter reads up to gotTo, where there is no feed.
	getter  *streamread.Getter
	gotTo   uint64
	hasMore bool
	pause   time.Duration

	feed atomic.Pointer[streamread.Feed]
	// sourceLast and returned give the backlog where there is no feed.
	sourceLast, returned atomic.Uint64
}

// startAfter says what the replica holds.
func (r *reader) startAfter(seq uint64) {
	r.readTo, r.gotTo = seq, seq
	r.returned.Store(seq)
	r.held.Store(seq)
	r.filled.Store(0)
	r.hasPosition.Store(true)
}

func (r *reader) Origin() connector.Origin {
	return connector.Origin{Identity: r.stream.ID, Created: r.info.Created, Subjects: r.info.Config.Subjects, Events: true}
}

func (r *reader) Read(ctx context.Context) ([]connector.Message, error) {
	if r.env.Once && (r.readTo >= r.end || r.isUnfollowed) {
		return nil, connector.ErrEnd
	}
	if !r.begun {
		if err := r.begin(ctx); err != nil {
			return nil, err
		}
	}
	msgs, err := r.fetch(ctx)
	if err != nil {
		return nil, err
	}
	// The replica must have an edit before the messages that follow it, or its old limit could drop some.
	if err := r.edits.Check(ctx, r.sameSettings); err != nil {
		return nil, err
	}
	for i := range msgs {
		m := &msgs[i]
		if m.Subject == GapSubject { // the source is a replica too, and is about to purge it
			*m = connector.Message{Kind: connector.Marker, Position: m.Position, Time: m.Time}
		}
		m.Key = m.Subject
		if r.opts.DecodeHeaders {
			m.Header = header.Decode(m.RawHeader)
		}
	}
	r.readTo = max(r.readTo, msgs[len(msgs)-1].Position.Seq)
	r.returned.Store(r.readTo)
	return msgs, nil
}

func (r *reader) sameSettings(now *js.StreamInfo) error {
	if len(jsapi.Differing(now.Config, r.info.Config)) > 0 {
		return connector.ErrReopen
	}
	return nil
}

// begin makes a temporary consumer, unless the source has no room for one. A work queue would lose its jobs to it.
func (r *reader) begin(ctx context.Context) error {
	r.begun = true
	r.getter = streamread.NewGetter(r.api, connector.Range{From: r.gotTo + 1}, r.gotTo)
	if r.isUnfollowed || r.info.Config.Retention == js.WorkQueuePolicy {
		return nil
	}
	opts := streamread.Options{Ahead: r.opts.Buffer.Ahead, RoundTrip: r.roundTrip}
	if r.env.Once {
		opts.Heartbeat = 100 * time.Millisecond
	}
	feed, err := streamread.NewFeed(ctx, r.api, connector.Range{From: r.readTo + 1}, opts)
	if jsapi.Is(err, jsapi.TooManyConsumers) {
		return nil
	}
	if err != nil {
		return err
	}
	r.feed.Store(feed)
	_, err = r.stream.Current(ctx) // the position is only good for the stream that it was found in
	return err
}

// fetch gives at least one message or marker.
func (r *reader) fetch(ctx context.Context) ([]connector.Message, error) {
	if feed := r.feed.Load(); feed != nil {
		return feed.Next(ctx)
	}
	if r.isUnfollowed {
		return r.quiet(), backoff.Sleep(ctx, watchInterval)
	}
	if !r.hasMore {
		if err := r.awaitMore(ctx); err != nil || !r.hasMore {
			return r.quiet(), err
		}
	}
	msgs, err := r.getter.Next(ctx)
	if err != nil {
		return nil, err
	}
	if len(msgs) == 0 {
		r.hasMore = false
		return r.quiet(), nil
	}
	return msgs, nil
}

// awaitMore extends the getter over whatever the source has stored meanwhile.
func (r *reader) awaitMore(ctx context.Context) error {
	if err := backoff.Sleep(ctx, r.pause); err != nil {
		return err
	}
	info, err := r.stream.Current(ctx)
	if err != nil {
		return err
	}
	r.sourceLast.Store(info.State.LastSeq)
	r.pause = min(2*r.pause+shortestPause, longestPause)
	if info.State.LastSeq > r.gotTo {
		r.getter.Extend(info.State.LastSeq)
		r.gotTo, r.pause, r.hasMore = info.State.LastSeq, 0, true
	}
	return nil
}

func (r *reader) quiet() []connector.Message {
	return []connector.Message{{Kind: connector.Marker, Position: connector.Position{Seq: r.gotTo}, Time: time.Now()}}
}

func (r *reader) Commit(last *connector.Message) {
	seq := last.Position.Seq
	if seq > r.held.Load() {
		r.held.Store(seq)
		if last.Kind == connector.Marker && r.passQuiet != nil {
			r.passQuiet(seq)
		}
	}
	if feed := r.feed.Load(); feed != nil {
		feed.Refill()
	}
}

func (r *reader) Backlog() uint64 {
	if feed := r.feed.Load(); feed != nil {
		return feed.Unread()
	}
	last := r.sourceLast.Load()
	return last - min(r.returned.Load(), last)
}

// keepAlive stops the consumer of a feed that is held up by the target from expiring.
func (r *reader) keepAlive(ctx context.Context) error {
	if feed := r.feed.Load(); feed != nil && r.opts.Buffer.Held() > 0 && feed.Silence() > time.Second {
		return feed.Probe(ctx)
	}
	return nil
}

func (r *reader) Close(ctx context.Context) error {
	defer r.api.Conn.Release()
	r.edits.Close()
	r.opts.Buffer.SetBacklog(false)
	if feed := r.feed.Load(); feed != nil {
		feed.Close(ctx)
	}
	return nil
}
