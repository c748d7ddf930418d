package driver

import (
	"context"
	"fmt"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

// Checkpoints is the part of a [connector.StreamReader] that a writer needs while it writes.
type Checkpoints interface {
	Checkpoint() checkpoint.Checkpoint
	Saved(ctx context.Context) (checkpoint.Checkpoint, error)
	Amend(change func(*checkpoint.Checkpoint))
	Save(ctx context.Context) error
}

// Fence makes the reads by which a writer finds competing writers, and its own copies.
type Fence struct {
	Flow     *resume.Flow
	Source   Checkpoints
	Decision resume.Decision
	History  *resume.History
	// TargetTime is a time on the target's clock, in Unix ms, that is not earlier than the call.
	TargetTime func() int64

	prefix string
	body   provenance.BodyRules
	// announced is the last bare message whose sequence this attempt has saved, and inDoubt one that an earlier attempt had.
	announced, inDoubt uint64
	// allInDoubt says that bare copies were sent unannounced. It lasts until a message has come that is not on the target.
	allInDoubt bool
}

func (f *Fence) begin(copies *Copies, prefix string) ingest.Start {
	confirmed := f.Decision.Checkpoint.Confirmed
	f.prefix, f.inDoubt, f.allInDoubt = prefix, confirmed.Bare, !confirmed.Announces
	f.body = copies.Encoder.Body
	copies.round, copies.previous = confirmed.Round, f.Decision.Previous
	return f.Decision.Start
}

// isMine reports whether a batch is this attempt's. An earlier attempt's copies may
// still be on their way, on the link or in the stream's queue, and are fenced off like anybody's.
func (f *Fence) isMine(batch string) bool { return strings.HasPrefix(batch, f.prefix) }

// hasPart reports whether m is a part, of a message that was split, that the target has already.
func (f *Fence) hasPart(m *connector.Message) bool {
	after := f.Decision.After
	return m.Part > 0 && m.Position.Seq == after.Seq && m.Part <= after.Part
}

func (f *Fence) confirm(stored ingest.Confirm, last checkpoint.Point, subject string, sizeLimit int) {
	now := f.TargetTime()
	f.Source.Amend(func(c *checkpoint.Checkpoint) {
		confirmed := &c.Confirmed
		confirmed.After = max(confirmed.After, stored.TargetSeq)
		confirmed.Copied, confirmed.Millis, confirmed.Limit = last, now, sizeLimit
		if stored.Batch != "" {
			confirmed.Batch, confirmed.Subject = stored.Batch, subject
		}
		confirmed.Announces = confirmed.Announces || !f.allInDoubt && f.Flow.Source.Durable
	})
}

// survey answers an [ingest.Survey] about m.
func (f *Fence) survey(ctx context.Context, asked ingest.Survey, m *connector.Message, bare bool) (s ingest.Surveyed) {
	target := f.Flow.Target
	last, err := target.Last(ctx, m.Subject)
	if err != nil {
		return ingest.Surveyed{Err: fmt.Errorf("reading stream %s: %w", target.Name(), err)}
	}
	if last != nil {
		s.SubjectSeq = last.Position.Seq
	}
	if asked.Quick && last != nil && s.SubjectSeq <= asked.After {
		return s
	}

	info, err := target.Current(ctx)
	if err != nil {
		return ingest.Surveyed{Err: err}
	}
	s.CheckedTo, s.Searched = info.State.LastSeq, true
	if s.CheckedTo < asked.After {
		return ingest.Surveyed{Err: fmt.Errorf("stream %s has lost its newest messages", target.Name())}
	}
	s.Err = f.noCompetitor(ctx, asked.After, s.CheckedTo)
	// Another writer's copies may be gone, or bare. Then only its checkpoint shows them.
	if s.Err == nil && s.CheckedTo > asked.After && (asked.Stale || bare) {
		_, s.Err = f.notOvertaken(ctx, m)
	}
	// This comes last: a late bare copy must either be found here, or make the precondition fail.
	if s.Err == nil && bare {
		s.StoredAt, s.Err = f.findBare(ctx, m, s.CheckedTo)
	}
	return s
}

func (f *Fence) noCompetitor(ctx context.Context, after, upTo uint64) error {
	other, err := f.Flow.Competing(ctx, f.Source.Checkpoint().Confirmed, after, upTo, f.isMine)
	if other != nil {
		return f.overtakenBy(other)
	}
	return err
}

func (f *Fence) overtakenBy(c *provenance.Copy) error {
	if f.History.Recalls(c.BatchID) {
		return fmt.Errorf("the copy of source sequence %d was stored late, after the attempt that sent it had ended", c.Seq)
	}
	return resume.Competitor(c.Seq)
}

// notOvertaken gives the saved checkpoint, and fails if another process has moved that past m.
func (f *Fence) notOvertaken(ctx context.Context, m *connector.Message) (checkpoint.Checkpoint, error) {
	saved, err := f.Source.Saved(ctx)
	if err != nil {
		return saved, fmt.Errorf("source: %w", err)
	}
	if own := f.Source.Checkpoint(); saved.Source == own.Source && saved.Floor > own.Floor && saved.Floor >= m.Position.Seq {
		return saved, resume.Competitor(saved.Floor)
	}
	return saved, nil
}

func (f *Fence) lastOn(ctx context.Context, subject string) (*provenance.Copy, error) {
	last, err := f.Flow.Target.Last(ctx, subject)
	return f.Flow.CopyOf(last), err
}

func (f *Fence) newestAbove(ctx context.Context, after uint64) (*provenance.Copy, error) {
	return f.Flow.Newest(ctx, after)
}
