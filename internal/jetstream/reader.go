package jetstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// quickHeartbeat is for a flow that must soon know that the source has no more.
const quickHeartbeat = 250 * time.Millisecond

// reader is one attempt at reading a stream.
type reader struct {
	*Source
	api          jsapi.Stream
	stream       connector.Stream
	how          method
	keepsDurable bool
	roundTrip    time.Duration // at most
	clock        sourceClock

	// start is the target's word on where the flow stands. trusted is the floor as the source had it.
	start   connector.Start
	trusted uint64

	// These belong to Read.
	begun, ended bool
	sifts        bool // the feed is not filtered, though the flow is
	getter       *streamread.Getter
	got          uint64 // the last sequence that a getter was given
	described    uint64 // and the last that Read returned
	// copiedTo is the sequence up to which messages are not written. queue, unless it is nil, decides in its place.
	copiedTo uint64
	queue    *queueReader

	feed       atomic.Pointer[streamread.Feed]
	gaps       gaps
	edits      *streamread.Edits // nil unless the target may follow them
	lastLook   lastLook
	nudge      wake.Signal
	stop       func()
	background sync.WaitGroup

	// saving guards the durable, and shown, which is what a flow without one has saved.
	saving  sync.Mutex
	durable durable.Durable
	shown   checkpoint.Checkpoint

	// began is the checkpoint when reading began.
	began checkpoint.Checkpoint
	// newest is the last message that Read has returned. Source.mu guards it.
	newest checkpoint.Point
	// settled says that Read has taken its start from the checkpoint. Source.mu guards it.
	settled bool
}

func (r *reader) Origin() connector.Origin {
	kind, _ := subjects.Bucket(r.api.Name)
	info := r.stream.Info
	return connector.Origin{Identity: r.stream.ID, Created: info.Created, Subjects: info.Config.Subjects, Events: kind != subjects.KeyValue}
}

func (r *reader) Stream() connector.SourceStream {
	return connector.SourceStream{Stream: r.stream, Durable: r.keepsDurable, Visible: r.isVisible()}
}

func (r *reader) StoredSubjects(ctx context.Context) ([]string, error) {
	return plan.StoredSubjects(ctx, r.stream, r.env.Flow.FilterSubject, func(name string) (*js.StreamInfo, error) {
		return jsapi.Stream{Conn: r.api.Conn, Name: name}.Info(ctx)
	})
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
	if err == nil && r.edits != nil { // they may depend on a limit that has just been raised
		err = r.checkEditsBefore(ctx, msgs[len(msgs)-1].Position.Seq)
	}
	if err != nil {
		return nil, err
	}
	if r.env.Once && msgs[len(msgs)-1].Position.Seq >= r.end {
		r.ended = true
		msgs = slices.DeleteFunc(msgs, func(m connector.Message) bool { return m.Position.Seq > r.end })
	}
	if len(msgs) == 0 {
		return nil, connector.ErrEnd
	}
	r.describe(msgs)
	if r.queue != nil {
		if err := r.queue.sort(ctx, msgs); err != nil {
			return nil, err
		}
	}
	return msgs, nil
}

// begin starts reading, now that the position is settled.
func (r *reader) begin(ctx context.Context) error {
	r.mu.Lock()
	r.settled = true
	r.mu.Unlock()
	if err := r.save(ctx, false); err != nil {
		return err
	}
	r.began = r.Checkpoint()
	r.copiedTo = max(r.began.Floor, r.began.First-1)
	r.reportEarlierLoss()
	from, err := r.readFrom(ctx)
	if err != nil {
		return err
	}
	r.described, r.newest = from-1, checkpoint.Point{Seq: from - 1}
	if r.how == byGet {
		r.begun, r.got = true, from-1
		return nil
	}
	feed, err := r.openFeed(ctx, from)
	if err != nil {
		return err
	}
	r.feed.Store(feed)
	// The position is only good for the stream that it was found in.
	if _, err := r.stream.Current(ctx); err != nil {
		return err
	}
	r.begun = true
	r.startUpkeep(feed)
	return nil
}

