package jetstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// allow_batched makes an application's own CreateStream fail. So on a stream without sr's mark, a flow
// turns it on only while it needs the speed, and names itself in the stream's metadata meanwhile.
// If it turns it off under another flow that still needs it, that one turns it on again in its own name.

const (
	// batchesLinger is how long allow_batched stays on without need.
	batchesLinger = time.Minute

	batchesMeaning = "while it is on, an application's CreateStream of this stream fails with 10058"

	windowTooShort = "the target has several replicas, and its duplicate_window is too short to confirm many copies at once"
	lengthenWindow = "raise the target's duplicate_window to a second plus four round trips, or more"
)

// batchesOwner is how the flow names itself.
func (t *Target) batchesOwner() string {
	return t.env.Site + "/" + t.env.Flow.Stream + "/" + t.env.Flow.Name
}

func (t *Target) linger() time.Duration { return cmp.Or(t.opts.BatchesLinger, batchesLinger) }

func (t *Target) needsBatches() bool { return t.demand.neededSince(time.Now().Add(-t.linger())) }

// quiet is how long a stream has been seen to store nothing.
type quiet struct {
	mu      sync.Mutex
	lastSeq uint64
	since   time.Time
}

func (q *quiet) length(info *js.StreamInfo) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.since.IsZero() || q.lastSeq != info.State.LastSeq {
		q.lastSeq, q.since = info.State.LastSeq, time.Now()
	}
	return time.Since(q.since)
}

// batchesAreSpare reports whether a flow has turned allow_batched on, and it is time to turn it off.
// Another flow may be gone for good, which only a quiet stream shows.
func (t *Target) batchesAreSpare(info *js.StreamInfo) bool {
	switch plan.BatchesOwner(&info.Config) {
	case "":
		return false
	case t.batchesOwner():
		t.demand.presume(time.Now()) // a predecessor needed them
		return !t.needsBatches()
	}
	return t.quiet.length(info) > t.linger() && !t.needsBatches()
}

// settleBatches turns allow_batched on or off, as far as the stream can be changed.
func (w *writer) settleBatches(ctx context.Context) error {
	name, info := w.api.Name, w.stream.Info
	remedy := "nats stream edit " + name + " --allow-fast"
	switch {
	case info.Config.AllowBatchPublish && w.env.Flow.NoTargetCreate:
		return nil
	case !info.Config.AllowBatchPublish && jsapi.Level(info) < jsapi.LevelBatches:
		w.saySlow("the target's server is older than 2.14", "upgrade it")
		return nil
	case w.env.Flow.NoTargetCreate:
		w.saySlow("the target stream does not allow fast batches", remedy)
		return nil
	}

	decide := func(cfg js.StreamConfig) js.StreamConfig { return cfg }
	switch {
	case plan.Marked(&info.Config), w.needsBatches():
		decide = w.withBatches
	case w.batchesAreSpare(info):
		decide = plan.WithoutBatches
	}
	owned := w.ownsBatches
	refused, err := w.edit(ctx, decide)
	if err != nil {
		w.ownsBatches = true // the edit may have arrived, and Leave looks before it changes anything
		return err
	}
	cfg := &w.stream.Info.Config
	w.switchesBatches = len(refused) == 0
	w.ownsBatches = plan.BatchesOwner(cfg) == w.batchesOwner()
	switch was, is := info.Config.AllowBatchPublish, cfg.AllowBatchPublish; {
	case !is && refused["allow_batched"] != nil:
		w.saySlow("fast batches could not be turned on: "+refused["allow_batched"].Error(), remedy)
	case w.ownsBatches && (!was || !owned):
		w.env.Logger.Warn("allow_batched is on until the flow no longer needs the speed; "+batchesMeaning, "target_stream", name)
	case is && !was:
		w.env.Logger.Info("turned on allow_batched, which raises the stream's required API level; undo it before rolling its servers back below 2.14",
			"target_stream", name, "undo", "nats stream edit "+name+" --no-allow-fast")
	case was && !is:
		w.env.Logger.Info("turned off allow_batched", "target_stream", name)
	}
	return nil
}

func (w *writer) withBatches(cfg js.StreamConfig) js.StreamConfig {
	if !plan.Marked(&cfg) {
		return plan.WithBatches(cfg, w.batchesOwner())
	}
	cfg.AllowBatchPublish = true
	return plan.WithRecord(cfg, &w.planSource().Info.Config)
}

// wantsBatches counts messages that are to be written, and reports whether the attempt should end so that they go in batches.
func (w *writer) wantsBatches(count int) bool {
	if count == 0 || !w.switchesBatches || plan.Marked(&w.stream.Info.Config) {
		return false
	}
	var backlog uint64
	if source, ok := w.from.(connector.Backlogger); ok && w.env.Flow.RateLimit == (config.RateLimit{}) {
		backlog = source.Backlog()
	}
	return w.demand.wrote(count, backlog, w.driver.Busy(), time.Now()) && !w.stream.Info.Config.AllowBatchPublish
}

// lostBatches reports whether err came of somebody turning allow_batched off.
func (w *writer) lostBatches(ctx context.Context, err error) bool {
	if !errors.Is(err, ingest.ErrEnded) && !jsapi.Is(err, jsapi.BatchesDisabled, jsapi.UnknownBatch) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second+2*w.roundTrip)
	defer cancel()
	info, err := w.stream.Current(ctx)
	return err == nil && !info.Config.AllowBatchPublish
}

// Leave turns allow_batched off, if the flow has turned it on.
func (t *Target) Leave(ctx context.Context) {
	if !t.ownsBatches {
		return
	}
	name := t.env.Flow.TargetStream
	conn, err := t.opts.Conns.Get(ctx, t.env.Flow.Target())
	var edited jsapi.Edited
	if err == nil {
		defer conn.Release()
		edited, err = jsapi.Stream{Conn: conn, Name: name}.Edit(ctx, func(info *js.StreamInfo) js.StreamConfig {
			if plan.BatchesOwner(&info.Config) != t.batchesOwner() {
				return info.Config
			}
			return plan.WithoutBatches(info.Config)
		})
	}
	err = cmp.Or(err, edited.Refused["allow_batched"])
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound):
	case err != nil:
		t.env.Logger.Warn("allow_batched could not be turned off; "+batchesMeaning, "target_stream", name, "error", err,
			"remedy", "run the flow again, or sr cutover")
	case len(edited.Changed) > 0:
		t.env.Logger.Info("turned off allow_batched", "target_stream", name)
	}
}
