package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
)

// findFloor settles what the source alone knows of the flow's position: from
// the durable, from this process's memory, or at a first start from the settings.
func (r *reader) findFloor(ctx context.Context) error {
	if err := r.loadDurable(ctx); err != nil {
		return err
	}
	saved, err := bookmarkOf(r.durable)
	if err != nil {
		return err
	}
	mark := r.bookmark()
	remembered := mark.Source != ""
	switch {
	case saved != nil && (saved.Source != mark.Source || saved.Epoch != mark.Epoch || saved.Floor >= mark.Floor):
		mark = *saved
	case remembered:
	case r.durable != nil:
		mark, err = r.takeOver(ctx)
	default:
		mark, err = r.firstStart(ctx)
	}
	if err != nil {
		return err
	}

	if r.durable != nil && !r.hasFilter(r.durable) {
		mark.QuietFrom = 0 // it was quiet for another filter
	}
	last, changed, err := r.locateFloor(ctx, mark)
	if err != nil {
		return err
	}
	if changed {
		r.env.Logger.Warn("the source stream was recreated or restored", "was_at", mark.Floor, "going_on_after", last.Seq)
		mark.Source, mark.Epoch, mark.Floor, mark.Last, mark.First = r.id, newEpoch(), last.Seq, last, min(mark.First, last.Seq+1)
		r.missedTo, mark.QuietFrom, mark.unanchoredFrom = 0, 0, 0
	} else if r.durable != nil && r.how != byDurable {
		if passed := min(ackedThrough(r.durable), r.info.State.LastSeq); passed > mark.Floor {
			mark.Floor, mark.QuietFrom, mark.unanchoredFrom = passed, 0, cmp.Or(mark.unanchoredFrom, mark.Floor+1)
		}
	}
	r.edit(func(b *bookmark) { *b = mark })

	// A queue's acks are its floor. Whatever it still holds is owed to the target.
	r.at = point{Seq: mark.Floor}
	if r.info.Config.Retention != js.LimitsPolicy && r.how == byDurable {
		r.at = point{Seq: min(mark.Floor, mark.First-1)}
	}
	r.floorIsExact = remembered
	if r.keepsDurable && r.durable == nil {
		if remembered {
			r.env.Logger.Warn("making the flow's consumer again", "consumer", DurableName(&r.env.Flow))
			r.opts.Observer.ConsumerRecreated()
		}
		return r.createDurable(ctx)
	}
	return nil
}

// noteNewest is for [bookmark.pass], since a marker is committed in place of the messages before it.
func (r *reader) noteNewest(msgs []connector.Message) {
	for i := len(msgs) - 1; i >= 0; i-- {
		if m := &msgs[i]; m.Kind != connector.Marker {
			r.mu.Lock()
			r.newest = point{Seq: m.Position.Seq, Millis: m.Time.UnixMilli()}
			r.mu.Unlock()
			return
		}
	}
}

func newEpoch() string { return rand.Text()[:8] }

// firstStart applies the start settings.
func (r *reader) firstStart(ctx context.Context) (bookmark, error) {
	flow, state := &r.env.Flow, r.info.State
	first, err := uint64(1), error(nil)
	switch {
	case flow.StartAtEnd:
		first = state.LastSeq + 1
	case flow.StartSequence > 0:
		first = flow.StartSequence
	case flow.StartDelta > 0:
		first, err = r.stream.SeqAt(ctx, r.info, r.sourceTime(time.Now()).Add(-flow.StartDelta))
	case !flow.StartTime.IsZero():
		first, err = r.stream.SeqAt(ctx, r.info, flow.StartTime)
	}
	if r.how == byDurable && r.info.Config.Retention == js.WorkQueuePolicy && first > max(state.FirstSeq, 1) {
		return bookmark{}, errors.New("a work queue is read from its start, or the messages before would be acked without a copy; remove the flow's start setting")
	}
	mark := bookmark{Source: r.id, First: first, Floor: min(max(first, state.FirstSeq)-1, state.LastSeq), Guessed: true}
	if mark.Floor == state.LastSeq && state.Msgs > 0 {
		mark.Last = point{Seq: state.LastSeq, Millis: state.LastTime.UnixMilli()}
	}
	return mark, err
}

// takeOver goes on from a durable that Choria Stream Replicator made.
func (r *reader) takeOver(ctx context.Context) (bookmark, error) {
	cfg := r.durable.Config
	first, err := uint64(1), error(nil)
	switch cfg.DeliverPolicy {
	case js.DeliverAllPolicy:
	case js.DeliverByStartSequencePolicy:
		first = cfg.OptStartSeq
	case js.DeliverByStartTimePolicy:
		first, err = r.stream.SeqAt(ctx, r.info, *cfg.OptStartTime)
	default:
		first, err = r.stream.SeqAt(ctx, r.info, r.durable.Created)
	}
	floor := min(ackedThrough(r.durable), r.info.State.LastSeq)
	// What retention has removed since makes a time seem later than it was.
	if r.durable.Delivered.Consumer > 0 {
		first = min(first, floor+1)
	}
	r.env.Logger.Info("taking over an existing consumer", "consumer", r.durable.Name, "after", floor)
	return bookmark{Source: r.id, First: max(first, 1), Floor: floor}, err
}

// ackedThrough is the sequence up to which a consumer has nothing left to do.
func ackedThrough(c *js.ConsumerInfo) uint64 {
	switch {
	case c.NumAckPending == 0:
		return c.Delivered.Stream
	case c.Config.MaxAckPending == 1: // the ack floor is 0 until the first ack, wherever it started
		return max(c.Delivered.Stream, 1) - 1
	}
	return c.AckFloor.Stream
}

// verdict is what the target says of the flow's position.
type verdict struct {
	at     point
	anchor anchor
	// back says that the floor is not to be believed where it is above at.
	back bool
	// first replaces the flow's first sequence, unless it is 0.
	first uint64
	// exact says that at is a copy's own.
	exact bool
}

// settle moves the reader to where the target stands. It is saved before
// anything is written, so that the next process comes to the same verdict.
func (r *reader) settle(ctx context.Context, v verdict) error {
	if v.back || v.at.compare(r.at) > 0 {
		r.at = v.at
	}
	r.floorIsExact = r.floorIsExact || v.exact
	r.edit(func(b *bookmark) {
		if v.first > 0 {
			b.First = v.first
		}
		if v.back {
			b.Epoch = newEpoch()
		}
		if floor := v.at.whole(); v.back || floor > b.Floor {
			if b.Floor, b.Last, b.QuietFrom = floor, v.at, 0; v.at.Part > 0 {
				b.Last = point{Seq: floor}
			}
		}
		b.Anchor, b.Guessed, b.unanchoredFrom = v.anchor, false, 0
		if b.Anchor.Passed = 0; b.Floor > b.Anchor.Copied.Seq {
			b.Anchor.Passed = b.Floor
		}
	})
	return r.save(ctx, true)
}
