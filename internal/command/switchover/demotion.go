package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// readersAtOnce bounds the streams that are being read, and so the memory.
const readersAtOnce = 4

// Demotion is the plan for making the flows' targets replicas, and then what has come of it.
type Demotion struct {
	Streams []*Outcome `json:"streams"`

	job     *Job
	targets []*demoted
	readers *semaphore.Weighted
}

// demoted is one stream of a demotion.
type demoted struct {
	*pair
	// held is the stream to be deleted, or nil if there is none.
	held   *jsapi.Described
	origin *jsapi.Described
	fork   fork
}

// PlanDemotion finds where each target parted from its source. It changes nothing.
func (j *Job) PlanDemotion(ctx context.Context) (*Demotion, error) {
	pairs, err := j.findPairs(ctx, func(*js.StreamConfig) bool { return true })
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(pairs, func(p *pair) bool { return !p.onlyAtTarget }) {
		return nil, errors.New("no stream of the source matches")
	}
	d := &Demotion{job: j, readers: semaphore.NewWeighted(readersAtOnce)}
	for _, pair := range pairs {
		d.targets = append(d.targets, &demoted{pair: pair})
		d.Streams = append(d.Streams, &pair.Outcome)
	}
	forEach(j, "streams compared", d.targets, func(t *demoted) { t.refuse(d.assess(ctx, t)) })
	return d, ctx.Err()
}

// Err is nil only if nothing was refused and nothing has failed.
func (d *Demotion) Err() error { return verdict(d.Streams) }

func (d *Demotion) assess(ctx context.Context, t *demoted) (err error) {
	if t.held, err = t.inspectTarget(ctx); err != nil {
		return err
	}
	if t.onlyAtTarget {
		t.leaveAlone()
		return nil
	}
	if t.origin, err = t.inspectSource(ctx); err != nil {
		return err
	}
	t.Action, t.Messages, t.LastSequence = Demote, t.origin.State.Msgs, t.origin.State.LastSeq
	if t.held == nil {
		return nil
	}

	source, target := streamlog.On(t.source, t.origin.StreamInfo), streamlog.On(t.target, t.held.StreamInfo)
	if streamlog.AreOne(source, target) {
		return errors.New("both ends are one stream")
	}
	if state, err := replica.StateOf(&t.origin.Config); err == nil && state.Source == target.ID {
		return errors.New("the flow's source is a replica of this very stream; promote it first, with sr cutover")
	}
	if follows, err := followsSource(ctx, source, target); follows || err != nil {
		if state, _ := replica.StateOf(&t.held.Config); state.Phase == replica.Standby {
			t.Action = Keep
		}
		t.held = nil // a fill that was cut short has nothing to save
		return err
	}

	held, err := observe(ctx, t.target, t.held)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	published, err := held.lastPublish(ctx, d.job.settle)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	if err := d.awaitStill(ctx, held, published); err != nil {
		return err
	}
	return d.compare(ctx, t)
}

// leaveAlone is for a stream that has no successor, such as one that was made just before a failover.
func (t *demoted) leaveAlone() {
	if t.held != nil {
		t.Messages, t.LastSequence = t.held.State.Msgs, t.held.State.LastSeq
	}
	t.Action, t.held = Keep, nil
	t.warn(fmt.Sprintf("the flow finds no such stream at its source, so this one is left as it is, and nothing is saved of its %s", finding.Count(t.Messages, "message")))
}

func followsSource(ctx context.Context, source, target connector.Stream) (bool, error) {
	if !replica.Is(&target.Info.Config) {
		return false, nil
	}
	state, err := replica.StateOf(&target.Info.Config)
	if err != nil {
		return false, err
	}
	err = replica.CheckLineage(ctx, source, target, state)
	if _, isLost := errors.AsType[*replica.LostError](err); isLost {
		return false, nil
	}
	return !replica.IsBeingPromoted(&target.Info.Config), err
}

// awaitStill fails if a stream is still written to.
func (d *Demotion) awaitStill(ctx context.Context, held *activity, published use) error {
	errWritten := func(what string) error {
		return fmt.Errorf("it is still written to: %s; move its publishers to the source, and leave it alone for %v", what, d.job.settle)
	}
	left := time.Until(published.at.Add(d.job.settle))
	switch {
	case left <= 0:
		return nil
	case left > DefaultSettle:
		return errWritten(published.String())
	}
	if err := backoff.Sleep(ctx, left); err != nil {
		return err
	}
	now, err := held.stream.Inspect(ctx)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	count, _, err := (&activity{stream: held.stream, info: now}).publishedFrom(ctx, held.info.State.LastSeq+1)
	if count > 0 {
		return errWritten("it has just taken " + finding.Count(count, "message"))
	}
	return err
}

func (d *Demotion) compare(ctx context.Context, t *demoted) (err error) {
	if err := d.readers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.readers.Release(1)
	if t.fork, err = findFork(ctx, opened{t.target, t.held}, opened{t.source, t.origin}); err != nil {
		return err
	}
	t.Saved = t.fork.after
	if t.fork.doubtful > 0 {
		t.warn(fmt.Sprintf("for %d of the messages to be saved, the new primary has removed whatever it had under the same sequence, so it may have had them too; look at them before a replay", t.fork.doubtful))
	}
	return nil
}

// Apply carries the plan out, unless a stream was refused. It appends to the file at path. The error includes [Demotion.Err].
func (d *Demotion) Apply(ctx context.Context, path string) error {
	if err := d.Err(); err != nil {
		return errors.Join(err, errors.New("nothing was demoted"))
	}
	archive, err := deadletter.OpenArchive(ctx, path)
	if err != nil {
		return fmt.Errorf("--save: %w", err)
	}

	// All are shut first, or one that sources another would take that one's messages again from the new replica.
	doomed := only(d.targets, func(t *demoted) bool { return t.held != nil })
	forEach(d.job, "streams shut", doomed, func(t *demoted) { t.fail(t.shut(ctx)) })
	forEach(d.job, "streams saved", doomed, func(t *demoted) {
		if t.Error == "" {
			t.fail(d.saveAndDelete(ctx, t, archive))
		}
	})

	cleared := only(d.targets, func(t *demoted) bool { return t.Action == Demote && t.Error == "" })
	var flows []config.Flow
	for _, t := range cleared {
		flows = append(flows, t.flow)
	}
	for i, err := range d.job.copyOnce(ctx, flows) {
		cleared[i].fail(err)
		cleared[i].Done = err == nil
	}
	return d.Err()
}
