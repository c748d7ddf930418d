package jetstream

import (
	"context"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Saved is what a flow's durable says of the flow.
type Saved struct {
	// Source and Target are the ids of the streams that it was copying between.
	Source, Target string
	// First is the sequence at which the flow first started, and Floor the one up to which it has dealt with all.
	First, Floor uint64
}

// SavedIn reads a durable. It gives the zero value for nil, and for one that is not sr's.
func SavedIn(durable *js.ConsumerInfo) Saved {
	mark, _ := bookmarkOf(durable) // a damaged one is for its own flow to report
	if mark == nil {
		return Saved{}
	}
	return Saved{Source: mark.Source, Target: mark.Anchor.Target, First: mark.First, Floor: max(mark.Floor, ackedThrough(durable))}
}

// IsReplicators reports whether a consumer is a flow's, of sr or of Choria Stream Replicator.
func IsReplicators(c *js.ConsumerInfo) bool {
	return c.Config.Metadata[bookmarkKey] != "" || strings.HasPrefix(c.Name, "SR_") && c.Config.MaxAckPending == 1
}

// DoneThrough is the sequence up to which any consumer of the stream that info describes has nothing left to do.
func DoneThrough(ctx context.Context, stream jsapi.Stream, info *js.StreamInfo, c *js.ConsumerInfo) (uint64, error) {
	done, first, err := ackedThrough(c), uint64(1), error(nil)
	// The ack floor is 0 until the first ack, wherever the consumer started.
	switch {
	case done > 0:
	case c.Config.DeliverPolicy == js.DeliverByStartSequencePolicy:
		first = c.Config.OptStartSeq
	case c.Config.DeliverPolicy == js.DeliverByStartTimePolicy:
		first, err = stream.SeqAt(ctx, info, *c.Config.OptStartTime)
	case c.Config.DeliverPolicy == js.DeliverNewPolicy:
		first, err = stream.SeqAt(ctx, info, c.Created)
	}
	return max(done, min(max(first, 1)-1, c.Delivered.Stream)), err
}
