package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// maxInFlight stays under the 100,000 messages that a stream queues for all its writers.
	maxInFlight = 1 << 16
	minInFlight = 64
	// A target that says nothing for this long is tried afresh. It doubles each
	// time, in case the link is only slow.
	minPatience = 3 * time.Second
	maxPatience = 2 * time.Minute
	// Copies of an attempt before the last keptPrefixes are taken for a rival's, which costs only a pause.
	keptPrefixes = 64
)

// Target is a stream to write.
type Target struct {
	env     connector.Env
	opts    Options
	flow    provenance.Flow
	mapping subjects.Mapping
	planned []string
	// oneOff says that the flow is a copy that was given no names.
	oneOff bool

	// The rest is what one attempt leaves for the next.

	// prefixes are those of the recent attempts' batch ids.
	prefixes []string
	inFlight int
	patience time.Duration
	// searched holds no copy beyond the anchor's, and began is what the first attempt found.
	searched, began stretch
	// rivalAt is the target's sequence up to which another process's copies are old news.
	rivalAt uint64
	// refilledAt is the target's first sequence when it was last refilled.
	refilledAt uint64
	// unheard is the subject of a message that the stream does not listen for.
	unheard string
	// slowPath is the reason for not using batches that was last logged.
	slowPath string
}

// stretch is the sequences of one life of a stream, from its start.
type stretch struct {
	stream string
	upTo   uint64
}

// NewTarget describes the target of env's flow.
func NewTarget(env connector.Env, opts Options) *Target {
	flow := &env.Flow
	names := provenance.NewFlow(env.Site, flow.Name, flow.Stream)
	if !opts.Remapped {
		names = names.AfterOneOffs(flow)
	}
	return &Target{
		env: env, opts: opts, flow: names, inFlight: maxInFlight, patience: minPatience,
		oneOff:  env.Once && env.Site == provenance.OneOffSite && flow.Name == provenance.OneOffName(flow),
		mapping: subjects.NewMapping(flow.TargetSubjectPrefix, flow.TargetSubjectRemove, flow.Stream, flow.TargetStream),
	}
}

// newPrefix gives an attempt the start of its batches' ids.
func (t *Target) newPrefix() string {
	random := make([]byte, 6)
	_, _ = rand.Read(random) // never fails
	prefix := base64.RawURLEncoding.EncodeToString(random)[:provenance.BatchIDLen-2]
	t.prefixes = append(t.prefixes[max(len(t.prefixes)-keptPrefixes, 0):], prefix)
	return prefix
}

// newBatchID repeats itself after 4,096 batches, long after the first has ended.
func (w *writer) newBatchID() string {
	w.batches++
	return w.batchPrefix + base64.RawURLEncoding.EncodeToString([]byte{byte(w.batches >> 4), byte(w.batches << 4)})[:2]
}

// owns reports whether a batch is this attempt's. An earlier attempt's copies may still be on their
// way, on the link or in the stream's queue, and must be fenced off like a rival's.
func (w *writer) owns(batchID string) bool { return strings.HasPrefix(batchID, w.batchPrefix) }

// recalls reports whether a batch is of any recent attempt of this process.
func (t *Target) recalls(batchID string) bool {
	return slices.ContainsFunc(t.prefixes, func(prefix string) bool { return strings.HasPrefix(batchID, prefix) })
}

// Open finds or makes the stream, and chooses how to write to it.
func (t *Target) Open(ctx context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	conn, err := t.opts.Conns.Get(ctx, t.env.Flow.Target())
	if err != nil {
		return nil, err
	}
	w := &writer{
		Target: t, stream: jsapi.Stream{Conn: conn, Name: t.env.Flow.TargetStream},
		origin: from.Origin(), results: results, batchPrefix: t.newPrefix(), wake: wake.New(), circle: circle{relay: wake.New()},
	}
	w.from, _ = from.(*reader)
	w.repeats.source = from
	if err := w.prepare(ctx); err != nil {
		conn.Release()
		return nil, err
	}
	w.moveToLeader(ctx)
	w.encoder = newEncoder(w)
	return w, nil
}

func (w *writer) prepare(ctx context.Context) error {
	var fetching sync.WaitGroup
	fetching.Go(func() { w.fetchAnchor(ctx) })
	defer fetching.Wait()

	flow := &w.env.Flow
	asked := time.Now()
	info, err := w.stream.Info(ctx)
	w.roundTrip = time.Since(asked)
	if w.wasApart = err == nil && !w.env.Once && !w.env.DryRun && w.hasWritten(info); !w.wasApart {
		if err := w.checkApart(ctx); err != nil {
			return err
		}
	}
	switch {
	case flow.NoTargetCreate && (errors.Is(err, natsconn.ErrDenied) || jsapi.Is(err, jsapi.NotEnabled)):
		w.goBlind(err)
		return nil
	case errors.Is(err, natsconn.ErrDenied):
		return fmt.Errorf("stream %s: %w; for an account that may only publish, set no_target_create", w.stream.Name, err)
	case jsapi.Is(err, jsapi.StreamNotFound) && flow.NoTargetCreate:
		return fmt.Errorf("stream %s does not exist, and no_target_create is set; waiting for it", w.stream.Name)
	case jsapi.Is(err, jsapi.StreamNotFound) && w.env.DryRun:
		w.env.Logger.Info("would create the target stream", "target_stream", w.stream.Name)
		return nil
	case jsapi.Is(err, jsapi.StreamNotFound):
		info, err = w.create(ctx)
	}
	if err != nil {
		return fmt.Errorf("stream %s: %w", w.stream.Name, err)
	}
	w.info, w.id = info, provenance.StreamID(w.stream.Name, info.Created)
	if w.began.stream != w.id {
		w.began = stretch{w.id, info.State.LastSeq}
	}
	if err := w.checkUsable(ctx); err != nil {
		return err
	}
	if !flow.NoTargetCreate && !w.env.DryRun {
		if err := w.listenForMore(ctx); err != nil {
			return fmt.Errorf("adding subjects to stream %s: %w", w.stream.Name, err)
		}
	}
	w.cover = w.coverIn(w.info)
	return w.choosePath(ctx)
}

