package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/loop"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/sweep"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// between describes a flow between two streams, to package resume.
func (e *ends) between(c checkpoint.Checkpoint) *resume.Flow {
	flow := &e.env.Flow
	f := &resume.Flow{
		Source: e.source.Stream(), Target: e.stream, Names: e.names,
		Origin: provenance.NewIncarnation(e.source.Stream().Stream, c.Formerly), Returns: provenance.NewIncarnation(e.stream, c.Confirmed.Formerly),
		First: c.First, HasStart: flow.StartSequence > 0 || flow.StartAtEnd || flow.StartDelta > 0 || !flow.StartTime.IsZero(),
		Filter: flow.FilterSubject, Mapping: e.mapping,
		Cover: e.cover(), Address: e.address(),
		Selective: e.opts.Selective, Samples: flow.Samples(), KeepsIDs: flow.KeepMsgID,
		Refills: e.stream.Info.Config.Retention == js.LimitsPolicy && (flow.Ephemeral || plan.SameKindOfBucket(flow)),
	}
	if !f.Selective && !f.KeepsIDs {
		f.Rule = provenance.Selection(flow)
	}
	return f
}

// resumeStream settles where a flow between two streams goes on.
func (w *writer) resumeStream(ctx context.Context) error {
	var end resume.EndBatch
	if (w.stream.Info.Config.AllowBatchPublish || jsapi.Level(w.stream.Info) >= jsapi.LevelBatches) && !w.env.DryRun {
		end = w.endBatch
	}
	facts, err := w.gather(ctx, end)
	if err != nil {
		return err
	}
	decision := resume.Decide(facts, w.clock.millis(), newEpoch())
	switch decision.Reason {
	case resume.FirstStart, resume.Continuing:
	case resume.HoldsOriginals:
		w.env.Logger.Info(string(decision.Reason), "after", decision.After.Seq)
	default:
		w.env.Logger.Warn(string(decision.Reason), "after", decision.After.Seq)
	}
	if decision.Reason.Rewinds() {
		w.opts.Observer.Rewound()
	}
	if facts.Checkpoint.Guessed && facts.Newest == nil {
		if err := w.rewindIfSampled(ctx, facts.Checkpoint.Floor); err != nil {
			return err
		}
	}

	flow := w.between(decision.Checkpoint)
	flow.Foreign = w.oneOffs.watch(flow)
	if err := w.source.StartAt(ctx, flow.StartOf(decision)); err != nil {
		return err
	}
	w.history.Settled(facts)
	w.fence = &driver.Fence{Flow: flow, Source: w.source, Decision: decision, History: &w.history, TargetTime: w.clock.millis}
	if w.env.DryRun || w.opts.Remapped {
		return nil
	}

	isBucket := plan.SameKindOfBucket(&w.env.Flow)
	w.loops = loop.NewDetector(flow, w.source, w.api.Consumers, isBucket)
	if isBucket && !w.stream.Info.Config.DenyPurge {
		buckets := sweep.Buckets{
			Flow: flow, RestoredTo: decision.Checkpoint.Confirmed.RestoredTo, Floor: func() uint64 { return w.source.Checkpoint().Floor },
			Amend: w.source.Amend, Purge: w.api.Purge, Onward: w.loops.Onward, Log: w.env.Logger,
		}
		if w.refill, err = sweep.PrepareRefill(ctx, buckets, decision.Checkpoint); err != nil {
			return err
		}
		w.sweeper = sweep.New(ctx, buckets)
	}
	return nil
}

// gather reads the facts. end is as for [resume.Flow.Gather].
func (e *ends) gather(ctx context.Context, end resume.EndBatch) (resume.Facts, error) {
	c := e.source.Checkpoint()
	flow := e.between(c)
	if e.env.Flow.NoTargetCreate { // learn now whether the account may read
		if _, err := e.stream.Last(ctx, flow.Cover); err != nil {
			return resume.Facts{}, fmt.Errorf("%w: %w", resume.ErrSearch, err)
		}
	}
	others := newOthersCopies(flow)
	flow.Foreign = e.oneOffs.watch(flow)
	if c.Guessed && !e.opts.Transient && !e.opts.Remapped { // a one-off has made a check of its own
		flow.Foreign = others.see
	}
	facts, err := flow.Gather(ctx, c, &e.history, end)
	if err != nil || facts.Newest != nil {
		return facts, err
	}
	return facts, others.check(ctx)
}

// rewindIfSampled is for what seems a first start. If sampling remembers
// messages that are now to be copied, it is none, and the target has lost them.
func (w *writer) rewindIfSampled(ctx context.Context, floor uint64) error {
	through := w.opts.Observer.ReplayFrom()
	if through.IsZero() {
		return nil
	}
	source := w.source.Stream()
	unsampled, err := source.SeqAt(ctx, source.Info, through.Add(time.Nanosecond))
	if err == nil && unsampled > floor+1 {
		w.env.Logger.Warn("the target stream has none of the samples that were copied; refilling it")
		w.opts.Observer.Rewound()
	}
	return err
}

// watchForPurge ends the attempt when the target has been purged, so that the next refills it.
// It looks often at first: the more that the target has been seen to hold, the less a deletion looks like a purge.
func (w *writer) watchForPurge(ctx context.Context) error {
	start := w.stream.Info.State.FirstSeq
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, checkInterval) {
		if err := backoff.Sleep(ctx, pause); err != nil {
			return err
		}
		confirmed := w.source.Checkpoint().Confirmed
		if confirmed.Copied.Seq == 0 {
			continue
		}
		info, err := w.stream.Current(ctx)
		purged := false
		if err == nil && info.State.FirstSeq != start {
			purged, err = w.fence.Flow.WasPurged(ctx, info, confirmed)
		}
		switch {
		case purged:
			return errors.New("the target stream was purged")
		case err == nil: // a target that is gone is for the driver to notice
			start = info.State.FirstSeq
			w.source.Amend(func(c *checkpoint.Checkpoint) { c.Confirmed.Unpurged = max(c.Confirmed.Unpurged, info.State.LastSeq) })
		}
	}
}
