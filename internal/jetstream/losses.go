package jetstream

import (
	"context"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// maxGaps bounds the gaps that wait to be judged; further ones join the last.
const maxGaps = 64

// gap is a run of sequences that the server passed over.
type gap struct{ first, last, count uint64 }

// gaps holds gaps until the stream's state can say whether retention made
// them. A filter or a delete makes gaps too, but those lie above the stream's start.
type gaps struct {
	mu   sync.Mutex
	list []gap
}

func (r *reader) filtered() bool {
	return r.env.Flow.FilterSubject != "" && r.env.Flow.FilterSubject != ">"
}

// noteGap is on the path of every filtered message.
func (r *reader) noteGap(first, last, waiting uint64) {
	g, filtered := gap{first, last, last - first + 1}, r.filtered()
	if filtered && waiting == 0 {
		return // nothing that the flow wants was there to lose
	}
	l := &r.gaps
	l.mu.Lock()
	defer l.mu.Unlock()
	switch n := len(l.list); {
	case n == 0:
		r.nudge.Raise()
		l.list = append(l.list, g)
	case filtered:
		if g.count > l.list[0].count {
			l.list[0] = g
		}
	case n < maxGaps:
		l.list = append(l.list, g)
	default:
		l.list[n-1].last, l.list[n-1].count = last, l.list[n-1].count+g.count
	}
}

// followsRemoval reports whether messages that the flow selects may be missing just before m.
// A filter makes gaps too, so with one only what the stream had lost at opening counts.
func (r *reader) followsRemoval(m *connector.Message) bool {
	next, state := r.described+1, &r.stream.Info.State
	return m.Position.Seq > next && (!r.filtered() || next < state.FirstSeq || state.NumDeleted > 0 && m.Position.Seq <= state.LastSeq)
}

// reportLosses judges the gaps that have been noted.
func (r *reader) reportLosses(ctx context.Context, feed *streamread.Feed) {
	r.gaps.mu.Lock()
	noted := r.gaps.list
	r.gaps.list = nil
	r.gaps.mu.Unlock()
	if len(noted) == 0 {
		return
	}
	info, err := r.stream.Current(ctx)
	if err != nil {
		return
	}
	seq, waiting := feed.Progress()
	start := info.State.FirstSeq
	for _, g := range noted {
		lost := g.last < start
		if r.filtered() { // retention ends just there, or has overtaken the reader
			lost = g.last+1 == start || start > seq && waiting > 0
		}
		if lost {
			r.reportLoss(info, g)
		}
	}
}

// reportEarlierLoss reports what retention took while the flow was not reading.
func (r *reader) reportEarlierLoss() {
	floor := max(r.copiedTo, max(r.stream.Info.Config.FirstSeq, 1)-1)
	if r.how == byDurable && !r.start.Exact {
		floor = max(floor, durable.AckedThrough(r.durable.Consumer)) // the flow's own acks removed those
	}
	if start := r.stream.Info.State.FirstSeq; start > floor+1 {
		r.reportLoss(r.stream.Info, gap{floor + 1, start - 1, start - 1 - floor})
	}
	r.missedTo = max(r.missedTo, floor, max(r.stream.Info.State.FirstSeq, 1)-1)
}

func (r *reader) reportLoss(info *js.StreamInfo, g gap) {
	if g.last <= r.missedTo || !r.blameRetention(info) {
		return
	}
	g.first = max(g.first, r.missedTo+1)
	g.count, r.missedTo = min(g.count, g.last-g.first+1), g.last
	r.opts.Observer.Missed(g.count)
	text := "the source's retention removed messages before they were copied"
	if r.filtered() {
		text += "; the filter may not have selected them all"
	}
	r.env.Logger.Warn(text, "first", g.first, "last", g.last, "missed", g.count)
}

// blameRetention reports whether a stream whose start has moved has lost
// something. Where messages are replaced, or others' acks remove them, the start
// moves in the ordinary way, as does a mirror's that takes only some of its origin,
// and only a limit that has been reached is a loss.
func (r *reader) blameRetention(info *js.StreamInfo) bool {
	cfg, state := &info.Config, &info.State
	shared := cfg.Retention != js.LimitsPolicy && (r.filtered() || r.how != byDurable)
	if !shared && !mirrorsSome(cfg) && !resume.Replaces(cfg) {
		return true
	}
	oldest, lastCopied := state.FirstTime, time.UnixMilli(r.Checkpoint().Last.Millis)
	if state.Msgs == 0 {
		oldest = lastCopied
	}
	expiring := info.TimeStamp.Sub(oldest) > cfg.MaxAge/2
	if kind, _ := subjects.Bucket(cfg.Name); kind == "" && !shared && cfg.Mirror == nil && lastCopied.UnixMilli() > 0 {
		// Outside a bucket few are replaced, so a flow that far behind has more likely lost them.
		expiring = expiring || info.TimeStamp.Sub(lastCopied) > cfg.MaxAge
	}
	return cfg.MaxAge > 0 && expiring || resume.AtLimit(info)
}

func mirrorsSome(cfg *js.StreamConfig) bool {
	return cfg.Mirror != nil && (cfg.Mirror.FilterSubject != "" || len(cfg.Mirror.SubjectTransforms) > 0)
}
