package streamread

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// A getter can always ask for usualGets messages at once, and for more if its connection has room.
	usualGets = 128
	// It asks for about getBytes, by the sizes that it has seen. If they turn out larger, it keeps no more than maxGetBytes.
	getBytes    = 4 << 20
	maxGetBytes = 4 * getBytes
	// growth is how much wider each round may be than the number of messages that the last one found.
	growth = 4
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
	replies, err := g.ask(ctx)
	if err != nil {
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
	g.width = uint64(max(min(growth*len(msgs), getBytes/largest), 1))
	return msgs, nil
}

// ask gives the first message from each of the next sequences on.
func (g *Getter) ask(ctx context.Context) ([]*connector.Message, error) {
	wanted := int(min(g.width, g.last-g.next+1))
	extra, release := g.stream.Conn.RoomToAsk(max(wanted-usualGets, 0))
	defer release()

	replies := make([]*connector.Message, min(wanted, usualGets)+extra)
	var bytes atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for i := range replies {
		group.Go(func() error {
			m, err := g.stream.Next(ctx, g.filter, g.next+uint64(i))
			isDropped := m != nil && bytes.Add(int64(m.Size())) > maxGetBytes && i > 0
			if !isDropped { // the next round asks for it again
				replies[i] = m
			}
			return err
		})
	}
	return replies, group.Wait()
}

// Extend moves the end of the range on, and keeps what the getter has learned of its messages.
func (g *Getter) Extend(last uint64) { g.last = last }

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