// readFrom is the first sequence to read, which sampling may want before the first to copy.
func (r *reader) readFrom(ctx context.Context) (uint64, error) {
	from := r.copiedTo + 1
	since := r.opts.Observer.ReplayFrom()
	if since.IsZero() || r.how == byDurable {
		return from, nil
	}
	replay, err := r.stream.SeqAt(ctx, r.stream.Info, since)
	return min(from, max(replay, r.began.First)), err
}

func (r *reader) openFeed(ctx context.Context, from uint64) (*streamread.Feed, error) {
	opts := streamread.Options{Ahead: r.opts.Buffer.Ahead, RoundTrip: r.roundTrip, Gap: r.noteGap, Unparsable: r.opts.Observer.MetadataUnparsable}
	if r.env.Once || r.env.Flow.Samples() {
		opts.Heartbeat = quickHeartbeat
	}
	if r.how == byDurable {
		return r.openQueue(ctx, opts)
	}
	wanted := connector.Range{Filter: r.env.Flow.FilterSubject, From: from}
	if r.selectsAll() {
		wanted.Filter = ""
	}
	feed, err := streamread.NewFeed(ctx, r.api, wanted, opts)
	if !jsapi.Is(err, jsapi.TooManyConsumers) {
		r.sifts = wanted.Filter != r.env.Flow.FilterSubject
		return feed, err
	}
	if err := r.switchToDurable(ctx, err); err != nil {
		return nil, err
	}
	return r.openQueue(ctx, opts)
}

// selectsAll reports whether the filter takes all that the stream listens on. The
// server would copy each message once more to filter it, so that is then done here.
func (r *reader) selectsAll() bool {
	cfg := &r.stream.Info.Config
	narrower := func(pattern string) bool { return !subjects.Covers(r.env.Flow.FilterSubject, pattern) }
	return cfg.Retention == js.LimitsPolicy && cfg.Mirror == nil && len(cfg.Sources) == 0 && cfg.SubjectTransform == nil &&
		!slices.ContainsFunc(cfg.Subjects, narrower)
}

// fetch gives at least one message or marker.
func (r *reader) fetch(ctx context.Context) ([]connector.Message, error) {
	if r.queue != nil {
		return r.queue.next(ctx, r.feed.Load())
	}
	if r.how != byGet {
		return r.feed.Load().Next(ctx)
	}
	for {
		if r.getter != nil {
			if msgs, err := r.getter.Next(ctx); len(msgs) > 0 || err != nil {
				return msgs, err
			}
		}
		info, err := r.stream.Current(ctx)
		if err != nil {
			return nil, err
		}
		if info.State.LastSeq <= r.got {
			marker := connector.Message{Kind: connector.Marker, Position: connector.Position{Seq: r.got}, Time: time.Now()}
			return []connector.Message{marker}, backoff.Sleep(ctx, quickHeartbeat)
		}
		r.getter = streamread.NewGetter(r.api, connector.Range{Filter: r.env.Flow.FilterSubject, From: r.got + 1}, info.State.LastSeq)
		r.got = info.State.LastSeq
	}
}

// describe fills in what the pipeline and keyed targets need to know of each message.
func (r *reader) describe(msgs []connector.Message) {
	var newest *connector.Message
	for i := range msgs {
		m := &msgs[i]
		m.AfterGap, r.described = r.followsRemoval(m), m.Position.Seq
		switch {
		case m.Kind == connector.Marker:
			m.Time = r.clock.at(m.Time)
		case r.leavesOut(m):
			*m = connector.Message{Kind: connector.Marker, Position: m.Position, Time: m.Time, AfterGap: m.AfterGap}
		default:
			newest = m
			r.identify(m)
			if r.queue == nil && m.Position.Seq <= r.copiedTo {
				m.Kind = connector.Replayed
			}
		}
	}
	if newest != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.newest = provenance.PointOf(newest)
	}
}

