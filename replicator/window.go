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

// outlet takes the entries that leave a window. Its methods are called in source
// order, one call at a time, and without the window's lock.
type outlet interface {
	// report is given entries that have nothing unconfirmed before them. It may be slow.
	report(done []entry)
	// commit is given the last source message among them, once their room is free.
	commit(last *connector.Message)
}

// window holds entries in source order, bounded by the flow's share of the
// buffer, and lets them go only as an unbroken prefix.
//
// The goroutine whose answer completes a prefix drains it to the outlet. Others
// that answer meanwhile leave their entries to that goroutine, and return at once.
type window struct {
	share  *buffer.Share
	outlet outlet
	freed  wake.Signal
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
	// draining says that a goroutine is reading a prefix of entries without the
	// lock. Only that goroutine may change or move those entries.
	draining bool
	drainer  sync.WaitGroup
	closed   bool

	// owed counts the messages that the source would call lag, and oldest is the first one's time.
	owed, oldest atomic.Int64
}

func newWindow(share *buffer.Share, to outlet) *window {
	return &window{share: share, outlet: to, freed: wake.New()}
}

func (e *entry) isOwed() bool { return e.commits && e.msg.Kind == connector.Fresh }

func (w *window) add(entries []entry, now time.Time) {
	size, unanswered, owed := 0, 0, 0
	for i := range entries {
		e := &entries[i]
		if e.outcome == "" {
			unanswered += e.size
		}
		size += e.size
		if e.isOwed() {
			owed++
		}
	}
	w.share.Add(size + len(entries)*w.overhead)
	w.next += uint64(len(entries))

	w.mu.Lock()
	defer w.mu.Unlock()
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

// settle gives msgs their outcome, and drains what this lets go, unless another goroutine is draining.
func (w *window) settle(msgs []*connector.Message, outcome Outcome, cause error) {
	done := w.answer(msgs, outcome, cause)
	if len(done) == 0 {
		return
	}
	defer w.drainer.Done()
	for len(done) > 0 {
		owed := w.drain(done)
		done = w.advance(len(done), owed)
	}
}

// answer records an outcome. If it returns entries, the caller has become the drainer.
func (w *window) answer(msgs []*connector.Message, outcome Outcome, cause error) []entry {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil
	}
	held := w.entries[w.head:]
	answered, newest := 0, departure{}
	for _, m := range msgs {
		i := m.Ticket - w.first
		if i >= uint64(len(held)) || held[i].outcome != "" {
			continue
		}
		e := &held[i]
		e.outcome, e.cause = outcome, cause
		answered += e.size
		if e.left.at >= newest.at {
			newest = e.left
		}
	}
	if answered > 0 {
		w.waiting = time.Now()
		w.throttle.answered(answered, newest, w.waiting)
	}

	var done []entry
	if !w.draining {
		done = w.settledPrefix()
	}
	if len(done) == 0 {
		w.freed.Raise() // the throttle may have room; a drainer signals when it advances
		return nil
	}
	w.draining = true
	w.drainer.Add(1)
	return done
}

// settledPrefix needs the lock held.
func (w *window) settledPrefix() []entry {
	end := w.head
	for end < len(w.entries) && w.entries[end].outcome != "" {
		end++
	}
	return w.entries[w.head:end]
}

// drain passes entries to the outlet, and returns how many of them were owed.
func (w *window) drain(done []entry) (owed int) {
	w.outlet.report(done) // they keep their room meanwhile, so a slow hook holds the source back

	var last *connector.Message
	size := len(done) * w.overhead
	for i := range done {
		e := &done[i]
		size += e.size
		if e.commits {
			last = e.msg
		}
		if e.isOwed() {
			owed++
		}
	}
	w.share.Add(-size) // first, so that the source sees the room when it is told
	if last != nil {
		w.outlet.commit(last)
	}
	for i := range done {
		// Messages are allocated in slabs, which must not keep the bodies alive.
		done[i].msg.Data, done[i].msg.Header, done[i].msg.RawHeader = nil, nil, nil
	}
	return owed
}

// advance removes n drained entries, and returns those that were settled meanwhile.
// If there are none, the caller is no longer the drainer.
func (w *window) advance(n, owed int) []entry {
	defer w.freed.Raise()
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.entries[w.head : w.head+n])
	w.head += n
	w.first += uint64(n)
	w.compact()
	w.owed.Add(-int64(owed))
	w.noteOldest()

	done := w.settledPrefix()
	w.draining = len(done) > 0
	return done
}

// compact reuses the room at the front. It moves entries, so only the drainer may call it.
func (w *window) compact() {
	backlogIsOver := w.head == len(w.entries) && cap(w.entries) > 1<<12 && w.head < 16
	switch {
	case backlogIsOver:
		w.entries, w.head = nil, 0
	case w.head > len(w.entries)/2:
		n := copy(w.entries, w.entries[w.head:])
		clear(w.entries[w.head:])
		w.entries, w.head = w.entries[:n], 0
	}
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
		oldest = e.left.at
		if !e.msg.Time.IsZero() {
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

// awaitEmpty waits until the last entry has been committed.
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

// close ignores all later answers, and waits until the earlier ones have been through the outlet.
func (w *window) close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.drainer.Wait()
}

func (w *window) isClosed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed
}

// discard gives up what was not confirmed. The window must have been closed.
func (w *window) discard() { w.share.Add(-w.share.Held()) }
