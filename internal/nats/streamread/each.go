package streamread

import (
	"context"
	"math"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Endless is a last sequence that is never reached.
const Endless uint64 = math.MaxUint64

// closeTimeout is how long [Feed.Each] waits to hear that its consumer is deleted.
const closeTimeout = 250 * time.Millisecond

// Read is [Scan] through a consumer alone. So it needs no
// permission to get messages, but a work queue refuses it.
func Read(ctx context.Context, stream jsapi.Stream, r connector.Range, last uint64, visit func(*connector.Message) error) error {
	var opts Options
	if last != Endless {
		// Where the last message is not selected, only a heartbeat shows the end.
		opts = Options{Heartbeat: 100 * time.Millisecond, until: last}
	}
	feed, err := NewFeed(ctx, stream, r, opts)
	if err != nil {
		return err
	}
	return feed.Each(ctx, last, visit)
}

// Each calls visit for each message up to sequence last, until it returns an error, and then closes the feed.
func (f *Feed) Each(ctx context.Context, last uint64, visit func(*connector.Message) error) error {
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		f.Close(closing)
	}()
	return f.visitUpTo(ctx, last, visit)
}

// visitUpTo fails at once if the account may not pull, which the server reports only to the connection.
func (f *Feed) visitUpTo(ctx context.Context, last uint64, visit func(*connector.Message) error) error {
	pulls := nextSubject(f.stream, f.consumer)
	stopListening := f.stream.Conn.OnDenied(func(denial *natsconn.DeniedError) {
		if denial.Subject == pulls {
			f.Fail(denial)
		}
	})
	defer stopListening()

	var visited uint64
	return drain(ctx, func(ctx context.Context) ([]connector.Message, error) {
		f.mu.Lock()
		f.payloads.reused.takeBack(visited)
		f.mu.Unlock()
		msgs, err := f.Next(ctx)
		if len(msgs) > 0 {
			visited = msgs[len(msgs)-1].Position.Seq
		}
		return msgs, err
	}, last, visit)
}

// drain visits what next gives, up to sequence last.
func drain(ctx context.Context, next func(context.Context) ([]connector.Message, error), last uint64, visit func(*connector.Message) error) error {
	for {
		msgs, err := next(ctx)
		if len(msgs) == 0 {
			return err
		}
		for i := range msgs {
			m := &msgs[i]
			if m.Kind != connector.Marker && m.Position.Seq <= last {
				if err := visit(m); err != nil {
					return err
				}
			}
			if m.Position.Seq >= last {
				return nil
			}
		}
	}
}
