package jetstream

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// A bucket's clients remove some things by purging: the chunks of an object
// that is overwritten, deleted or abandoned, the old name of one that is
// renamed, and a key's record of its deletion. A purge is not a message, so
// the target is swept for what the source no longer has. A sweep works from
// the two streams alone, and so makes up for any that a crash cut short.
// This file says when to sweep, and sweep.go how.

const (
	// tidyDelay gives a client time for the purge that follows its metadata.
	tidyDelay = 100 * time.Millisecond
	// A sweep takes time in proportion to the bucket, and is followed by a rest this many times as long.
	tidyRest    = 10
	maxTidyRest = 10 * time.Minute
)

// tidier keeps a target bucket free of what was purged from its source.
type tidier struct {
	w *writer
	// head starts the target's subjects, such as "$O.B.".
	head    string
	objects bool
	wake    wake.Signal
	stop    context.CancelFunc
	// size is how many subjects the target was last seen to have.
	size atomic.Uint64

	// sweeping makes sweeps take turns, and guards swept.
	sweeping sync.Mutex
	// swept is how many messages each end had lost when the last sweep began.
	swept [2]uint64

	owners
}

// prepareTidying gives w a tidier if it may purge a bucket that it copies from
// another. It sweeps a store at once, which may be too full for the next object.
func (w *writer) prepareTidying(ctx context.Context) {
	if !w.marks() || w.opts.Remapped || !sameKindOfBucket(&w.env.Flow) || w.info.Config.DenyPurge {
		return
	}
	kind, bucket := subjects.Bucket(w.stream.Name)
	t := &tidier{w: w, head: kind + "." + bucket + ".", objects: kind != kvKind, wake: wake.New()}
	t.unmarked, t.others = map[string]bool{}, map[string]string{}
	if w.tidier = t; t.objects {
		t.warn(ctx, t.readOthers(ctx))
		t.warn(ctx, t.tidy(ctx, nothingInFlight))
		t.swept = [2]uint64{} // what is yet to be copied may show more to be stale
	}
}

// startTidying leaves a single pass to [writer.Finish], but for a store that must not fill up meanwhile.
func (w *writer) startTidying(ctx context.Context) {
	if t := w.tidier; t != nil && (t.objects || !w.env.Once) {
		ctx, t.stop = context.WithCancel(ctx)
		w.background.Go(func() { t.run(ctx) })
	}
}

// Finish sweeps once more when a single pass has copied everything.
func (w *writer) Finish(ctx context.Context) {
	if t := w.tidier; t != nil {
		if t.stop != nil {
			t.stop()
		}
		t.warn(ctx, t.tidy(ctx, nothingInFlight))
	}
}

func (t *tidier) isChunk(subject string) bool {
	return t.objects && strings.HasPrefix(subject, t.head+"C.")
}

// confirmed hears of the last of some copies that the target has stored.
func (t *tidier) confirmed(subject string, bare bool) {
	if t == nil {
		return
	}
	if bare && t.isChunk(subject) {
		t.claim(subject)
	}
	t.wake.Raise()
}

// run sweeps a store whenever either end has lost messages. Keys are swept
// once: a flow that is running copies a deletion long before its record is purged.
func (t *tidier) run(ctx context.Context) {
	if !t.objects {
		t.warn(ctx, t.tidy(ctx, t.awaitCopies))
		return
	}
	for quiet, failures := probeInterval, 0; ; {
		select {
		case <-t.wake:
			quiet = 4 * tidyDelay
		case <-time.After(quiet):
			quiet = min(2*quiet, probeInterval)
		case <-ctx.Done():
		}
		if backoff.Sleep(ctx, tidyDelay) != nil {
			return
		}
		began, waited := time.Now(), time.Duration(0)
		err := t.tidy(ctx, func(ctx context.Context, seq uint64) error {
			defer func(from time.Time) { waited += time.Since(from) }(time.Now())
			return t.awaitCopies(ctx, seq)
		})
		// A small store's sweep is all round trips, and costs nothing to repeat.
		rest := min(tidyRest*(time.Since(began)-waited), time.Duration(t.size.Load())*time.Millisecond, maxTidyRest)
		if err != nil {
			t.warn(ctx, err)
			rest = backoff.Policy{Initial: time.Second, Max: time.Minute}.Delay(failures)
			failures++
		} else {
			failures = 0
		}
		_ = backoff.Sleep(ctx, rest)
	}
}

// warn lets the flow go on: what is left over does no harm but take room.
func (t *tidier) warn(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil && t.w.stream.Conn.Err() == nil {
		t.w.env.Logger.Warn("what was purged from the source bucket is still on the target", "error", err)
	}
}

// catchUp returns once no copy is on its way of a source message up to seq.
type catchUp func(ctx context.Context, seq uint64) error

func nothingInFlight(context.Context, uint64) error { return nil }

func (t *tidier) awaitCopies(ctx context.Context, seq uint64) error {
	for t.w.from.bookmark().Floor < seq {
		if err := backoff.Sleep(ctx, tidyDelay/2); err != nil {
			return err
		}
	}
	return nil
}

// tidy sweeps, unless the streams' counts show that there is nothing to find.
func (t *tidier) tidy(ctx context.Context, await catchUp) error {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	source, err := t.w.from.currentInfo(ctx)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if err := await(ctx, source.State.LastSeq); err != nil {
		return err
	}
	target, err := sameStream(ctx, t.w.stream, t.w.info)
	if err != nil {
		return err
	}
	t.size.Store(target.State.NumSubjects)
	lost := [2]uint64{removed(source), removed(target)}
	if lost == t.swept || target.State.Msgs == 0 {
		return nil
	}
	// Every overwrite removes a message from a bucket of keys, so that is no sign there.
	if t.objects || source.State.NumSubjects != target.State.NumSubjects {
		if err := (&sweep{tidier: t}).run(ctx, await); err != nil {
			return err
		}
	}
	t.swept = lost
	return nil
}

// removed counts the messages that a stream has had and has no more.
func removed(info *js.StreamInfo) uint64 { return info.State.LastSeq - info.State.Msgs }
