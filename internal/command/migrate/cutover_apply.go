package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// ApplyCutover takes the actions of a plan that refuses nothing.
func (j *Job) ApplyCutover(ctx context.Context, plan []*Step) error {
	j.total.Add(uint64(len(plan)))
	// Two sources' steps may be about one consumer of the target. Those take turns, in the plan's order.
	namesakes := map[[2]string][]int{}
	for i, s := range plan {
		namesakes[s.onTarget()] = append(namesakes[s.onTarget()], i)
	}
	errs, turns := make([]error, len(plan)), slices.Collect(maps.Values(namesakes))
	_ = each(asking, len(turns), func(turn int) error { // one failure does not stop the rest
		for _, i := range turns[turn] {
			if s := plan[i]; s.Changes() {
				err := s.apply(ctx)
				if s.Done = err == nil; err != nil {
					errs[i] = fmt.Errorf("consumer %s of %s: %w", s.Consumer, s.TargetStream, err)
				}
			}
			j.done.Add(1)
		}
		return nil
	})
	return errors.Join(errs...)
}

func (s *Step) apply(ctx context.Context) error {
	target := &s.pairs[0].target
	now, err := target.Consumer(ctx, s.Consumer)
	switch {
	case err != nil:
		return err
	case (now == nil) != (s.existing == nil) || now != nil && (now.Delivered.Consumer != s.existing.Delivered.Consumer || inUse(now)):
		return errors.New("it has changed at the target since the plan was made; run the command again")
	case now == nil:
		_, err = target.PutConsumer(ctx, s.startingThere(s.translatedConfig()))
		return err
	}
	if jsapi.Level(target.info) >= jsapi.LevelBatches {
		if _, err := target.ResetConsumer(ctx, s.Consumer, s.TargetSeq); !jsapi.Is(err, jsapi.InvalidReset) {
			return err
		}
	}
	// If the rest fails, the next run creates it.
	if err := target.DeleteConsumer(ctx, s.Consumer); err != nil {
		return err
	}
	_, err = target.PutConsumer(ctx, s.startingThere(now.Config))
	return err
}

// translatedConfig leaves out what describes the source's cluster, or the pause for the move.
func (s *Step) translatedConfig() js.ConsumerConfig {
	cfg := s.original.Config
	if cfg.FilterSubject, cfg.FilterSubjects = "", s.Filters; len(s.Filters) == 1 {
		cfg.FilterSubject, cfg.FilterSubjects = s.Filters[0], nil
	}
	target := &s.pairs[0].target.info.Config
	if cfg.PauseUntil = nil; cfg.Replicas > target.Replicas || target.Retention != js.LimitsPolicy {
		cfg.Replicas = 0
	}
	return cfg
}

func (s *Step) startingThere(cfg js.ConsumerConfig) js.ConsumerConfig {
	cfg.Name, cfg.Metadata = s.Consumer, maps.Clone(cfg.Metadata)
	maps.DeleteFunc(cfg.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
	cfg.DeliverPolicy, cfg.OptStartSeq, cfg.OptStartTime = js.DeliverAllPolicy, 0, nil
	if s.TargetSeq > 1 && s.pairs[0].target.info.Config.Retention != js.WorkQueuePolicy {
		cfg.DeliverPolicy, cfg.OptStartSeq = js.DeliverByStartSequencePolicy, s.TargetSeq
	}
	return cfg
}
