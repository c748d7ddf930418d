package durable

import (
	"fmt"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// A consumer has only its flow's name, so two flows may ask for the same one. Each would then skip what the other has copied.

// description is followed by the site that made the consumer.
const description = "position of Stream Replicator "

// OwnerOf describes a site's flow as the owner of a checkpoint.
func OwnerOf(site string, flow *config.Flow) checkpoint.Owner {
	return checkpoint.Owner{Site: site, Kind: targetKind(flow)}
}

// targetKind is the same for all the URL schemes by which one target may be reached.
func targetKind(flow *config.Flow) string {
	if flow.TargetSettings == nil {
		return "nats"
	}
	scheme, _, _ := strings.Cut(natsurl.Scheme(flow.TargetURL), "+")
	if scheme == "opensearch" {
		return "elasticsearch"
	}
	return strings.TrimSuffix(scheme, "s")
}

// CheckOwner fails if a checkpoint is that of another site, or of a flow to another kind of target.
func CheckOwner(c checkpoint.Checkpoint, site string, flow *config.Flow, source *js.StreamInfo) error {
	switch {
	case c.Owner == checkpoint.Owner{}, c.Owner == OwnerOf(site, flow):
		return nil
	case c.Owner.Site != site:
		return Taken("site "+c.Owner.Site, c, flow, source)
	}
	return Taken("a flow whose target is "+c.Owner.Kind+"://", c, flow, source)
}

// Taken is the error for a flow whose consumer, with the checkpoint c, is somebody else's.
func Taken(whose string, c checkpoint.Checkpoint, flow *config.Flow, source *js.StreamInfo) error {
	handOver := fmt.Sprintf("also set start_sequence: %d to go on from its position, and delete that consumer once this flow has started", c.Floor+1)
	if source.Config.Retention == js.WorkQueuePolicy {
		handOver = "stop that one and delete its consumer, which removes no message"
	}
	return fmt.Errorf("%w: consumer %s of stream %s belongs to %s, and flows that share one each miss messages; give this flow another name. If it replaces that flow, %s",
		connector.ErrFatal, Name(flow), source.Config.Name, whose, handOver)
}
