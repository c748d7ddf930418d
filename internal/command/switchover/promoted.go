package switchover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// assessPromoted is for a target that is no replica. A promotion leaves no mark, so only the messages can show that an earlier run has made it so.
func (c *candidate) assessPromoted(ctx context.Context) error {
	const notReplica = "it is not a replica"
	origin := c.baseline.info
	if origin.State.Msgs == 0 {
		differing := replica.NotAsPromoted(origin, c.held)
		switch {
		case len(differing) > 0:
			return fmt.Errorf("%s, and differs from the source in %s", notReplica, strings.Join(differing, ", "))
		case c.held.State.LastSeq < origin.State.LastSeq:
			return fmt.Errorf("%s, and ends at sequence %d, before the source's %d", notReplica, c.held.State.LastSeq, origin.State.LastSeq)
		}
	} else if err := c.findStrandedMessages(ctx); err != nil {
		return fmt.Errorf("%s, and %w", notReplica, err)
	}
	c.Action = Keep
	return c.findStrandedConsumers(ctx)
}

func (c *candidate) findStrandedMessages(ctx context.Context) error {
	origin := c.baseline.info
	newest, err := c.source.Last(ctx, "")
	if err != nil || newest == nil {
		return err
	}
	copied, err := c.target.Get(ctx, newest.Position.Seq)
	if err != nil || copied != nil && replica.Same(newest, copied) {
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
		c.Stranded = append(c.Stranded, fmt.Sprintf("up to %s after sequence %d", counted(published, "message"), fork.shared))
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
