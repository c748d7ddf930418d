package streamread

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// fewMessages are fetched sooner one by one than by making a consumer.
	fewMessages = 16
	// headersAhead fills a long link with headers. They are about 8 MiB there, and are dropped as they come.
	headersAhead = 48 << 20
)

// Scan calls visit for each message of r up to sequence last, in order and in
// constant memory, until it returns an error. It takes nothing off a queue.
func Scan(ctx context.Context, stream jsapi.Stream, retention jetstream.RetentionPolicy, r connector.Range, last uint64, visit func(*connector.Message) error) error {
	if last < max(r.From, 1) {
		return nil
	}
	if retention != jetstream.WorkQueuePolicy && last-r.From >= fewMessages {
		// The consumer may be on a replica that is behind, so its count of what
		// is left is no sign of the end: only reaching last is.
		opts := Options{Heartbeat: 100 * time.Millisecond, until: last}
		if r.Ahead == 0 && r.HeadersOnly {
			r.Ahead = headersAhead
		}
		if r.Ahead > 0 {
			opts.Ahead = func(bool) (int, bool) { return r.Ahead, true }
		}
		feed, err := NewFeed(ctx, stream, r, opts)
		if err == nil {
			defer feed.Close(ctx)
			return feed.visitUpTo(ctx, last, visit)
		}
		if !jsapi.Is(err, jsapi.TooManyConsumers) {
			return err
		}
	}
	return drain(ctx, NewGetter(stream, r, last).Next, last, visit)
}
