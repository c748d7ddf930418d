package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Target is a stream to write. It holds what one attempt leaves for the next.
type Target struct {
	env     connector.Env
	opts    Options
	names   provenance.Names
	mapping subjects.Mapping
	oneOffs oneOffs
	planned []string

	history resume.History
	tuning  ingest.Tuning
	// unreadAt is [driver.ChangeFence.UnreadAt].
	unreadAt time.Time
	// unheard is the subject of a message that the stream does not listen for.
	unheard string
	// slowPath is the reason for not using batches that was last logged.
	slowPath string

	demand demand
	quiet  quiet
	// ownsBatches says that allow_batched was on in this flow's name when the target was last opened.
	ownsBatches bool
	// unwritten is the size of the copies for which the last attempt had no room.
	unwritten int64
	// filling says that the target needs room for headers, however little the source holds.
	filling bool
}

// NewTarget describes the target of env's flow.
func NewTarget(env connector.Env, opts Options) *Target {
	flow := &env.Flow
	names := provenance.NewNames(env.Site, flow.Name, flow.Stream)
	if !opts.Remapped {
		names = names.AfterOneOffs(flow)
	}
	isOneOff := env.Once && env.Site == provenance.OneOffSite && flow.Name == provenance.OneOffName(flow)
	return &Target{env: env, opts: opts, names: names, mapping: plan.Mapping(flow), oneOffs: oneOffs{isOne: isOneOff}}
}

// ends is the two ends of a flow, as an attempt or a check has found them.
type ends struct {
	*Target
	api jsapi.Stream
	// stream has no Info if the target cannot be read, or does not exist yet.
	stream connector.Stream
	origin connector.Origin
	// source is nil unless that is a stream.
	source connector.StreamReader
	// refused says why the target did not follow some of its source's settings, and tight that it had no room for headers.
	refused map[string]error
	tight   bool
}

func (t *Target) newEnds(conn *natsconn.Conn, from connector.Reader) ends {
	e := ends{Target: t, api: jsapi.Stream{Conn: conn, Name: t.env.Flow.TargetStream}}
	if from != nil {
		e.origin = from.Origin()
		e.source, _ = from.(connector.StreamReader)
	}
	return e
}

// Open finds or makes the stream, and chooses how to write to it.
func (t *Target) Open(ctx context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	conn, err := t.opts.Conns.Get(ctx, t.env.Flow.Target())
	if err != nil {
		return nil, err
	}
	w := &writer{ends: t.newEnds(conn, from), from: from, results: results}
	if err := w.prepare(ctx); err != nil {
		conn.Release()
		return nil, err
	}
	w.moveToLeader(ctx)
	return w, nil
}

func (w *writer) prepare(ctx context.Context) error {
	if err := w.checkApart(ctx); err != nil {
		return err
	}
	flow, name := &w.env.Flow, w.api.Name
	asked := time.Now()
	info, err := w.api.Info(ctx)
	w.roundTrip = time.Since(asked)
	w.demand.measured(w.roundTrip)
	if err == nil || jsapi.Is(err, jsapi.StreamNotFound) {
		if err := w.checkOwnsQueue(ctx, info); err != nil {
			return err
		}
	}
	switch {
	case flow.NoTargetCreate && (errors.Is(err, natsconn.ErrDenied) || jsapi.Is(err, jsapi.NotEnabled)):
		w.goBlind(err)
		return w.recordInboxPrefix(ctx)
	case errors.Is(err, natsconn.ErrDenied):
		return fmt.Errorf("stream %s: %w; for an account that may only publish, set no_target_create", name, err)
	case jsapi.Is(err, jsapi.StreamNotFound) && flow.NoTargetCreate:
		return fmt.Errorf("stream %s does not exist, and no_target_create is set; waiting for it", name)
	case jsapi.Is(err, jsapi.StreamNotFound) && w.env.DryRun:
		w.env.Logger.Info("would create the target stream", "target_stream", name)
		return nil
	case jsapi.Is(err, jsapi.StreamNotFound):
		asked = time.Now()
		info, err = w.create(ctx)
	}
	if err != nil {
		return fmt.Errorf("stream %s: %w", name, err)
	}
	w.stream = streamlog.On(w.api, info)
	w.clock = targetClock{asked: asked, server: info.TimeStamp, clustered: resume.Replicated(info)}
	if err := w.checkUsable(ctx); err != nil || w.env.DryRun {
		return err
	}
	if err := w.follow(ctx); err != nil {
		return err
	}
	if err := w.recordInboxPrefix(ctx); err != nil {
		return err
	}
	if err := w.listenForMore(ctx); err != nil {
		return fmt.Errorf("adding subjects to stream %s: %w", name, err)
	}
	w.reportDrift(w.stream.Info)
	w.watchRoom()
	return w.settleBatches(ctx)
}

