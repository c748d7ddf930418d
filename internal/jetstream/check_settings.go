package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// This file foretells what opening does to an existing target's settings, and what the target will then do differently from its source.

// checkFollowing gives an existing stream as it would be once it has followed its source.
func (e *ends) checkFollowing(ctx context.Context) (cfg js.StreamConfig, found []connector.Finding) {
	cfg = e.stream.Info.Config
	wanted := cfg
	if e.source != nil && e.follows() {
		wanted = e.planSource().Follow(cfg, e.checkpoint().Followed)
	}
	// An account whose limits cannot be seen has let the stream be made, at least.
	_ = e.opts.Survey.At(e.env.Flow.Target()).Limits(ctx, e.api.Conn, func(limits *js.AccountInfo) {
		found = plan.CheckUsage(limits, cfg, e.backlog().Bytes)
		wanted.MaxBytes = e.planSource().FitGrowth(limits, &cfg, wanted.MaxBytes)
	})

	var pending []string
	for _, name := range jsapi.Differing(cfg, wanted) {
		if name != "metadata" {
			pending = append(pending, name)
		}
	}
	if len(pending) == 0 {
		return cfg, found
	}
	const what = "target settings"
	if err := e.api.Conn.MayPublish(ctx, "$JS.API.STREAM.UPDATE."+cfg.Name); err != nil {
		return cfg, append(found, finding.Warning(what, fmt.Sprintf("%v cannot follow the source: %v", pending, err), "let the user publish to that subject"))
	}
	return wanted, append(found, finding.OK(what, "%v will follow the source when the flow runs", pending))
}

// checkDifferences warns of each setting by its name. newest is the source's newest message, or nil.
func (e *ends) checkDifferences(target *js.StreamConfig, newest *connector.Message) (found []connector.Finding) {
	if e.source == nil {
		return nil
	}
	made := e.stream.Info == nil || plan.Made(e.stream, e.checkpoint())
	for _, d := range e.planSource().Differences(target, made) {
		found = append(found, finding.Warning("stream settings", d.Detail, d.Remedy))
	}
	if newest != nil && provenance.HasPublishersID(newest.RawHeader) && !e.env.Flow.KeepMsgID {
		found = append(found, finding.Warning("headers", "publishers set Nats-Msg-Id, which copies carry as Choria-SR-Msg-Id",
			"set keep_msg_id if something at the target reads it"))
	}
	return found
}

// checkPath foretells how the flow will write to a target with the planned settings, which takes roundTrip to answer.
func (e *ends) checkPath(ctx context.Context, planned js.StreamConfig, roundTrip time.Duration) connector.Finding {
	const what, slow = "write path", "one message at a time, which is slow over a long link: "
	name, conn, info := e.api.Name, e.api.Conn, e.stream.Info
	edit := "nats stream edit " + name + " --allow-fast"
	// A stream that is created with no window gets the server's, or its max_age if that is shorter.
	window := cmp.Or(planned.Duplicates, planned.MaxAge, time.Minute)
	batched := ingest.Config{Batches: true, Replicated: planned.Replicas > 1, Window: window, RoundTrip: roundTrip}
	switch {
	case batched.CommitsEach() && e.sendsIDs(&planned):
		return finding.Warning(what, slow+windowTooShort, lengthenWindow)
	case info != nil && info.Config.AllowBatchPublish && plan.BatchesOwner(&info.Config) != "":
		detail := "fast batches, since flow " + plan.BatchesOwner(&info.Config) + " has turned allow_batched on; " + batchesMeaning
		return finding.Warning(what, detail, "the flow turns it off when it stops, or after a minute without need; so does sr cutover")
	case info != nil && info.Config.AllowBatchPublish:
	case info != nil && jsapi.Level(info) < jsapi.LevelBatches, info == nil && conn.OlderThan(2, 14):
		return finding.Warning(what, slow+"the target's server is older than 2.14", "upgrade it")
	case info == nil:
	case e.env.Flow.NoTargetCreate:
		return finding.Warning(what, slow+"the stream does not allow fast batches, and no_target_create is set", edit)
	case conn.MayPublish(ctx, "$JS.API.STREAM.UPDATE."+name) != nil:
		return finding.Warning(what, slow+"the stream does not allow fast batches, and the user may not change it", edit)
	case plan.Marked(&info.Config):
		return finding.OK(what, "fast batches, once the flow has turned allow_batched on")
	default:
		return finding.OK(what, "fast batches whenever the flow needs the speed, for which it turns allow_batched on; %s", batchesMeaning)
	}
	return finding.OK(what, "fast batches")
}
