package migrate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/replicator"
)

const (
	// verifyWidth ordinary flows are verified at once, and share verifyAhead bytes of reading ahead at each end.
	verifyWidth = 8
	verifyAhead = 48 << 20
	// An end is read ahead by nearAhead, and by what a link of linkRate bytes a second holds.
	nearAhead = 4 << 20
	linkRate  = 512 << 20
	// maxBare bounds what is remembered of messages that can only be known by their content.
	maxBare      = 1 << 16
	pollInterval = 100 * time.Millisecond
	// copyWait is the default wait for an ordinary flow.
	copyWait = 3 * time.Second
	// floorInterval is a little more than a running flow can take to save its floor.
	floorInterval = 6 * time.Second
)

// DefaultWait stands for the wait that suits each flow.
const DefaultWait time.Duration = -1

// Verify compares what each flow selects, up to its source's present end, with its target.
// It waits for copies that are still to come until none has come within wait, and as long for a replica to follow a removal.
func (j *Job) Verify(ctx context.Context, wait time.Duration) ([]Report, error) {
	flows, err := replicator.Flows(ctx, j.Config)
	if err != nil {
		return nil, err
	}
	reports := make([]Report, len(flows))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range flows {
		flow, report := &flows[i], &reports[i]
		*report = newReport(flow)
		if !betweenStreams(flow) {
			report.NotApplicable = "only a flow from one stream to another can be verified"
			continue
		}
		group.Go(func() error {
			isReplica, err := j.verifyIfReplica(ctx, flow, report, wait)
			if !isReplica && err == nil {
				v := &verifier{job: j, Report: report, timeout: wait, ahead: verifyAhead / min(len(flows), verifyWidth)}
				err = holding(ctx, j.verifying, 1, func() error { return v.run(ctx, flow) })
			}
			report.conclude(err)
			return nil
		})
	}
	_ = group.Wait() // each report has its own error
	return reports, ctx.Err()
}

// verifier walks both streams side by side. Copies stand in the order of their
// originals, so each copy says how far the source is to be read.
type verifier struct {
	*pair
	*Report
	job     *Job
	timeout time.Duration
	ahead   int

	// head is the oldest source message that is not accounted for; nil at the end.
	head *connector.Message
	pull func() (*connector.Message, error, bool)
	// sourceAt is the source sequence of the last copy that was in its place, and targetAt where that was.
	sourceAt, targetAt uint64
	// readTo is the last target sequence that has been dealt with.
	readTo uint64
	// counted is how much of the job's progress is this flow's.
	counted, expected uint64

	// unclaimed holds large messages of the target that have no provenance header, and owed
	// large ones of the source that were found missing: either may turn up out of place.
	unclaimed, owed map[content][]uint64
	// replayedSeqs holds the source sequences that a replay has brought, and missing those that are counted as missing.
	replayedSeqs, missing seqSet
	// unselectedLookups counts the originals that were asked for, to tell one that is gone from one that is not selected.
	unselectedLookups int
	witness           witness
	repeats
	keys
	excuses
}

func (v *verifier) run(ctx context.Context, flow *config.Flow) (err error) {
	if v.pair, err = v.job.openPair(ctx, flow); err != nil {
		return err
	}
	// What that flow has taken off a queue would not show as missing.
	if err := durable.CheckOwner(v.saved, v.site, &v.flow, v.source.info); err != nil && !v.job.AnyNames && v.source.info.Config.Retention != js.LimitsPolicy {
		return err
	}
	if v.timeout == DefaultWait {
		v.timeout = copyWait
	}
	v.Flow, v.Through = v.flow.Name, v.source.info.State.LastSeq
	v.unclaimed, v.owed = map[content][]uint64{}, map[content][]uint64{}
	v.replayedSeqs, v.missing, v.held, v.claimed = seqSet{}, seqSet{}, seqSet{}, seqSet{}
	v.askedAt, v.targetHasConsumers = time.Now(), v.target.info.State.Consumers > 0
	v.readTo = max(v.target.info.Config.FirstSeq, 1) - 1
	if v.source.Conn == v.target.Conn { // a server drops a connection that has too much waiting
		v.ahead /= 2
	}
	first, err := v.firstSelected(ctx)
	if err != nil {
		return err
	}
	v.expected = v.Through + 1 - min(first, v.Through+1)
	v.job.total.Add(v.expected)
	defer func() { v.job.done.Add(v.expected - v.counted) }()

	var stop func()
	v.pull, stop = iter.Pull2(v.originals(ctx, first))
	defer stop()
	if err := v.next(ctx); err != nil {
		return err
	}
	v.openBucket()
	if err := v.readTarget(ctx); err != nil {
		return err
	}
	v.passedAt = time.Time{}
	if err := v.passOver(ctx, v.Through+1); err != nil {
		return err
	}
	if err := v.findRepeats(ctx); err != nil {
		return err
	}
	if err := v.compareKeys(ctx); err != nil {
		return err
	}
	if err := v.checkSkipped(ctx); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if err := v.checkReader(ctx, first); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	return v.nameDeadLetters(ctx)
}

// checkSkipped fails a target whose flow has recorded that it left messages out, where the walk has taken those for consumed or sampled out.
func (v *verifier) checkSkipped(ctx context.Context) error {
	if v.Missing > 0 || v.Unjudged[consumed]+v.Unjudged[sampled] == 0 {
		return nil
	}
	why, err := resume.StillSkipped(ctx, v.source.opened(), v.saved, v.flow.FilterSubject)
	if why != "" {
		v.Unfit = append(v.Unfit, why)
	}
	return err
}

