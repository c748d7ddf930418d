package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// quickHeartbeat is for a flow that must soon know that the source has no more.
const quickHeartbeat = 250 * time.Millisecond

// reader is one attempt at reading a stream.
type reader struct {
	*Source
	stream       jsapi.Stream
	info         *js.StreamInfo // as of opening
	id           string
	how          method
	keepsDurable bool
	roundTrip    time.Duration // at most
	skew         atomic.Int64

	// at is where the target stands. Messages up to it are not written.
	at point
	// floorIsExact says that nothing past the floor has been copied.
	floorIsExact bool
	// lookForRival is set by a target that can tell whether another process has copied past at.
	lookForRival func(context.Context) error

	// These belong to Read.
	begun, ended bool
	sifts        bool // the feed is not filtered, though the flow is
	getter       *streamread.Getter
	got          uint64 // the last sequence that a getter was given
	described    uint64 // and the last that Read returned

	feed       atomic.Pointer[streamread.Feed]
	losses     losses
	nudge      wake.Signal
	stop       func()
	background sync.WaitGroup

	// These belong to whoever saves: Open, Resume, then upkeep, then Close.
	durable         *js.ConsumerInfo
	saved           bookmark
	savedAt, madeAt time.Time
	movedTo         uint64

	// acks is nil unless the durable is being read.
	acks *acker
	// Source.mu guards these: whether the floor has moved, and the last message that Read has returned.
	progressed bool
	newest     point
}

func (r *reader) Origin() connector.Origin {
	kind, _ := subjects.Bucket(r.stream.Name)
	return connector.Origin{Identity: r.id, Created: r.info.Created, Subjects: r.info.Config.Subjects, Events: kind != kvKind}
}

func (r *reader) Read(ctx context.Context) ([]connector.Message, error) {
	if !r.begun {
		if err := r.begin(ctx); err != nil {
			return nil, err
		}
	}
	if r.ended {
		return nil, connector.ErrEnd
	}
	msgs, err := r.fetch(ctx)
	if err != nil {
		return nil, err
	}
	if last := len(msgs) - 1; r.env.Once && msgs[last].Position.Seq >= r.end {
		for r.ended = true; last >= 0 && msgs[last].Position.Seq > r.end; last-- {
			msgs = msgs[:last]
		}
		if len(msgs) == 0 {
			return nil, connector.ErrEnd
		}
	}
	r.describe(msgs)
	r.noteNewest(msgs)
	if r.acks != nil {
		r.acks.owe(msgs)
	}
	return msgs, nil
}

// begin starts reading, now that the position is settled.
func (r *reader) begin(ctx context.Context) error {
	if first := r.bookmark().First; r.at.Seq < first-1 {
		r.at = point{Seq: first - 1}
	}
	if err := r.save(ctx, r.savedAt.IsZero()); err != nil {
		return err
	}
	r.reportEarlierLoss()
	from, err := r.readFrom(ctx)
	if err != nil {
		return err
	}
	r.described, r.newest = from-1, point{Seq: from - 1}
	opts := streamread.Options{Ahead: r.ahead, RoundTrip: r.roundTrip, Gap: r.noteGap, Unparsable: r.opts.Observer.MetadataUnparsable}
	if r.env.Once || r.env.Flow.Samples() {
		opts.Heartbeat = quickHeartbeat
	}
	if r.how == byGet {
		r.begun, r.got = true, from-1
		return nil
	}
	feed, err := r.openFeed(ctx, from, opts)
	if r.feed.Store(feed); err != nil {
		return err
	}
	// The position is only good for the stream that it was found in.
	if _, err := r.currentInfo(ctx); err != nil {
		return err
	}
	r.begun = true
	r.startUpkeep(feed)
	return nil
}

func (r *reader) openFeed(ctx context.Context, from uint64, opts streamread.Options) (*streamread.Feed, error) {
	if r.how == byTemporary {
		wanted := streamread.Range{Filter: r.env.Flow.FilterSubject, From: from}
		if r.selectsAll() {
			wanted.Filter = ""
		}
		feed, err := streamread.NewFeed(ctx, r.stream, wanted, opts)
		if !jsapi.Is(err, jsapi.TooManyConsumers) {
			r.sifts = wanted.Filter != r.env.Flow.FilterSubject
			return feed, err
		}
		if err := r.switchToDurable(ctx, err); err != nil {
			return nil, err
		}
	}
	return r.openQueue(ctx, opts)
}

// selectsAll reports whether the filter takes all that the stream listens on. The
// server would copy each message once more to filter it, so that is then done here.
func (r *reader) selectsAll() bool {
	cfg := &r.info.Config
	narrower := func(pattern string) bool { return !subjects.Covers(r.env.Flow.FilterSubject, pattern) }
	return cfg.Retention == js.LimitsPolicy && cfg.Mirror == nil && len(cfg.Sources) == 0 && cfg.SubjectTransform == nil &&
		!slices.ContainsFunc(cfg.Subjects, narrower)
}

// currentInfo fails if the stream is no longer the one that was opened.
func (r *reader) currentInfo(ctx context.Context) (*js.StreamInfo, error) {
	return sameStream(ctx, r.stream, r.info)
}

