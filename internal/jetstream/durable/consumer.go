package durable

import (
	"context"
	"fmt"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Name is the name of a flow's consumer on its source.
func Name(flow *config.Flow) string { return "SR_" + flow.Name }

// Parse reads a consumer's checkpoint. It gives the zero value for nil, and for one that has none, as the old tool's.
func Parse(c *js.ConsumerInfo) (checkpoint.Checkpoint, error) {
	if c == nil || c.Config.Metadata[checkpoint.Key] == "" {
		return checkpoint.Checkpoint{}, nil
	}
	saved, err := checkpoint.Parse(c.Config.Metadata[checkpoint.Key])
	if err != nil {
		return saved, fmt.Errorf("the checkpoint in the metadata %s of consumer %s: %w", checkpoint.Key, c.Name, err)
	}
	if site, ok := strings.CutPrefix(c.Config.Description, description); ok && saved.Owner.Site == "" {
		saved.MadeBy = site
	}
	return saved, nil
}

// Position is [Parse] for onlookers, with the floor as far as the consumer has been moved.
// A damaged checkpoint gives the zero value: it is for its own flow to report.
func Position(c *js.ConsumerInfo) checkpoint.Checkpoint {
	saved, _ := Parse(c)
	if saved.Source != "" {
		saved.Floor = max(saved.Floor, AckedThrough(c))
	}
	return saved
}

// IsReplicators reports whether a consumer is a flow's, of sr or of Choria Stream Replicator.
func IsReplicators(c *js.ConsumerInfo) bool {
	return c.Config.Metadata[checkpoint.Key] != "" || strings.HasPrefix(c.Name, "SR_") && c.Config.MaxAckPending == 1
}

// Readable reports whether a flow can read through a consumer.
func Readable(c *js.ConsumerInfo) bool {
	return c.Config.DeliverSubject == "" && c.Config.AckPolicy == js.AckExplicitPolicy
}

// AckedThrough is the sequence up to which a consumer has acknowledged all that it was given.
func AckedThrough(c *js.ConsumerInfo) uint64 {
	switch {
	case c.NumAckPending == 0:
		return c.Delivered.Stream
	case c.Config.MaxAckPending == 1: // the ack floor is 0 until the first ack, wherever it started
		return max(c.Delivered.Stream, 1) - 1
	}
	return c.AckFloor.Stream
}

// FirstOf is the sequence at which a consumer of the stream that info describes started.
func FirstOf(ctx context.Context, stream jsapi.Stream, info *js.StreamInfo, c *js.ConsumerInfo) (uint64, error) {
	switch c.Config.DeliverPolicy {
	case js.DeliverAllPolicy:
		return 1, nil
	case js.DeliverByStartSequencePolicy:
		return max(c.Config.OptStartSeq, 1), nil
	case js.DeliverByStartTimePolicy:
		return stream.SeqAt(ctx, info, *c.Config.OptStartTime)
	}
	return stream.SeqAt(ctx, info, c.Created)
}

// DoneThrough is the sequence up to which any consumer of the stream that info describes has nothing left to do.
func DoneThrough(ctx context.Context, stream jsapi.Stream, info *js.StreamInfo, c *js.ConsumerInfo) (uint64, error) {
	done, policy := AckedThrough(c), c.Config.DeliverPolicy
	if done > 0 || policy == js.DeliverLastPolicy || policy == js.DeliverLastPerSubjectPolicy {
		return done, nil
	}
	first, err := FirstOf(ctx, stream, info, c)
	return min(max(first, 1)-1, c.Delivered.Stream), err
}
