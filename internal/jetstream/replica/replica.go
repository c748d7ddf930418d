// Package replica keeps a stream that is the same as its source, on another cluster.
//
// A replica has its source's sequences, gaps, subjects, headers and bodies, through kills, frozen and
// competing processes, cut links and leader changes. It follows the source's removals, settings and
// consumers. It changes nothing at the source, and a source that has lost its history stops the flow.
//
// The first fill is a restore (package fill). From then on the stream listens only on a private subject,
// which each attempt replaces with its own [Claim], so it has one writer and its last sequence is the position.
// docs/replicas.md is the manual, and docs/protocol.md explains why this is safe.
package replica

import (
	"context"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/jetstream"
	"github.com/streamreplicator/sr/internal/jetstream/fill"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

var (
	_ connector.Source     = (*Source)(nil)
	_ connector.Lagger     = (*Source)(nil)
	_ connector.Checker    = (*Source)(nil)
	_ connector.Backlogger = (*reader)(nil)
	_ connector.Target     = (*Target)(nil)
	_ connector.Checker    = (*Target)(nil)
	_ connector.Resumer    = (*writer)(nil)
	_ connector.Sizer      = (*writer)(nil)
	_ connector.Finisher   = (*writer)(nil)
)

// Options are what a replica's ends are given besides their [connector.Env].
type Options struct {
	Conns *natsconn.Pool
	// Buffer bounds how far the source is read ahead.
	Buffer *buffer.Share
	// Fills shares out memory among the fills of a process.
	Fills *fill.Budget
	// Survey is shared by the checks of one configuration. It may be nil.
	Survey *jetstream.Survey
	// Observer may be nil for ends that are only checked.
	Observer Observer
	// DecodeHeaders says that something reads messages' headers by name.
	DecodeHeaders bool
}

// Observer hears of the work that does not pass through the pipeline.
type Observer interface {
	// Pace waits until the flow's rate limit lets a fill send so much more.
	Pace(ctx context.Context, messages, bytes int) error
	// Filled counts what a fill has copied.
	Filled(messages, bytes uint64)
	// Report says how the replica stands.
	Report(Standing)
}

// Standing is how a replica compares with its source, apart from its lag.
type Standing struct {
	// ConsumersAt is when the source's consumers were as the replica's are now. It is zero until they have been followed.
	ConsumersAt time.Time
	// Differences are the ways in which it would not behave as its source does after a promotion.
	Differences []plan.Difference
	// Fault, unless it is "", is why it cannot stand in for its source although messages are being copied.
	Fault string
}
