package jetstream

import (
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// recordInboxPrefix leaves word of a prefix other than the default, so that sr cutover knows where to look for this flow.
// The checkpoint serves where the flow may not edit the target, and the target where the checkpoint cannot be read.
func (e *ends) recordInboxPrefix(ctx context.Context) error {
	prefix := e.api.Conn.InboxPrefix()
	if prefix == natsconn.DefaultInboxPrefix {
		prefix = ""
	}
	if e.source != nil {
		e.source.Amend(func(c *checkpoint.Checkpoint) { c.Inbox = prefix })
	}
	if prefix == "" || e.stream.Info == nil || !e.follows() {
		return nil
	}
	_, err := e.edit(ctx, func(cfg js.StreamConfig) js.StreamConfig { return plan.WithInboxPrefix(cfg, prefix) })
	return err
}
