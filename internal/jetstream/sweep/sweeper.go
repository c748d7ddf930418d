// Package sweep removes from a target bucket what its source has purged.
//
// A bucket's clients remove some things by purging: the chunks of an object that is overwritten, deleted or
// abandoned, the old name of one that is renamed, and a key's record of its deletion. A purge is not a
// message, so the two streams are compared. That makes up for any
// sweep that a crash cut short. Only this flow's copies are purged, and what those have replaced or renamed.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// purgeDelay gives a client time for the purge that follows its metadata.
	purgeDelay = 100 * time.Millisecond
	// idleInterval is how often an idle store is looked at.
	idleInterval = 3 * time.Second
	// A sweep takes time in proportion to the bucket, and is followed by a rest this many times as long.
	restFactor = 10
	maxRest    = 10 * time.Minute
	// lastLookTime is how long a stop waits for the source.
	lastLookTime = 500 * time.Millisecond
)

// Buckets is a flow from one bucket to another of its kind.
type Buckets struct {
	Flow *resume.Flow
	// RestoredTo is the sequence up to which the target holds the source's own messages.
	RestoredTo uint64
	// Floor is the source sequence up to which all is copied.
	Floor func() uint64
	// Amend changes the flow's checkpoint.
	Amend func(func(*checkpoint.Checkpoint))
	// Purge removes the target's messages on a subject, up to a sequence.
	Purge func(ctx context.Context, subject string, last uint64) error
	// Onward gives the checkpoints of the flows that read the target.
	Onward func(context.Context) (flows []checkpoint.Checkpoint, running bool, err error)
	Log    *slog.Logger
}

// copyOf gives m as the flow's copy, or nil. What a backup of the source brought counts as one.
func (b Buckets) copyOf(m *connector.Message) *provenance.Copy {
	seq := m.Position.Seq
	if seq > b.RestoredTo {
		return b.Flow.Names.CopyOf(m)
	}
	hop := provenance.Hop{Seq: seq, Millis: m.Time.UnixMilli(), Sending: provenance.Sending{SourceID: b.Flow.Source.ID}}
	return &provenance.Copy{Hop: hop, TargetSeq: seq, Subject: m.Subject}
}

// head starts the target's subjects, such as "$O.B.".
func (b Buckets) head() string {
	kind, bucket := subjects.Bucket(b.Flow.Target.Name())
	return kind + "." + bucket + "."
}

func (b Buckets) isStore() bool {
	kind, _ := subjects.Bucket(b.Flow.Target.Name())
	return kind == subjects.ObjectStore
}

func (b Buckets) isChunk(subject string) bool {
	return b.isStore() && strings.HasPrefix(subject, b.head()+"C.")
}

// back is a pattern for the source's subjects that a subject of the target may have come from.
func (b Buckets) back(subject string) string {
	if rest, ok := strings.CutPrefix(subject, b.head()); ok {
		return streamlog.BucketHead(b.Flow.Source.Stream) + rest
	}
	return subject
}

// Sweeper says when to sweep, during one attempt.
type Sweeper struct {
	Buckets
	owners
	wake wake.Signal
	// finishing ends Run.
	finishing context.Context
	finish    context.CancelFunc
	// size is how many subjects the target was last seen to have.
	size atomic.Uint64

	// unseen says that copies were confirmed since the source was last looked at.
	unseen atomic.Bool

	// sweeping makes sweeps and looks take turns, and guards swept.
	sweeping sync.Mutex
	// swept is how many messages each end had lost when the last sweep began.
	swept [2]uint64
}

// New sweeps a store at once, which may be too full for the next object.
func New(ctx context.Context, b Buckets) *Sweeper {
	t := &Sweeper{Buckets: b, wake: wake.New()}
	t.finishing, t.finish = context.WithCancel(context.Background())
	t.claimed, t.others = map[string]bool{}, map[string]string{}
	if t.isStore() {
		t.warn(ctx, t.readOthers(ctx))
		t.warn(ctx, t.sweep(ctx, nothingInFlight))
		t.swept = [2]uint64{} // what is yet to be copied may show more to be stale
	}
	return t
}

// Finish sweeps once more when a single pass has copied everything.
func (t *Sweeper) Finish(ctx context.Context) error {
	t.finish()
	err := t.sweep(ctx, nothingInFlight)
	t.warn(ctx, err)
	return err
}

