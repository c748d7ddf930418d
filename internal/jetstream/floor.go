package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

func newEpoch() string { return rand.Text()[:8] }

// findFloor settles what the source alone knows of the flow's position: from
// the durable, from this process's memory, or at a first start from the settings.
func (r *reader) findFloor(ctx context.Context) error {
	stored, err := r.loadStored(ctx)
	if err != nil {
		return err
	}
	remembered, consumer := r.Checkpoint(), r.durable.Consumer
	c, overtaken := resume.Newer(stored, remembered)
	switch {
	case c.Guessed && r.env.Flow.StartSequence > c.First: // the first start was refused, and this is the remedy
		c, err = r.firstStart(ctx)
	case c.Source != "":
	case consumer != nil:
		c, err = r.takeOver(ctx)
	default:
		c, err = r.firstStart(ctx)
	}
	if err != nil {
		return err
	}

	// What was quiet under another filter is not now, and a queue's quiet stretch may hold schedules.
	if r.how == byDurable || consumer != nil && !r.durable.HasFilter(consumer) {
		c.QuietFrom = 0
	}
	was := c.Floor
	c, wentBack, err := resume.CheckFloor(ctx, r.stream, r.env.Flow.FilterSubject, c, stored, newEpoch())
	if err != nil {
		return err
	}
	if wentBack {
		r.env.Logger.Warn("the source stream was recreated or restored", "was_at", was, "going_on_after", c.Floor)
		r.missedTo = 0
	}
	if state := &r.stream.Info.State; plan.SameKindOfBucket(&r.env.Flow) {
		c.Unemptied.See(state.FirstSeq, state.LastSeq)
	}
	if err := r.noteWidening(ctx, &c); err != nil {
		return fmt.Errorf("looking for older messages that filter_subject selects: %w", err)
	}
	c.Owner = durable.OwnerOf(r.env.Site, &r.env.Flow)
	r.Amend(func(position *checkpoint.Checkpoint) { *position = c })
	if overtaken && !wentBack && r.keepsDurable && r.how != byDurable {
		r.overtakenAt = time.Now()
		return resume.Competitor(c.Floor)
	}

	r.start, r.trusted = connector.Start{Exact: remembered.Source != ""}, c.Floor
	if !r.keepsDurable || consumer != nil {
		return nil
	}
	if remembered.Source != "" {
		r.env.Logger.Warn("making the flow's consumer again", "consumer", durable.Name(&r.env.Flow))
		r.opts.Observer.ConsumerRecreated()
	}
	return r.durable.Create(ctx, c)
}

// noteWidening records in c, and logs, that the filter selects messages which the flow has passed.
func (r *reader) noteWidening(ctx context.Context, c *checkpoint.Checkpoint) (err error) {
	filter, consumer := r.env.Flow.FilterSubject, r.durable.Consumer
	if r.stream.Info.Config.Retention == js.WorkQueuePolicy { // all that it holds is read
		return nil
	}
	if consumer != nil && !r.durable.HasFilter(consumer) {
		found, err := resume.FindSkipped(ctx, r.stream, *c, jsapi.Filters(consumer), filter)
		if err != nil {
			return err
		}
		c.Skipped = cmp.Or(found, c.Skipped)
	}
	said := r.skipped
	r.skipped, err = resume.StillSkipped(ctx, r.stream, *c, filter)
	if r.skipped != "" && r.skipped != said {
		r.env.Logger.Warn(r.skipped, "remedy", resume.SkippedRemedy)
	}
	return err
}

// loadStored reads the durable, if the flow has any business with one.
func (r *reader) loadStored(ctx context.Context) (stored resume.Stored, err error) {
	limits := r.stream.Info.Config.Retention == js.LimitsPolicy
	if r.opts.Transient && !r.keepsDurable || r.env.Flow.Ephemeral && limits {
		return stored, nil
	}
	if err := r.durable.Load(ctx); err != nil || r.durable.Consumer == nil {
		return stored, err
	}
	consumer := r.durable.Consumer
	if err := durable.CheckOwner(durable.Position(consumer), r.env.Site, &r.env.Flow, r.stream.Info); err != nil {
		return stored, err
	}
	if r.how != byDurable {
		stored.Passed = durable.AckedThrough(consumer)
	} else if consumer.NumWaiting > 0 { // two readers would each get a part of the queue
		return stored, errSecondReader(consumer.Name)
	}
	stored.Checkpoint, err = durable.Parse(consumer)
	return stored, err
}

