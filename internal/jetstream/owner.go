package jetstream

import (
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// address stands for the target's URL and name.
func (t *Target) address() string {
	return provenance.Digest(natsurl.Address(t.env.Flow.TargetURL), t.env.Flow.TargetStream)
}

// checkOwnsQueue fails if the source is a queue whose consumer feeds another stream. info is nil if the target does not exist.
// A target is still the same if only its URL is new, or only the stream is.
func (e *ends) checkOwnsQueue(ctx context.Context, info *js.StreamInfo) error {
	if e.source == nil || e.source.Stream().Info.Config.Retention == js.LimitsPolicy {
		return nil
	}
	c := e.source.Checkpoint()
	mayBeRecreated := c.Confirmed.Address == e.address()
	if c.Confirmed.Address == "" { // the first release kept none
		mayBeRecreated = c.MadeBy == "" || c.MadeBy == e.env.Site
	}
	if c.Confirmed.Target == "" || mayBeRecreated {
		return nil
	}
	if info != nil {
		found := *e
		found.stream = streamlog.On(e.api, info)
		if found.stream.ID == c.Confirmed.Target {
			return nil
		}
		if provenance.Inherited(found.stream) { // it may have been restored at a new URL
			if newest, err := found.between(c).Newest(ctx, 0); newest != nil || err != nil {
				return err
			}
		}
	}
	return durable.Taken("a flow to another target stream", c, &e.env.Flow, e.source.Stream().Info)
}