// Confirmed hears of the last of some copies that the target has stored.
func (t *Sweeper) Confirmed(subject string, bare bool) {
	if bare && t.isChunk(subject) {
		t.claim(subject)
	}
	t.unseen.Store(true)
	t.wake.Raise()
}

// look asks for the source's state, and notes in the checkpoint whether it has been emptied.
// No message from sequence unemptiedFrom on went that way.
func (t *Sweeper) look(ctx context.Context) (source *js.StreamInfo, unemptiedFrom uint64, err error) {
	t.unseen.Store(false)
	if source, err = t.Flow.Source.Current(ctx); err != nil {
		t.unseen.Store(true)
		return nil, 0, fmt.Errorf("source: %w", err)
	}
	t.Amend(func(c *checkpoint.Checkpoint) {
		c.Unemptied.See(source.State.FirstSeq, source.State.LastSeq)
		unemptiedFrom = c.Unemptied.From
	})
	return source, unemptiedFrom, nil
}

// lookIfCopied keeps the checkpoint fit for the next start's sweep.
func (t *Sweeper) lookIfCopied(ctx context.Context) {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	if t.unseen.Load() {
		_, _, _ = t.look(ctx) // without it, that sweep only purges less
	}
}

// Close is for the end of an attempt, once Run has returned.
func (t *Sweeper) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastLookTime)
	defer cancel()
	t.lookIfCopied(ctx)
}

// Run sweeps a store whenever either end has lost messages. Keys are swept
// once: a flow that is running copies a deletion long before its record is purged.
// A single pass leaves keys to Finish.
func (t *Sweeper) Run(ctx context.Context, singlePass bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.finishing, cancel)()
	if !t.isStore() {
		if !singlePass {
			t.warn(ctx, t.sweep(ctx, t.awaitCopies))
		}
		for backoff.Sleep(ctx, idleInterval) == nil {
			t.lookIfCopied(ctx)
		}
		return
	}
	for quiet, failures := idleInterval, 0; ; {
		select {
		case <-t.wake:
			quiet = 4 * purgeDelay
		case <-time.After(quiet):
			quiet = min(2*quiet, idleInterval)
		case <-ctx.Done():
		}
		if backoff.Sleep(ctx, purgeDelay) != nil {
			return
		}
		began, waited := time.Now(), time.Duration(0)
		err := t.sweep(ctx, func(ctx context.Context, seq uint64) error {
			defer func(from time.Time) { waited += time.Since(from) }(time.Now())
			return t.awaitCopies(ctx, seq)
		})
		// A small store's sweep is all round trips, and costs nothing to repeat.
		rest := min(restFactor*(time.Since(began)-waited), time.Duration(t.size.Load())*time.Millisecond, maxRest)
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
func (t *Sweeper) warn(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, connector.ErrUnreachable) {
		t.Log.Warn("what was purged from the source bucket is still on the target", "error", err)
	}
}

// catchUp returns once no copy is on its way of a source message up to seq.
type catchUp func(ctx context.Context, seq uint64) error

func nothingInFlight(context.Context, uint64) error { return nil }

func (t *Sweeper) awaitCopies(ctx context.Context, seq uint64) error {
	for t.Floor() < seq {
		if err := backoff.Sleep(ctx, purgeDelay/2); err != nil {
			return err
		}
	}
	return nil
}

// sweep compares the buckets, unless the streams' counts show that there is nothing to find.
func (t *Sweeper) sweep(ctx context.Context, await catchUp) error {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	source, _, err := t.look(ctx)
	if err != nil {
		return err
	}
	if err := await(ctx, source.State.LastSeq); err != nil {
		return err
	}
	target, err := t.Flow.Target.Current(ctx)
	if err != nil {
		return err
	}
	t.size.Store(target.State.NumSubjects)
	lost := [2]uint64{resume.Removed(source), resume.Removed(target)}
	if lost == t.swept || target.State.Msgs == 0 {
		return nil
	}
	// Every overwrite removes a message from a bucket of keys. A first fill is spared the comparison for that.
	justFilled := t.Flow.Target.Info.State.Msgs == 0 && source.State.NumSubjects == target.State.NumSubjects
	if t.isStore() || lost[0] > 0 && !justFilled {
		if err := (&comparison{Sweeper: t}).run(ctx, await); err != nil {
			return err
		}
	}
	t.swept = lost
	return nil
}