func errSecondReader(consumer string) error {
	return fmt.Errorf("%w, or was until a few seconds ago: it reads consumer %s too. If it copies to another target, give this flow another name", connector.ErrRival, consumer)
}

// firstStart applies the start settings.
func (r *reader) firstStart(ctx context.Context) (checkpoint.Checkpoint, error) {
	flow, info := &r.env.Flow, r.stream.Info
	first, err := uint64(1), error(nil)
	switch {
	case flow.StartAtEnd:
		first = info.State.LastSeq + 1
	case flow.StartSequence > 0:
		first = flow.StartSequence
	case flow.StartDelta > 0:
		first, err = r.stream.SeqAt(ctx, info, r.clock.at(time.Now()).Add(-flow.StartDelta))
	case !flow.StartTime.IsZero():
		first, err = r.stream.SeqAt(ctx, info, flow.StartTime)
	}
	if r.how == byDurable && info.Config.Retention == js.WorkQueuePolicy && first > max(info.State.FirstSeq, 1) {
		err = errors.New("a work queue is read from its start, or the messages before would be acked without a copy; remove the flow's start setting")
	}
	return resume.StartingAt(r.stream, first), err
}

// takeOver goes on from a durable that Choria Stream Replicator made.
func (r *reader) takeOver(ctx context.Context) (checkpoint.Checkpoint, error) {
	consumer := r.durable.Consumer
	first, err := durable.FirstOf(ctx, r.api, r.stream.Info, consumer)
	floor := min(durable.AckedThrough(consumer), r.stream.Info.State.LastSeq)
	// What retention has removed since makes a time seem later than it was.
	if consumer.Delivered.Consumer > 0 {
		first = min(first, floor+1)
	}
	r.env.Logger.Info("taking over an existing consumer", "consumer", consumer.Name, "after", floor)
	return checkpoint.Checkpoint{Source: r.stream.ID, First: max(first, 1), Floor: floor}, err
}

// StartAt implements [connector.StreamReader].
func (r *reader) StartAt(ctx context.Context, start connector.Start) error {
	start.Exact = start.Exact || r.start.Exact
	r.start, r.trusted = start, min(r.trusted, start.Checkpoint.Floor)
	r.Amend(func(c *checkpoint.Checkpoint) { *c = start.Checkpoint })
	return r.Save(ctx)
}

// Saved implements [connector.StreamReader].
func (r *reader) Saved(ctx context.Context) (checkpoint.Checkpoint, error) {
	if !r.keepsDurable {
		return checkpoint.Checkpoint{}, nil
	}
	consumer, err := r.api.Consumer(ctx, durable.Name(&r.env.Flow))
	switch {
	case consumer == nil:
		return checkpoint.Checkpoint{}, err
	case consumer.Config.MaxAckPending == 1: // it is moved, not read
		return durable.Position(consumer), nil
	}
	return durable.Parse(consumer)
}

// Save implements [connector.StreamReader].
func (r *reader) Save(ctx context.Context) error { return r.save(ctx, true) }

// save moves the durable, and saves the checkpoint if that is due or all is asked for.
func (r *reader) save(ctx context.Context, all bool) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	c := r.Checkpoint()
	if r.keepsDurable {
		return r.durable.Save(ctx, c, all)
	}

	// A flow without a durable shows on its temporary consumer what other flows need to find a loop.
	shown := checkpoint.Checkpoint{Source: c.Source, First: c.First, Confirmed: checkpoint.Confirmation{Target: c.Confirmed.Target}, Reaches: c.Reaches}
	feed := r.feed.Load()
	if feed == nil || !r.isVisible() || shown.Confirmed.Target == "" || shown == r.shown {
		return nil
	}
	if err := feed.Label(ctx, checkpoint.Key, shown.String()); err != nil {
		return fmt.Errorf("labelling the flow's consumer: %w", err)
	}
	r.shown = shown
	return nil
}

// isVisible reports whether the flows that write this flow's source can read its checkpoint.
func (r *reader) isVisible() bool { return r.keepsDurable || !r.env.Once && !r.env.DryRun }