// cover is a pattern of the copies' subjects, which is ">" if something besides the mapping has a say in those.
func (e *ends) cover() string {
	if e.stream.Info.Config.SubjectTransform != nil || e.opts.Remapped {
		return ">"
	}
	return e.mapping.Cover(cmp.Or(e.env.Flow.FilterSubject, ">"))
}

// sendsIDs reports whether any copy to a target with these settings may have a Nats-Msg-Id.
func (e *ends) sendsIDs(cfg *js.StreamConfig) bool {
	return e.env.Flow.SourceSettings != nil || e.env.Flow.KeepMsgID || resume.Discards(cfg)
}

// checkUsable refuses a target that cannot be written, or whose copies would come back as new messages.
func (e *ends) checkUsable(ctx context.Context) error {
	cfg := &e.stream.Info.Config
	switch {
	case e.source != nil && streamlog.AreOne(e.source.Stream().Stream, e.stream):
		return fmt.Errorf("%w: the flow would feed its own source: both ends are one stream, %s", connector.ErrFatal, cfg.Name)
	case cfg.Mirror != nil:
		return fmt.Errorf("stream %s is a mirror, which takes no publishes", cfg.Name)
	case cfg.NoAck:
		return fmt.Errorf("stream %s has no_ack set, so no copy could be confirmed", cfg.Name)
	case cfg.AllowMsgCounter:
		return fmt.Errorf("stream %s has allow_msg_counter, so it takes only increments, and a copy is none", cfg.Name)
	case e.env.Once && e.keepsNothing():
		return fmt.Errorf("%w: stream %s %s; %s", connector.ErrFatal, cfg.Name, nothingKept, makeConsumers)
	case e.source == nil:
		return nil
	}
	source := &e.source.Stream().Info.Config
	feeds := func(s *js.StreamSource) bool { return s != nil && s.Name == cfg.Name && s.External == nil }
	republishes := cfg.RePublish != nil && plan.Overlap(source.Subjects, []string{cfg.RePublish.Destination})
	if (feeds(source.Mirror) || slices.ContainsFunc(source.Sources, feeds) || republishes) && e.besideSource(ctx) {
		return fmt.Errorf("%w: the flow would feed its own source: stream %s takes its messages from %s", connector.ErrFatal, source.Name, cfg.Name)
	}
	return nil
}

// besideSource reports whether the source stream is in the target's own account.
func (e *ends) besideSource(ctx context.Context) bool {
	if e.source == nil {
		return false
	}
	source := e.source.Stream().Stream
	namesake := jsapi.Stream{Conn: e.api.Conn, Name: source.Name()}
	info, err := namesake.Info(ctx)
	return err == nil && streamlog.AreOne(source, streamlog.On(namesake, info))
}

// goBlind writes without ever reading the target.
func (w *writer) goBlind(why error) {
	w.stream = connector.Stream{}
	w.saySlow("the target cannot be read, so only its duplicate window prevents repeats: "+why.Error(),
		"let the account read the stream's info and messages, and make consumers on it")
}

func (t *Target) saySlow(why, remedy string) {
	if t.slowPath != why {
		t.slowPath = why
		t.env.Logger.Warn("copying one message at a time, which is slow over a long link", "reason", why, "remedy", remedy)
	}
}
