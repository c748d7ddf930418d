package replicator

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/flow/buffer"
)

// Outcomes that only the pipeline sees.
const (
	passed Outcome = "passed" // a marker, or a message that the target already has
	split  Outcome = "split"  // its parts stand before it in the window
)

// entry is a message that has been read and not yet committed.
type entry struct {
	msg *connector.Message
	// outcome is empty until the target has answered.
	outcome Outcome
	cause   error
	size    int
	left    departure
	// commits is false for a mapping function's part: the source knows only the whole.
	commits bool
	sampled bool
}

// window holds entries in source order, bounded by the flow's share of the
// buffer, and lets them go only as an unbroken prefix.
type window struct {
	share *buffer.Share
	freed wake.Signal
	// overhead is what the writer needs for each entry.
	overhead int
	// next is the ticket of the next entry to be added. It belongs to the goroutine that adds.
	next uint64

	mu       sync.Mutex
	entries  []entry
	head     int    // entries before it have left
	first    uint64 // the ticket of entries[head]
	throttle throttle
	waiting  time.Time // for the target's next answer, since then

	// owed counts the messages that the source would call lag, and oldest is the first one's time.
	owed, oldest atomic.Int64
}

func newWindow(share *buffer.Share) *window { return &window{share: share, freed: wake.New()} }

func (e *entry) isOwed() bool { return e.commits && e.msg.Kind == connector.Fresh }

func (w *window) add(entries []entry, now time.Time) {
	size, unanswered, owed := 0, 0, 0
	for i := range entries {
		e := &entries[i]
		if e.outcome == "" {
			unanswered += e.size
		}
		if size += e.size; e.isOwed() {
			owed++
		}
	}
	w.share.Add(size + len(entries)*w.overhead)
	w.next += uint64(len(entries))

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.head > len(w.entries)/2 { // reuse the room at the front
		n := copy(w.entries, w.entries[w.head:])
		clear(w.entries[n:])
		w.entries, w.head = w.entries[:n], 0
	}
	if w.throttle.unanswered == 0 {
		w.waiting = now
	}
	left := w.throttle.sent(unanswered, now)
	for _, e := range entries {
		e.left = left
		w.entries = append(w.entries, e)
	}
	w.owed.Add(int64(owed))
	w.noteOldest()
}

// settle gives msgs their outcome, and calls commit with the entries that this lets go.
func (w *window) settle(msgs []*connector.Message, outcome Outcome, cause error, commit func([]entry)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	held := w.entries[w.head:]
	defer w.freed.Raise()
	answered, newest := 0, departure{}
	for _, m := range msgs {
		if i := m.Ticket - w.first; i < uint64(len(held)) && held[i].outcome == "" {
			e := &held[i]
			e.outcome, e.cause, answered = outcome, cause, answered+e.size
			if e.left.at >= newest.at {
				newest = e.left
			}
		}
	}
	if now := time.Now(); answered > 0 {
		w.waiting = now
		w.throttle.answered(answered, newest, now)
	}

	n, size, owed := 0, 0, 0
	for ; n < len(held) && held[n].outcome != ""; n++ {
		if size += held[n].size; held[n].isOwed() {
			owed++
		}
	}
	if n == 0 {
		return
	}
	w.share.Add(-size - n*w.overhead) // first, so that the source sees the room when it is told
	commit(held[:n])
	for i := range n {
		// Messages are allocated in slabs, which must not keep the bodies alive.
		held[i].msg.Data, held[i].msg.Header, held[i] = nil, nil, entry{}
	}
	w.head, w.first = w.head+n, w.first+uint64(n)
	if w.head == len(w.entries) && cap(w.entries) > 1<<12 && w.head < 16 {
		w.entries, w.head = nil, 0 // the backlog is over
	}
	w.owed.Add(-int64(owed))
	w.noteOldest()
}

// retrying notes that the target is holding a message back, and says since when it has had work and taken none.
func (w *window) retrying() (since time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.throttle.liftedUntil = time.Now().Add(liftFor)
	w.freed.Raise()
	return w.waiting
}

func (w *window) noteOldest() {
	var oldest int64
	if w.head < len(w.entries) {
		e := &w.entries[w.head]
		if oldest = e.left.at; !e.msg.Time.IsZero() {
			oldest = e.msg.Time.UnixNano()
		}
	}
	w.oldest.Store(oldest)
}

// awaitRoom lets an empty window take a batch of any size.
func (w *window) awaitRoom(ctx context.Context) error {
	return w.await(ctx, func() time.Duration {
		if w.share.Room() <= 0 {
			return untilAnswered
		}
		return w.throttle.pause(time.Now())
	})
}

func (w *window) awaitEmpty(ctx context.Context) error {
	return w.await(ctx, func() time.Duration {
		if w.head < len(w.entries) {
			return untilAnswered
		}
		return 0
	})
}

// await waits until pause, which it calls with the lock held, gives 0.
func (w *window) await(ctx context.Context, pause func() time.Duration) error {
	for ctx.Err() == nil {
		w.mu.Lock()
		d := pause()
		w.mu.Unlock()
		if d == 0 {
			break
		}
		select {
		case <-w.freed:
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// discard gives up what was not confirmed. The writer must have been closed.
func (w *window) discard() { w.share.Add(-w.share.Held()) }