// refresh asks for the state of both streams.
func (v *verifier) refresh(ctx context.Context) error {
	if err := v.target.refresh(ctx); err != nil {
		return fmt.Errorf("target: %w", err)
	}
	if err := v.source.refresh(ctx); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	v.askedAt = time.Now()
	return nil
}

// checkReader has the server confirm what was read of the source, from sequence first on.
func (v *verifier) checkReader(ctx context.Context, first uint64) error {
	if err := v.witness.checkSamples(ctx, &v.source); err != nil {
		return err
	}
	if err := v.source.refresh(ctx); err != nil {
		return err
	}
	if v.flow.FilterSubject != "" {
		return nil
	}
	return v.witness.checkCount(&v.source, first, v.Through)
}

// aheadAt is how far to read ahead at an end. The end that is quicker, or nearer,
// always has to wait for the other, and fills whatever it is allowed.
func (v *verifier) aheadAt(e *end) int { return min(v.ahead, e.linkHolds()) }

func (e *end) linkHolds() int { return nearAhead + int(e.roundTrip.Seconds()*linkRate) }

func (v *verifier) originals(ctx context.Context, first uint64) iter.Seq2[*connector.Message, error] {
	source := v.source // this runs beside the rest, which refreshes its own
	return func(yield func(*connector.Message, error) bool) {
		err := source.scan(ctx, connector.Range{Filter: v.flow.FilterSubject, From: first, Ahead: v.aheadAt(&source)}, v.Through, func(m *connector.Message) error {
			if !yield(m, nil) {
				return errStop
			}
			return nil
		})
		if err != nil {
			yield(nil, fmt.Errorf("source: %w", err))
		}
	}
}

// next moves head to the next message that the flow would copy.
func (v *verifier) next(ctx context.Context) (err error) {
	for {
		v.head, err, _ = v.pull()
		if v.head == nil {
			return err
		}
		v.witness.see(v.head)
		if done := v.expected - (v.Through - v.head.Position.Seq); done-v.counted >= 256 {
			v.job.done.Add(done - v.counted)
			v.counted = done
		}
		loops, err := v.loops(ctx, v.head)
		switch {
		case err != nil:
			return fmt.Errorf("target: %w", err)
		case loops:
			v.Unjudged[cameFromThere]++
		default:
			return nil
		}
	}
}

// readTarget reads what the target held at the start, and then what arrives while copies are owed.
func (v *verifier) readTarget(ctx context.Context) error {
	ahead := v.aheadAt(&v.target)
	for late, moved := false, time.Now(); ; late = true {
		last, before := v.target.info.State.LastSeq, v.head
		err := v.target.scan(ctx, connector.Range{Filter: v.cover, From: v.readTo + 1, Ahead: ahead}, last, func(m *connector.Message) error {
			v.vacant += m.Position.Seq - v.readTo - 1
			v.readTo, v.passedAt = m.Position.Seq, m.Time
			matched := v.Matched + v.Altered
			if err := v.see(ctx, m, late); err != nil {
				return err
			}
			if err := v.noteKey(ctx, m, v.Matched+v.Altered > matched); err != nil {
				return err
			}
			if late && v.head == nil {
				return errStop
			}
			return nil
		})
		if err != nil || v.head == nil {
			return err
		}
		v.vacant += last - min(last, v.readTo)
		v.readTo = max(last, v.readTo)
		if !late || v.head != before {
			moved = time.Now()
		}
		// A floor speaks for a target that was asked about after it.
		if late && v.saved.Confirmed.Target == v.targetID && v.saved.Floor >= v.Through || time.Since(moved) >= v.patience() {
			return nil
		}
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return err
		}
		floor := v.saved.Floor
		if err := v.refreshFloor(ctx); err != nil {
			return fmt.Errorf("source: %w", err)
		}
		if v.saved.Floor > floor {
			moved = time.Now()
		}
		if err := v.refresh(ctx); err != nil {
			return err
		}
	}
}

// patience is how long to wait for a sign of progress. Where copies do not show it, only the floor does.
func (v *verifier) patience() time.Duration {
	onlyFloorShows := v.flow.Samples() || v.target.info.Config.Retention != js.LimitsPolicy
	if onlyFloorShows && v.saved.Source != "" && v.timeout > 0 {
		return max(v.timeout, floorInterval)
	}
	return v.timeout
}

func (v *verifier) refreshFloor(ctx context.Context) error {
	if v.durable == nil {
		return nil
	}
	info, err := v.source.Consumer(ctx, v.durable.Name)
	if saved := durable.Position(info); saved.Source == v.sourceID {
		v.saved = saved
	}
	return err
}

// nameDeadLetters says which of the missing messages were set aside.
func (v *verifier) nameDeadLetters(ctx context.Context) error {
	if v.Missing == 0 || v.flow.DeadLetter == nil {
		return nil
	}
	err := deadletter.Each(ctx, &v.flow, v.job.conns, func(l deadletter.Letter) error {
		for i := range v.Differences {
			if d := &v.Differences[i]; d.Kind == Missing && d.SourceSeq == l.Position.Seq && l.Identity == v.sourceID {
				d.Detail = "set aside as a dead letter: " + l.Cause
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, context.Canceled) {
		v.job.log.Warn("the dead letters cannot be read", "stream", v.flow.Stream, "error", err)
	}
	return nil
}
