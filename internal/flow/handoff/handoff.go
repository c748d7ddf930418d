// Package handoff passes messages from the goroutine that reads a connection
// to a reader's Read. A lone message goes on at once, a batch forms while the
// pipeline is busy, and what waits stays near [Limit].
package handoff

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
)

const (
	// Limit is the size at which a queue has no more room.
	Limit = 1 << 20
	// MarkEvery is how often a source that is caught up tells a sampling flow so.
	MarkEvery = 250 * time.Millisecond
)

// Queue is safe for concurrent use, by one taker and any number of adders.
type Queue struct {
	limit int
	ready wake.Signal

	mu   sync.Mutex
	msgs []connector.Message
	size int
	last connector.Position
	err  error
	// room is closed while size is under the limit.
	room chan struct{}
}

// New returns an empty queue.
func New() *Queue { return NewLimited(Limit) }

// NewLimited returns an empty queue with a limit of its own.
func NewLimited(limit int) *Queue {
	q := &Queue{limit: limit, ready: wake.New(), room: make(chan struct{})}
	close(q.room)
	return q
}

// Add copies msgs in, without blocking. Wait on the result before adding more.
func (q *Queue) Add(msgs ...connector.Message) (room <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(msgs) > 0 {
		q.add(msgs...)
	}
	return q.room
}

// Put adds msgs, and waits until there is room for more.
func (q *Queue) Put(ctx context.Context, msgs ...connector.Message) error {
	select {
	case <-q.Add(msgs...):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Mark adds a marker for the time now, at the position of the last message added.
func (q *Queue) Mark(now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(connector.Message{Kind: connector.Marker, Position: q.last, Time: now})
}

func (q *Queue) add(msgs ...connector.Message) {
	if q.err != nil {
		return
	}
	hadRoom := q.size < q.limit
	// A marker says all that the one before it does, so a stalled flow does not collect them.
	if n := len(q.msgs); n > 0 && q.msgs[n-1].Kind == connector.Marker && msgs[0].Kind == connector.Marker {
		q.msgs[n-1], msgs = msgs[0], msgs[1:]
	}
	q.msgs = append(q.msgs, msgs...)
	q.last = q.msgs[len(q.msgs)-1].Position
	for i := range msgs {
		q.size += msgs[i].Size()
	}
	if hadRoom && q.size >= q.limit {
		q.room = make(chan struct{})
	}
	q.ready.Raise()
}

// End makes Take return err: after what is queued, or at once if it is a
// [connector.ErrFatal]. Only the first call counts.
func (q *Queue) End(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		q.err = err
	}
	q.ready.Raise()
}

// Take is [connector.Reader.Read].
func (q *Queue) Take(ctx context.Context) ([]connector.Message, error) {
	for {
		if msgs, err := q.takeNow(); len(msgs) > 0 || err != nil {
			return msgs, err
		}
		select {
		case <-q.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (q *Queue) takeNow() ([]connector.Message, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.msgs) == 0 || errors.Is(q.err, connector.ErrFatal) {
		return nil, q.err
	}
	if q.size >= q.limit {
		close(q.room)
	}
	msgs := q.msgs
	q.msgs, q.size = nil, 0
	return msgs, nil
}