func sameStream(ctx context.Context, stream jsapi.Stream, was *js.StreamInfo) (*js.StreamInfo, error) {
	info, err := stream.Info(ctx)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", stream.Name, err)
	}
	if !info.Created.Equal(was.Created) {
		return nil, fmt.Errorf("stream %s was recreated", stream.Name)
	}
	return info, nil
}

// readFrom is the first sequence to read, which sampling may want before the first to copy.
func (r *reader) readFrom(ctx context.Context) (uint64, error) {
	from := r.at.whole() + 1
	since := r.opts.Observer.ReplayFrom()
	if since.IsZero() || r.how == byDurable {
		return from, nil
	}
	replay, err := r.stream.SeqAt(ctx, r.info, since)
	return min(from, max(replay, r.bookmark().First)), err
}

func (r *reader) ahead(backlog bool) (bytes int, least bool) {
	share := r.opts.Buffer
	share.SetBacklog(backlog)
	limit, held := share.Limit(), share.Held()
	return limit - held, held < limit/2
}

func (r *reader) fetch(ctx context.Context) ([]connector.Message, error) {
	for r.getter != nil || r.how == byGet {
		if r.getter == nil {
			info, err := r.currentInfo(ctx)
			if err != nil {
				return nil, err
			}
			if info.State.LastSeq <= r.got {
				marker := connector.Message{Kind: connector.Marker, Position: connector.Position{Seq: r.got}, Time: time.Now()}
				return []connector.Message{marker}, backoff.Sleep(ctx, quickHeartbeat)
			}
			r.getter = streamread.NewGetter(r.stream, streamread.Range{Filter: r.env.Flow.FilterSubject, From: r.got + 1}, info.State.LastSeq)
			r.got = info.State.LastSeq
		}
		msgs, err := r.getter.Next(ctx)
		for i := 0; i < len(msgs) && r.how == byDurable; i++ {
			msgs[i].Position.Token = r.ackSubject(msgs[i].Position.Seq)
		}
		if len(msgs) > 0 || err != nil {
			return msgs, err
		}
		r.getter = nil
	}
	return r.feed.Load().Next(ctx)
}

// describe fills in what the pipeline and keyed targets need to know of each message.
func (r *reader) describe(msgs []connector.Message) {
	kind, bucket := subjects.Bucket(r.stream.Name)
	keyPrefix, copied := kind+"."+bucket+".", r.at.whole()
	for i := range msgs {
		m := &msgs[i]
		m.AfterGap, r.described = r.followsRemoval(m), m.Position.Seq
		if m.Kind == connector.Marker {
			m.Time = r.sourceTime(m.Time)
			continue
		}
		if r.sifts && !subjects.Match(r.env.Flow.FilterSubject, m.Subject) { // the stream once had other subjects, or has now
			*m = connector.Message{Kind: connector.Marker, Position: m.Position, Time: m.Time, AfterGap: m.AfterGap}
			continue
		}
		if m.Position.Seq <= copied {
			m.Kind = connector.Replayed
		}
		m.Key, m.Version = m.Subject, m.Position.Seq
		if kind == kvKind {
			if m.Key = strings.TrimPrefix(m.Subject, keyPrefix); deletesKey(m) {
				m.Op = connector.Delete
			}
		}
	}
}

// deletesKey reports whether m is a bucket's record of a delete, a purge or an expiry.
func deletesKey(m *connector.Message) bool {
	op := m.Header.Get("KV-Operation")
	return op == "DEL" || op == "PURGE" || m.Header.Get("Nats-Marker-Reason") != ""
}

func (r *reader) Commit(last *connector.Message) {
	seq := last.Position.Seq
	r.mu.Lock()
	moved := seq > r.mark.Floor && seq > r.at.whole()
	if moved {
		r.progressed = true
		r.mark.pass(last, r.newest)
	}
	r.mu.Unlock()

	if moved {
		r.nudge.Raise()
	}
	if r.acks != nil {
		r.acks.commit(seq)
	}
	if feed := r.feed.Load(); feed != nil {
		feed.Refill()
	}
}

func (r *reader) Backlog() uint64 {
	if feed := r.feed.Load(); feed != nil {
		return feed.Unread()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.how != byGet || r.mark.Floor >= r.info.State.LastSeq {
		return 0
	}
	return min(r.info.State.Msgs, r.info.State.LastSeq-r.mark.Floor)
}

func (r *reader) Close(ctx context.Context) (err error) {
	defer r.stream.Conn.Release()
	defer r.opts.Buffer.SetBacklog(false)
	if r.stop != nil {
		r.stop()
		r.background.Wait()
	}
	if feed := r.feed.Load(); feed != nil {
		defer feed.Close(ctx)
		r.reportLosses(ctx, feed)
	}
	if r.acks != nil {
		err = r.acks.send(ctx, true)
	}
	switch {
	case r.opts.Transient && r.keepsDurable:
		return errors.Join(err, r.stream.DeleteConsumer(ctx, r.durable.Name))
	case r.progressed:
		return errors.Join(err, r.save(ctx, true))
	}
	return err
}