// leavesOut reports whether a message that the server has given is not for the flow.
func (r *reader) leavesOut(m *connector.Message) bool {
	if r.sifts { // the stream once had other subjects, or has now
		return !subjects.Match(r.env.Flow.FilterSubject, m.Subject)
	}
	if !queue.IsSchedule(r.stream.Info, m) {
		return false
	}
	if !r.saidSchedule {
		r.saidSchedule = true
		r.env.Logger.Warn("a schedule stays in the source's queue; only what it publishes is copied", "sequence", m.Position.Seq, "subject", m.Subject)
	}
	return true
}

// identify gives a message its key, its version and what it does to that key.
func (r *reader) identify(m *connector.Message) {
	m.Key, m.Version = m.Subject, m.Position.Seq
	if r.opts.DecodeHeaders {
		m.Header = header.Decode(m.RawHeader)
	}
	if kind, _ := subjects.Bucket(r.api.Name); kind == subjects.KeyValue {
		m.Key = subjects.Key(m.Subject)
		if resume.DeletesKey(m) {
			m.Op = connector.Delete
		}
	}
}

func (r *reader) Commit(last *connector.Message) {
	seq := last.Position.Seq
	r.mu.Lock()
	moves := seq > r.position.Floor && seq > r.copiedTo
	if moves && last.Kind == connector.Marker {
		r.position.PassQuiet(seq, r.newest)
	} else if moves {
		r.position.PassMessage(checkpoint.Point{Seq: seq, Millis: last.Time.UnixMilli()})
	}
	r.mu.Unlock()

	if moves {
		r.nudge.Raise()
	}
	if r.queue != nil {
		r.queue.acks.commit(seq)
	}
	if feed := r.feed.Load(); feed != nil && (r.queue == nil || r.queue.pulling.Load()) {
		feed.Refill()
	}
}

func (r *reader) Backlog() uint64 {
	if feed := r.feed.Load(); feed != nil {
		return feed.Unread()
	}
	state, floor := &r.stream.Info.State, r.Checkpoint().Floor
	if floor >= state.LastSeq {
		return 0
	}
	if how, _ := r.method(r.stream.Info.Config.Retention); how != byGet {
		return connector.Uncounted
	}
	return min(state.Msgs, state.LastSeq-floor)
}

func (r *reader) Close(ctx context.Context) (err error) {
	defer r.api.Conn.Release()
	defer r.opts.Buffer.SetBacklog(false)
	if r.edits != nil {
		defer r.edits.Close()
	}
	if r.stop != nil {
		r.stop()
		r.background.Wait()
	}
	if feed := r.feed.Load(); feed != nil {
		defer feed.Close(ctx)
		r.reportLosses(ctx, feed)
	}
	if r.queue != nil {
		err = r.queue.acks.close(ctx)
	}
	switch {
	case r.opts.Transient && r.keepsDurable:
		return errors.Join(err, r.api.DeleteConsumer(ctx, r.durable.Consumer.Name))
	case r.begun && r.keepsDurable && r.Checkpoint() != r.began:
		return errors.Join(err, r.Save(ctx))
	}
	return err
}

// End implements [connector.Recaller].
func (r *reader) End(ctx context.Context) (uint64, error) {
	info, err := r.stream.Current(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// Recall implements [connector.Recaller].
func (r *reader) Recall(ctx context.Context, seq uint64) (*connector.Message, error) {
	m, err := r.stream.Get(ctx, seq)
	if m == nil {
		return nil, err
	}
	flow := &r.env.Flow
	if flow.FilterSubject != "" && !subjects.Match(flow.FilterSubject, m.Subject) {
		return &connector.Message{Kind: connector.Marker, Position: m.Position, Time: m.Time}, nil
	}
	r.identify(m)
	m.Subject = plan.Mapping(flow).Apply(m.Subject)
	return m, nil
}
