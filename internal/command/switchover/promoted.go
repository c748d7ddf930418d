package switchover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// assessPromoted is for a target that is no replica. A promotion leaves no mark, so only its settings and messages can show that an earlier run has made it so.
func (c *candidate) assessPromoted(ctx context.Context) error {
	err := c.compareSettings()
	if err == nil {
		err = c.findStrandedMessages(ctx)
	}
	if err == nil {
		err = c.compareCounts()
	}
	if err != nil {
		return fmt.Errorf("it is not a replica, and %w", err)
	}
	c.Action = Keep
	return c.findStrandedConsumers(ctx)
}

// compareSettings only warns of those that a promotion has to leave out if the target has no room for them, or is too old.
func (c *candidate) compareSettings() error {
	mayBeLeftOut := []string{"max_bytes", "allow_msg_ttl", "subject_delete_marker_ttl", "allow_atomic", "allow_msg_schedules", "allow_msg_counter", "persist_mode"}
	differing := replica.NotAsPromoted(c.baseline.info, c.held)
	if slices.ContainsFunc(differing, func(setting string) bool { return !slices.Contains(mayBeLeftOut, setting) }) {
		return errors.New("differs from the source in " + strings.Join(differing, ", "))
	}
	for _, setting := range differing {
		c.warn(setting + " is not the source's")
	}
	return nil
}

// compareCounts can judge only a stream that has taken nothing since, and removes nothing by itself.
func (c *candidate) compareCounts() error {
	origin, held := &c.baseline.info.State, &c.held.State
	switch {
	case origin.Msgs == 0 && held.LastSeq < origin.LastSeq:
		return fmt.Errorf("ends at sequence %d, before the source's %d", held.LastSeq, origin.LastSeq)
	case held.LastSeq != origin.LastSeq, !removesNothingItself(&c.held.Config):
	case held.Msgs < origin.Msgs:
		return fmt.Errorf("has %d of the source's %s", held.Msgs, finding.Count(origin.Msgs, "message"))
	case held.Msgs > origin.Msgs && !c.flow.KeepsDeleted():
		c.Stranded = append(c.Stranded, "the removal of "+finding.Count(held.Msgs-origin.Msgs, "message"))
	}
	return nil
}

func (c *candidate) findStrandedMessages(ctx context.Context) error {
	origin := c.baseline.info
	newest, err := c.source.Last(ctx, "")
	if err != nil || newest == nil {
		return err
	}
	copied, err := c.target.Get(ctx, newest.Position.Seq)
	if err != nil || copied != nil && areOne(&origin.Config, newest, copied) {
		return err
	}

	fork, err := findFork(ctx, opened{c.source, origin}, opened{c.target, c.held})
	if err != nil {
		return err
	}
	if fork.shared == 0 {
		return errors.New("has none of the source's messages under their sequences")
	}
	published, _, err := c.baseline.publishedFrom(ctx, fork.shared+1)
	if published > 0 {
		c.Stranded = append(c.Stranded, fmt.Sprintf("up to %s after sequence %d", finding.Count(published, "message"), fork.shared))
	}
	return err
}

func (c *candidate) findStrandedConsumers(ctx context.Context) error {
	here, err := observe(ctx, c.target, c.held)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(c.baseline.consumers)) {
		original, copied := c.baseline.consumers[name], here.consumers[name]
		switch {
		case copied == nil:
			c.Stranded = append(c.Stranded, "the consumer "+name)
		case hasMoreToDo(copied, original) && c.held.State.LastSeq == c.baseline.info.State.LastSeq:
			c.Stranded = append(c.Stranded, fmt.Sprintf("acknowledgements by consumer %s, up to sequence %d", name, original.AckFloor.Stream))
		}
	}
	return nil
}

func hasMoreToDo(copied, original *jsapi.WholeConsumer) bool {
	return copied.Delivered.Stream < original.AckFloor.Stream && copied.NumPending > original.NumPending+uint64(original.NumAckPending)
}
