package jetstream

import (
	"context"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

// setup is what a writer takes from its target's settings, once for each attempt.
type setup struct {
	retention             js.RetentionPolicy
	ingest                ingest.Config
	discards, ttl, rollup bool
	maxMsgSize            int32
	batchesOwner          string
}

func setupOf(info *js.StreamInfo) setup {
	cfg := &info.Config
	return setup{
		retention: cfg.Retention, ingest: resume.IngestConfig(info, 0), discards: resume.Discards(cfg),
		ttl: cfg.AllowMsgTTL, rollup: cfg.AllowRollup && !cfg.DenyPurge, maxMsgSize: cfg.MaxMsgSize,
		batchesOwner: plan.BatchesOwner(cfg),
	}
}

// checkSetup ends the attempt if the target, as info describes it, needs a change or a writer that is set up differently.
func (w *writer) checkSetup(ctx context.Context, info *js.StreamInfo) error {
	if setupOf(info) != setupOf(w.stream.Info) {
		w.env.Logger.Info("the settings of the target stream have changed", "target_stream", w.api.Name)
		return connector.ErrReopen
	}
	if w.switchesBatches && w.batchesAreSpare(info) {
		return connector.ErrReopen
	}
	w.reportDrift(info)
	return w.checkHeadroom(ctx, info)
}

// checkIdle fails if the target has gone or changed.
func (w *writer) checkIdle(ctx context.Context) error {
	info, err := w.stream.Current(ctx)
	if err != nil {
		return err
	}
	w.checkedIdle.Store(true)
	return w.checkSetup(ctx, info)
}

// watchSetup ends the attempt when the target changes under a driver that is too busy for checkIdle.
func (w *writer) watchSetup(ctx context.Context) error {
	for {
		if err := backoff.Sleep(ctx, time.Until(ingest.NextIdleCheck(time.Now()))); err != nil {
			return err
		}
		if w.checkedIdle.Swap(false) && !w.driver.Busy() {
			continue
		}
		info, err := w.stream.Describe(ctx)
		if err != nil { // a target that is gone is for the driver to notice
			continue
		}
		if err := w.checkSetup(ctx, info); err != nil {
			return err
		}
	}
}
