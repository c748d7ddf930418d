package streamread

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// A getter asks for this many messages, or about this many bytes, at once.
const (
	maxGets     = 128
	maxGetBytes = 4 << 20
)

// Getter reads a range by message get. It needs no consumer, and is far slower than a [Feed].
type Getter struct {
	stream     jsapi.Stream
	filter     string
	next, last uint64
	width      uint64
	// since is the range's start time, until next has been moved up to it.
	since time.Time
}

// NewGetter reads r up to sequence last.
func NewGetter(stream jsapi.Stream, r connector.Range, last uint64) *Getter {
	return &Getter{stream: stream, filter: r.Filter, next: max(r.From, 1), last: last, width: 1, since: r.Since}
}

// Next returns the next messages, and none at the end.
func (g *Getter) Next(ctx context.Context) ([]connector.Message, error) {
	if err := g.seek(ctx); err != nil {
		return nil, err
	}
	if g.next > g.last {
		return nil, nil
	}
	replies := make([]*connector.Message, min(g.width, g.last-g.next+1))
	group, ctx := errgroup.WithContext(ctx)
	for i := range replies {
		group.Go(func() (err error) {
			replies[i], err = g.stream.Next(ctx, g.filter, g.next+uint64(i))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	var msgs []connector.Message
	largest := 1
	for _, m := range replies {
		if m == nil || m.Position.Seq > g.last {
			// Whatever a later reply holds may have one before it that this reply came too early for.
			if len(msgs) == 0 {
				g.next = g.last + 1
			}
			break
		}
		if m.Position.Seq >= g.next { // where sequences are sparse, several replies are one message
			msgs, g.next, largest = append(msgs, *m), m.Position.Seq+1, max(largest, m.Size())
		}
	}
	g.width = uint64(min(2*len(msgs), maxGets, maxGetBytes/largest+1))
	return msgs, nil
}

// seek passes over the messages from before the range's start time.
func (g *Getter) seek(ctx context.Context) error {
	if g.since.IsZero() {
		return nil
	}
	info, err := g.stream.Info(ctx)
	if err != nil {
		return err
	}
	first, err := g.stream.SeqAt(ctx, info, g.since)
	if err != nil {
		return err
	}
	g.next, g.since = max(g.next, first), time.Time{}
	return nil
}
