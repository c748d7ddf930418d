package jetstream

import (
	"cmp"
	"context"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
)

// Acks do not cover a short tail. It is looked up once it has been still
// for tailDelay, and searched for when that has not helped for tailPatience.
const (
	tailDelay    = 25 * time.Millisecond
	tailPatience = time.Second
)

// watch times the looks at a batch that has nothing to send.
type watch struct {
	timer *time.Timer
	// idle says that all was confirmed at the last look, and nothing has been sent since.
	idle bool
	// sent and heard are the batch's counts at the last look.
	sent, heard uint64
}

// rouse notes that something was sent.
func (w *watch) rouse() {
	if w.idle {
		w.idle = false
		w.timer.Reset(tailDelay)
	}
}

// tick chases what is not confirmed, or else keeps the batch open.
func (r *run) tick(ctx context.Context) error {
	w, heard := &r.watch, r.state().heard
	answered, wasIdle := heard != w.heard, w.idle
	still := r.sent == w.sent && !answered
	w.sent, w.heard, w.idle = r.sent, heard, r.sent == r.confirmed
	if !w.idle {
		r.chaseTail(ctx, still)
		w.timer.Reset(tailDelay)
		return nil
	}
	w.timer.Reset(untilProbe())
	if answered {
		r.progress = time.Now()
	}
	switch {
	case !wasIdle:
		return nil
	case time.Since(r.progress) > probeInterval+r.patience:
		return r.silent()
	}
	return r.control(r.sent, opPing)
}

// tailLook says where to look for the newest copy: on subject, above after.
type tailLook struct {
	subject string
	after   uint64
	// search looks further if the subject's last message is another writer's,
	// and behind makes sure that no rival's copy came before.
	search, behind bool
}

// tailResult is the newest copy that a look at the target found.
type tailResult struct {
	copy     *found
	searched bool
	err      error
}

// chaseTail finds out about messages that no ack has covered. still says that nothing has moved since the last call.
func (r *run) chaseTail(ctx context.Context, still bool) {
	overdue := time.Since(r.progress) > tailPatience
	switch {
	case !still && !overdue && !r.onTrial:
	case !r.marks() || r.info.Config.Retention != js.LimitsPolicy && !r.onTrial:
		r.ending = true // there is nothing to look for, or it may be gone at once
	case r.tail != nil:
		if time.Since(r.progress) > r.patience {
			r.ending = true
		}
	default:
		look := tailLook{subject: r.subject, after: max(r.anchor.After, r.fence.checkedTo), search: overdue || r.onTrial, behind: r.onTrial && !r.guarded}
		r.tail = make(chan tailResult, 1)
		go func(out chan<- tailResult) { out <- r.readTail(ctx, look) }(r.tail)
	}
}

// readTail finds the newest copy. It touches nothing that changes.
func (r *run) readTail(ctx context.Context, look tailLook) tailResult {
	m, err := r.stream.Last(ctx, look.subject)
	newest := r.ours(m)
	if err == nil && look.search && (newest == nil || newest.seq <= look.after) {
		newest, err = r.newestCopy(ctx, look.after)
	}
	if err != nil || newest == nil || newest.seq <= look.after {
		return tailResult{searched: look.search} // committing will tell, or name the fault
	}
	if !r.owns(newest.BatchID) {
		return tailResult{err: r.overtaken(newest)}
	}
	if look.behind {
		err = r.rivalBetween(ctx, look.after, newest.seq-1)
	}
	return tailResult{copy: newest, searched: look.search, err: err}
}

// useTail confirms what a look at the target found, or ends a batch that looking does not help.
func (r *run) useTail(result tailResult) error {
	if r.tail = nil; result.err != nil {
		return result.err
	}
	before := r.confirmed
	if c := result.copy; c != nil && c.BatchID == r.marked {
		i, ok := slices.BinarySearchFunc(r.inFlightMessages(), c, func(m *connector.Message, c *found) int {
			return cmp.Or(cmp.Compare(m.Position.Seq, c.Seq), cmp.Compare(m.Part, c.Part))
		})
		if ok {
			r.guarded = r.guarded || r.onTrial
			r.confirmUpTo(r.state(), r.confirmed+uint64(i)+1, c.seq)
		}
	}
	if result.searched && r.confirmed == before && r.sent > before && (r.onTrial || time.Since(r.progress) > tailPatience) {
		r.ending = true
	}
	return nil
}
