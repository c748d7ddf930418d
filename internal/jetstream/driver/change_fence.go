package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// searchInterval is how often a stream that was found to be shared is searched again.
	searchInterval = time.Second
	// maxEndings is how many batches in a row are ended before their writer counts as one that is still at work.
	maxEndings = 3
	// strangersFor is how long after one write that could not be read the next is taken for another publisher's.
	strangersFor = time.Minute
)

// ChangeFence is the fence of a flow whose source is a database. Its copies have no place in a
// stream, so it knows them by their ids, and knows their writer by [provenance.ChangeHeader].
type ChangeFence struct {
	Target connector.Stream
	// Cover is a pattern of the copies' subjects, and Identity is the source's.
	Cover, Identity string
	// Prefix begins the ids of this attempt's batches.
	Prefix  string
	History *resume.History
	// UnreadAt is when the flow last met a write that it could not read. It outlives the attempt.
	UnreadAt *time.Time

	start      ingest.Start
	searchedAt time.Time
}

// Raise ends the batch of the flow's last writer, and brings Target up to date. Any later copy by
// another writer will stop this one. So the source must be read only after Raise. end may be nil.
func (f *ChangeFence) Raise(ctx context.Context, end resume.EndBatch) error {
	for ended, tries := "", 0; ; tries++ {
		info, err := f.Target.Current(ctx)
		if err != nil {
			return err
		}
		f.Target.Info = info
		newest, err := f.newestAbove(ctx, 0)
		if err != nil {
			return err
		}
		f.start = ingest.Start{CheckedTo: info.State.LastSeq}
		if resume.Replicated(info) {
			f.start.Inherited = ended
		}
		if newest == nil || end == nil || newest.BatchID == ended {
			return nil
		}
		if tries == maxEndings {
			return f.overtakenBy(newest)
		}
		if err := end(ctx, newest.BatchID, newest.Subject); err != nil {
			return err
		}
		ended = newest.BatchID
	}
}

// appendChangeMark gives the value of [provenance.ChangeHeader]. The ticket rises within an attempt.
func appendChangeMark(value []byte, batch string, m *connector.Message) []byte {
	return strconv.AppendUint(append(append(value, batch...), ' '), m.Ticket, 10)
}

// copyOf gives nil for a message that no fenced writer of this flow has stored.
func (f *ChangeFence) copyOf(m *connector.Message) *provenance.Copy {
	if m == nil || !strings.HasPrefix(header.Get(m.RawHeader, nats.MsgIdHdr), f.Identity+"-") {
		return nil
	}
	batch, number, _ := strings.Cut(string(header.Last(m.RawHeader, provenance.ChangeHeader)), " ")
	ticket, err := strconv.ParseUint(number, 10, 64)
	if err != nil || !provenance.IsBatchID(batch) {
		return nil
	}
	c := &provenance.Copy{TargetSeq: m.Position.Seq, Subject: m.Subject}
	c.BatchID, c.Seq = batch, ticket
	return c
}

func (f *ChangeFence) isMine(batch string) bool { return strings.HasPrefix(batch, f.Prefix) }

func (f *ChangeFence) overtakenBy(c *provenance.Copy) error {
	if f.History.Recalls(c.BatchID) {
		return errors.New("a change was stored late, after the attempt that sent it had ended")
	}
	return fmt.Errorf("%w: it has stored sequence %d of the target; to run a flow on several nodes, set leader_election_name", connector.ErrRival, c.TargetSeq)
}

func (f *ChangeFence) lastOn(ctx context.Context, subject string) (*provenance.Copy, error) {
	last, err := f.Target.Last(ctx, subject)
	return f.copyOf(last), err
}

// newestAbove gives up behind as many of other publishers' messages as a batch has in flight.
func (f *ChangeFence) newestAbove(ctx context.Context, after uint64) (*provenance.Copy, error) {
	last, err := f.Target.Last(ctx, f.Cover)
	newest := f.copyOf(last)
	if last == nil || newest != nil {
		return newest, err
	}
	seen := 0
	err = streamlog.Backwards{
		Filter: f.Cover, Low: max(after+1, f.Target.Info.State.FirstSeq), High: last.Position.Seq - 1, Stretch: streamlog.FewSequences,
		Enough: func() (bool, error) { return newest != nil || seen > ingest.MaxInFlight, nil },
		Visit: func(m *connector.Message) error {
			seen++
			newest = cmp.Or(f.copyOf(m), newest)
			return nil
		},
	}.Run(ctx, f.Target.Scan)
	return newest, err
}

func (f *ChangeFence) noCompetitor(ctx context.Context, after, upTo uint64) error {
	if upTo <= after {
		return nil
	}
	return f.Target.Scan(ctx, connector.Range{Filter: f.Cover, From: after + 1, HeadersOnly: true}, upTo, func(m *connector.Message) error {
		if c := f.copyOf(m); c != nil && !f.isMine(c.BatchID) {
			return f.overtakenBy(c)
		}
		return nil
	})
}

// survey answers an [ingest.Survey] about m.
func (f *ChangeFence) survey(ctx context.Context, asked ingest.Survey, m *connector.Message, now time.Time) (s ingest.Surveyed) {
	last, err := f.Target.Last(ctx, m.Subject)
	if err != nil {
		return ingest.Surveyed{Err: fmt.Errorf("reading stream %s: %w", f.Target.Name(), err)}
	}
	if last != nil {
		s.SubjectSeq = last.Position.Seq
	}
	// A duplicate also makes the stream seem shared, and only a search shows that it is not.
	if asked.Quick && last != nil && s.SubjectSeq <= asked.After && now.Sub(f.searchedAt) < searchInterval {
		return s
	}
	info, err := f.Target.Current(ctx)
	if err != nil {
		return ingest.Surveyed{Err: err}
	}
	s.CheckedTo, s.Searched, f.searchedAt = info.State.LastSeq, true, now
	if s.CheckedTo < asked.After {
		return ingest.Surveyed{Err: fmt.Errorf("stream %s has lost its newest messages", f.Target.Name())}
	}
	s.Err = f.noCompetitor(ctx, asked.After, s.CheckedTo)
	mayBeGone := s.CheckedTo > asked.After && (info.Config.Retention != js.LimitsPolicy || info.State.FirstSeq > asked.After+1)
	if errors.Is(s.Err, natsconn.ErrDenied) || s.Err == nil && mayBeGone {
		s.Err = f.judgeUnread(now)
	}
	return s
}

// judgeUnread deals with writes that cannot be read, and so may be a competitor's. Starting afresh
// drops whatever has gone stale. If such writes keep coming they are other publishers', and the flow goes on.
func (f *ChangeFence) judgeUnread(now time.Time) error {
	isUsual := now.Sub(*f.UnreadAt) < strangersFor
	*f.UnreadAt = now
	if isUsual {
		return nil
	}
	return connector.ErrReopen
}
