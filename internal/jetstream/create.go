package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// wantedSubjects maps all the subjects that the source stores, and those that the flow selects.
func (e *ends) wantedSubjects(ctx context.Context) (all, selected []string, err error) {
	stored := e.origin.Subjects
	if e.source != nil {
		if stored, err = e.source.StoredSubjects(ctx); err != nil {
			return nil, nil, err
		}
	}
	all, selected = plan.Subjects(stored, &e.env.Flow)
	return all, selected, nil
}

// create makes the missing target.
func (e *ends) create(ctx context.Context) (*js.StreamInfo, error) {
	all, selected, err := e.wantedSubjects(ctx)
	if err != nil {
		return nil, err
	}
	from := e.planSource()
	cfg := from.Config(e.api.Conn.Lone())
	cfg.Subjects = all // for the sake of flows with other filters
	if plan.CheckSubjects(all) != nil {
		cfg.Subjects = selected
	}
	mayChooseReplicas, fitted := e.env.Flow.TargetReplicas == 0, false
	for {
		info, err := e.api.Create(ctx, plan.WithRecord(cfg, &from.Info.Config))
		tooFewServers := jsapi.Is(err, jsapi.NoReplicas) || jsapi.Is(err, jsapi.NoPeers) && e.api.Conn.FewerServersThan(cfg.Replicas)
		switch {
		case err == nil:
			e.env.Logger.Info("created the target stream", "target_stream", cfg.Name, "subjects", cfg.Subjects,
				"retention", cfg.Retention.String(), "replicas", cfg.Replicas, "max_age", cfg.MaxAge)
			return info, nil
		case jsapi.Is(err, jsapi.StreamExists): // another flow has just made it
			return e.api.Info(ctx)
		case tooFewServers && mayChooseReplicas && cfg.Replicas > 1:
			cfg.Replicas--
		case (jsapi.Is(err, jsapi.NoTier) || jsapi.IsNoRoom(err)) && !fitted:
			cfg, fitted = e.fit(ctx, cfg, err), true
		case jsapi.Is(err, jsapi.SubjectsOverlap) && !slices.Equal(cfg.Subjects, selected):
			cfg.Subjects = selected
		case jsapi.Is(err, jsapi.SubjectsOverlap) && plan.Overlap(selected, e.origin.Subjects) && e.besideSource(ctx):
			return nil, fmt.Errorf("%w: the flow would feed its own source: stream %s listens on %v in the same account; set target_subject_prefix",
				connector.ErrFatal, e.env.Flow.Stream, selected)
		default:
			var less bool
			cfg, less = from.AskLess(cfg, err)
			if !less {
				return nil, fmt.Errorf("creating it with subjects %v: %w", cfg.Subjects, err)
			}
		}
	}
}

// fit changes a stream that was refused to suit its account.
func (e *ends) fit(ctx context.Context, cfg js.StreamConfig, refusal error) js.StreamConfig {
	if account, err := jsapi.Account(ctx, e.api.Conn); err == nil {
		return e.planSource().Fit(account, cfg)
	}
	if jsapi.Is(refusal, jsapi.NoTier) && e.env.Flow.TargetReplicas == 0 { // the usual tiers are R1 and R3
		if cfg.Replicas == 3 {
			cfg.Replicas = 1
		} else {
			cfg.Replicas = 3
		}
	}
	return cfg
}

// listenForMore adds a subject that the source's settings do not show to a stream that sr made. It leaves any other stream's alone.
func (e *ends) listenForMore(ctx context.Context) error {
	if !e.follows() || e.unheard == "" || plan.Listens(e.stream.Info.Config.Subjects, e.unheard) {
		return nil
	}
	_, selected, err := e.wantedSubjects(ctx)
	if err != nil {
		return err
	}
	wasMarked := plan.Marked(&e.stream.Info.Config)
	refused, err := e.edit(ctx, func(cfg js.StreamConfig) js.StreamConfig {
		if wider := plan.Widen(cfg.Subjects, selected, e.unheard); wider != nil {
			cfg.Subjects = wider
		}
		return plan.TakeBack(cfg, &e.planSource().Info.Config)
	})
	if err := cmp.Or(err, refused["subjects"]); err != nil {
		return err
	}
	e.sayTakenBack(wasMarked, "more subjects")
	e.env.Logger.Info("added subjects to the target stream", "target_stream", e.api.Name, "subjects", e.stream.Info.Config.Subjects)
	return nil
}
