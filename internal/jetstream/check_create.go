package jetstream

import (
	"context"
	"errors"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// checkCreating foretells [ends.create]. It gives the stream as it would be created, subjects aside.
func (e *ends) checkCreating(ctx context.Context) (js.StreamConfig, []connector.Finding) {
	const what = "target stream"
	flow := &e.env.Flow
	cfg, room := e.checkAccount(ctx)
	cfg, err := e.rehearse(ctx, cfg, room.Before)

	var found []connector.Finding
	switch {
	case errors.Is(err, natsconn.ErrDenied):
		return cfg, []connector.Finding{finding.Failure(what, fmt.Errorf("%s does not exist: %w", cfg.Name, err), "create it, or let the user do so")}
	case flow.TargetReplicas > 1 && e.api.Conn.Lone():
		return cfg, []connector.Finding{finding.Failure(what, fmt.Errorf("a lone server cannot hold %d replicas", flow.TargetReplicas), "remove target_replicas")}
	case room.Refused(): // which says more than the server does
	case jsapi.IsNoRoom(err):
		err = fmt.Errorf("the server has no room for %s, with %v storage and a max_bytes of %d, beside %d for other new streams: %w",
			cfg.Name, cfg.Storage, cfg.MaxBytes, room.Before, err)
		found = append(found, finding.Failure(plan.RoomCheck, err, "set a lower target_max_bytes, or raise the server's max_file_store or max_memory_store"))
	case err != nil:
		found = append(found, finding.Failure(what, fmt.Errorf("%s would not be created: %w", cfg.Name, err), "create it yourself, or change the target_ settings"))
	default:
		found = append(found, finding.OK(what, "%s will be created", cfg.Name))
	}
	found = append(found, e.checkNewSubjects(ctx)...)
	return cfg, append(found, room.Found...)
}

// checkAccount gives the stream as its account would let it be.
func (e *ends) checkAccount(ctx context.Context) (cfg js.StreamConfig, room Reservation) {
	from, conn := e.planSource(), e.api.Conn
	cfg = from.Config(conn.Lone())
	// A server refuses, or ignores, a setting that is newer than it is.
	cfg.AllowMsgTTL = cfg.AllowMsgTTL && !conn.OlderThan(2, 11)
	cfg.AllowAtomicPublish = cfg.AllowAtomicPublish && !conn.OlderThan(2, 12)
	cfg.AllowBatchPublish = !conn.OlderThan(2, 14)

	account := e.opts.Survey.At(e.env.Flow.Target())
	err := account.Limits(ctx, conn, func(limits *js.AccountInfo) {
		cfg = from.Fit(limits, cfg)
		room = account.Reserve(&cfg, func() []connector.Finding {
			found := plan.CheckAccount(limits, cfg, from.Info.State.Bytes)
			if !conn.Lone() {
				found = append(found, plan.CheckCluster(limits, cfg)...)
			}
			if wanted := e.env.Flow.TargetReplicas; wanted > 1 && conn.FewerServersThan(wanted) {
				detail := fmt.Sprintf("target_replicas is %d, and fewer servers than that can be seen from here", wanted)
				found = append(found, finding.Warning(plan.RoomCheck, detail, "make sure that the cluster has that many"))
			}
			return found
		})
	})
	if err != nil {
		room.Found = []connector.Finding{finding.Warning(plan.RoomCheck, "the account's limits cannot be seen: "+err.Error(), streamRemedy(err, ""))}
	}
	return cfg, room
}

// rehearse gives the stream as its server would let it be, once other new streams have reserved some bytes.
func (e *ends) rehearse(ctx context.Context, cfg js.StreamConfig, reserved int64) (js.StreamConfig, error) {
	for {
		asked := cfg
		if asked.MaxBytes > 0 {
			asked.MaxBytes += reserved
		}
		err := e.api.Rehearse(ctx, asked)
		var less bool
		cfg, less = e.planSource().AskLess(cfg, err)
		if !less {
			return cfg, err
		}
	}
}

func (e *ends) checkNewSubjects(ctx context.Context) []connector.Finding {
	const what = "target subjects"
	if e.source == nil {
		return nil
	}
	_, selected, err := e.wantedSubjects(ctx)
	if err != nil {
		return []connector.Finding{finding.Warning(what, err.Error(), "create the target stream yourself")}
	}
	if err := plan.CheckSubjects(selected); err != nil {
		return []connector.Finding{finding.Failure(what, err, "set target_subject_prefix")}
	}
	e.planned = selected
	return []connector.Finding{e.checkOverlap(ctx, selected)}
}
