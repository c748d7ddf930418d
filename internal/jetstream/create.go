package jetstream

import (
	"context"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// plannedConfig is what a missing target is first tried with, subjects aside.
func (e *ends) plannedConfig() js.StreamConfig {
	source := connector.Stream{Info: &js.StreamInfo{}}
	if e.source != nil {
		source = e.source.Stream().Stream
	}
	return plan.Config(source.Info, source.SizeLimit, &e.env.Flow, e.api.Conn.Lone())
}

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
	cfg := e.plannedConfig()
	cfg.Subjects = all // for the sake of flows with other filters
	for {
		info, err := e.api.Create(ctx, cfg)
		tooFewServers := jsapi.Is(err, jsapi.NoReplicas) || jsapi.Is(err, jsapi.NoPeers) && e.api.Conn.FewerServersThan(cfg.Replicas)
		switch {
		case err == nil:
			e.env.Logger.Info("created the target stream", "target_stream", cfg.Name, "subjects", cfg.Subjects,
				"retention", cfg.Retention.String(), "replicas", cfg.Replicas, "max_age", cfg.MaxAge)
			return info, nil
		case jsapi.Is(err, jsapi.UnknownField) && cfg.AllowBatchPublish: // a server before 2.14
			cfg.AllowBatchPublish = false
		case jsapi.Is(err, jsapi.StreamExists): // another flow has just made it
			return e.api.Info(ctx)
		case tooFewServers && e.env.Flow.TargetReplicas == 0 && cfg.Replicas > 1:
			cfg.Replicas--
		case jsapi.Is(err, jsapi.SubjectsOverlap) && !slices.Equal(cfg.Subjects, selected):
			cfg.Subjects = selected
		case jsapi.Is(err, jsapi.SubjectsOverlap) && plan.Overlap(selected, e.origin.Subjects) && e.besideSource(ctx):
			return nil, fmt.Errorf("%w: the flow would feed its own source: stream %s listens on %v in the same account; set target_subject_prefix",
				connector.ErrFatal, e.env.Flow.Stream, selected)
		default:
			return nil, fmt.Errorf("creating it with subjects %v: %w", cfg.Subjects, err)
		}
	}
}

// listenForMore adds this flow's subjects to a stream that sr made for another
// site, or before the source had them. It leaves any other stream's alone.
func (e *ends) listenForMore(ctx context.Context) error {
	cfg := &e.stream.Info.Config
	if !plan.Marked(cfg) || e.env.Flow.NoTargetCreate || e.unheard == "" {
		return nil
	}
	_, selected, err := e.wantedSubjects(ctx)
	if err != nil {
		return err
	}
	wider := plan.Widen(cfg.Subjects, selected, e.unheard)
	if wider == nil {
		return nil
	}
	info, err := e.api.SetSubjects(ctx, wider)
	if err != nil {
		return err
	}
	e.stream = streamlog.On(e.api, info)
	e.env.Logger.Info("added subjects to the target stream", "target_stream", e.api.Name, "subjects", wider)
	return nil
}