// coverIn is a pattern of the copies' subjects, which is ">" if something besides the mapping has a say in those.
func (w *writer) coverIn(target *js.StreamInfo) string {
	if target.Config.SubjectTransform != nil || w.opts.Remapped {
		return ">"
	}
	return w.mapping.Cover(cmp.Or(w.env.Flow.FilterSubject, ">"))
}

// hasWritten reports whether the flow has been copying to this very stream, on the same subjects.
func (w *writer) hasWritten(target *js.StreamInfo) bool {
	if w.from == nil {
		return false
	}
	a := w.from.bookmark().Anchor
	return a.Target == provenance.StreamID(w.stream.Name, target.Created) && a.Cover == w.coverIn(target)
}

// checkUsable refuses a target that cannot be written, or whose copies would come back as new messages.
func (w *writer) checkUsable(ctx context.Context) error {
	cfg := &w.info.Config
	switch {
	case w.from != nil && w.from.id == w.id:
		return fmt.Errorf("%w: the flow would feed its own source: both ends are one stream, %s", connector.ErrFatal, cfg.Name)
	case cfg.Mirror != nil:
		return fmt.Errorf("stream %s is a mirror, which takes no publishes", cfg.Name)
	case cfg.NoAck:
		return fmt.Errorf("stream %s has no_ack set, so no copy could be confirmed", cfg.Name)
	case w.env.Once && w.keepsNothing():
		return fmt.Errorf("%w: stream %s %s; %s", connector.ErrFatal, cfg.Name, nothingKept, makeConsumers)
	case w.from == nil:
		return nil
	}
	source := &w.from.info.Config
	feeds := func(s *js.StreamSource) bool { return s != nil && s.Name == cfg.Name && s.External == nil }
	republishes := cfg.RePublish != nil && slices.ContainsFunc(source.Subjects, func(s string) bool { return subjects.Overlap(s, cfg.RePublish.Destination) })
	if (feeds(source.Mirror) || slices.ContainsFunc(source.Sources, feeds) || republishes) && w.besideSource(ctx) {
		return fmt.Errorf("%w: the flow would feed its own source: stream %s takes its messages from %s", connector.ErrFatal, source.Name, cfg.Name)
	}
	return nil
}

// besideSource reports whether the source stream is in the target's own account.
func (w *writer) besideSource(ctx context.Context) bool {
	if w.from == nil {
		return false
	}
	_, err := sameStream(ctx, jsapi.Stream{Conn: w.stream.Conn, Name: w.from.stream.Name}, w.from.info)
	return err == nil
}

// choosePath uses fast batches where the stream allows them or can be made to.
func (w *writer) choosePath(ctx context.Context) error {
	name := w.stream.Name
	switch {
	case w.info.Config.AllowBatchPublish || w.env.DryRun:
	case jsapi.Level(w.info) < jsapi.LevelBatches:
		w.saySlow("the target's server is older than 2.14", "upgrade it")
		return nil
	case w.env.Flow.NoTargetCreate:
		w.saySlow("the target stream does not allow fast batches", "nats stream edit "+name+" --allow-fast")
		return nil
	default:
		info, err := w.stream.AllowBatches(ctx)
		if _, refused := errors.AsType[*jsapi.Error](err); refused || errors.Is(err, natsconn.ErrDenied) {
			w.saySlow("fast batches could not be turned on: "+err.Error(), "nats stream edit "+name+" --allow-fast")
			return nil
		} else if err != nil {
			return fmt.Errorf("turning on allow_batched for stream %s: %w", name, err)
		}
		w.info = info
		w.env.Logger.Info("turned on allow_batched, which raises the stream's required API level; undo it before rolling its servers back below 2.14",
			"target_stream", name, "undo", "nats stream edit "+name+" --no-allow-fast")
	}
	w.fast = w.info.Config.AllowBatchPublish
	return nil
}

// goBlind writes without ever reading the target.
func (w *writer) goBlind(why error) {
	w.info, w.fast = nil, false
	w.saySlow("the target cannot be read, so only its duplicate window prevents repeats: "+why.Error(),
		"let the account read the stream's info and messages, and make consumers on it")
}

func (w *writer) saySlow(why, remedy string) {
	if w.slowPath != why {
		w.slowPath = why
		w.env.Logger.Warn("copying one message at a time, which is slow over a long link", "reason", why, "remedy", remedy)
	}
}
