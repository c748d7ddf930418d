package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

// ApplyCutover carries a plan out. What is refused or fails holds up nothing else.
func (j *Job) ApplyCutover(ctx context.Context, c *Cutover) {
	j.total.Add(uint64(len(c.Consumers) + len(c.Streams)))
	// An interest stream drops what a consumer is moved past, unless another wants it. So the missing ones are made first.
	j.applySteps(ctx, c, func(s *Step) bool { return s.Action == Create })
	j.applySteps(ctx, c, func(s *Step) bool { return s.Action != Create })
	_ = each(atOnce, len(c.Streams), func(i int) error {
		defer j.done.Add(1)
		if h := c.Streams[i]; h.Action == HandOver {
			c.fail("handing over stream "+h.TargetStream, j.handOver(ctx, h))
		}
		return nil
	})
}

func (j *Job) applySteps(ctx context.Context, c *Cutover, chosen func(*Step) bool) {
	// Two sources' steps may be about one consumer of the target. Those take turns, in the plan's order.
	namesakes := map[[2]string][]*Step{}
	lacksConsumer := map[string]bool{}
	for _, s := range c.Consumers {
		if chosen(s) {
			namesakes[s.onTarget()] = append(namesakes[s.onTarget()], s)
		} else if s.Action == Create && !s.Done {
			lacksConsumer[s.pairs[0].targetID] = true
		}
	}
	turns := slices.Collect(maps.Values(namesakes))
	_ = each(atOnce, len(turns), func(turn int) error {
		for _, s := range turns[turn] {
			var err error
			switch p := s.pairs[0]; {
			case !s.Changes():
			case lacksConsumer[p.targetID] && p.target.info.Config.Retention == js.InterestPolicy:
				err = errors.New("moving it would drop messages that a missing consumer needs")
			default:
				err = s.apply(ctx, c.reads)
				s.Done = err == nil
			}
			c.fail(fmt.Sprintf("consumer %s of %s", s.Consumer, s.TargetStream), err)
			j.done.Add(1)
		}
		return nil
	})
}

func (s *Step) apply(ctx context.Context, reads *semaphore.Weighted) error {
	if s.move.Reads() {
		if err := reads.Acquire(ctx, mostReadAtOnce); err != nil {
			return err
		}
		defer reads.Release(mostReadAtOnce)
	}
	now, err := s.pairs[0].target.Consumer(ctx, s.Consumer)
	if err != nil {
		return err
	}
	if (now == nil) != (s.existing == nil) || now != nil && (now.Delivered.Consumer != s.existing.Delivered.Consumer || inUse(now)) {
		return errors.New("it has changed at the target since the plan was made; run the command again")
	}
	warnings, err := s.placer().Apply(ctx, s.move)
	for _, warning := range warnings {
		s.warn("%s", warning)
	}
	return err
}
