package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// checkRoom holds the replica against the target's limits as it will be once it is promoted, and gives that configuration.
func (w *writer) checkRoom(ctx context.Context, existing *existing) (planned js.StreamConfig, found []connector.Finding) {
	site, conn := w.siteFor(existing), w.api.Conn
	planned = w.settings
	refusal := w.yielding(ctx, site, func(site Site) (err error) {
		if planned, err = promotedConfig(w.state.Settings, site).Decode(); err != nil {
			return err
		}
		// The rest would be judged against streams that are not there yet, or is not allowed on a new stream.
		asked := planned
		asked.Mirror, asked.Sources, asked.RePublish, asked.SubjectTransform, asked.Sealed, asked.MirrorDirect = nil, nil, nil, nil, false, false
		if existing != nil && existing.Config.MaxBytes > 0 {
			asked.MaxBytes = 1 // it has its room already
		}
		return w.api.Rehearse(ctx, asked)
	})

	account := w.opts.Survey.At(w.flow.Target())
	err := account.Limits(ctx, conn, func(limits *js.AccountInfo) {
		backlog := w.from.info.State.Bytes
		if existing != nil {
			planned.Replicas = existing.Config.Replicas
			found = plan.CheckUsage(limits, planned, backlog-min(backlog, existing.State.Bytes))
			return
		}
		if w.flow.TargetReplicas == 0 {
			planned.Replicas = jsapi.NearestTier(limits, planned.Replicas)
		}
		found = slices.Clone(account.Reserve(&planned, func() []connector.Finding { return plan.CheckAccount(limits, planned, backlog) }).Found)
	})
	if err != nil {
		found = append(found, finding.Warning(plan.RoomCheck, "the account's limits cannot be seen: "+err.Error(), ""))
	}

	// A replica holds all that its source does, and its limits are the source's.
	const remedy = "give the target's account and servers room for the stream as the source has it"
	for i := range found {
		found[i].Remedy = remedy
	}
	switch {
	case refusal == nil, errors.Is(refusal, natsconn.ErrDenied): // a restore needs no permission to create
	case jsapi.IsNoRoom(refusal):
		found = append(found, finding.Failure(plan.RoomCheck, fmt.Errorf("the source's max_bytes is %d: %w", planned.MaxBytes, refusal), remedy))
	default:
		found = append(found, finding.Failure("replica's settings", fmt.Errorf("the target refuses the source's: %w", refusal), ""))
	}
	return planned, found
}
