package jetstream

import (
	"cmp"
	"context"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// To show that no copy lies among other writers' messages, a search has to read all
// their headers. But copies are a prefix of the source: if there is any after a known
// one, the source's very next message has one. So only its subject need be searched.

// longSearch is how many sequences are worth the round trips of following the trail.
const longSearch = 50_000

// rule stands for which messages are copied to which subjects. It is empty if one that the filter selects may get no copy.
func (w *writer) rule() string {
	flow := &w.env.Flow
	if w.opts.Selective || flow.KeepMsgID {
		return ""
	}
	return provenance.OneOffName(flow)
}

// trailEnd is a sequence of the target, from after to upTo, that no copy is beyond.
// All copies of what follows known in the source are above after.
func (w *writer) trailEnd(ctx context.Context, known anchor, after, upTo uint64) (uint64, error) {
	done := known.done()
	if upTo < after+longSearch || !w.copiesEachAfter(known) || !holdsAllAfter(w.info, after) || !holdsAllAfter(w.from.info, done) {
		return upTo, nil
	}
	if last, err := w.stream.Last(ctx, w.cover); last == nil || last.Position.Seq <= after || w.stamped(last) != nil {
		return upTo, err // the search ends at its first look
	}
	end, sure, err := w.followTrail(ctx, known, after, upTo)
	if !sure || err != nil {
		return upTo, err
	}

	// A message that either end has removed, even just now, would have broken the trail.
	source, err := w.from.currentInfo(ctx)
	if err != nil {
		return upTo, fmt.Errorf("source: %w", err)
	}
	target, err := sameStream(ctx, w.stream, w.info)
	if err != nil || !holdsAllAfter(source, done) || !holdsAllAfter(target, after) {
		return upTo, err
	}
	return end, nil
}

// copiesEachAfter reports whether every selected message after known is copied, to a subject that can be told.
func (w *writer) copiesEachAfter(known anchor) bool {
	return known.Copied.Seq > 0 && known.Copied.Part == 0 && known.Source == w.from.id &&
		known.Rule != "" && known.Rule == w.rule() && w.info.Config.SubjectTransform == nil
}

func holdsAllAfter(stream *js.StreamInfo, seq uint64) bool {
	return stream.State.NumDeleted == 0 && stream.State.FirstSeq <= seq+1
}

// followTrail goes from known, whose copy is at or below end, to the last copy.
// It is not sure if it meets a message whose copy could be missing, or unmarked.
func (w *writer) followTrail(ctx context.Context, known anchor, end, upTo uint64) (_ uint64, sure bool, err error) {
	marked := func(c *found) bool { return c.StreamID == w.from.id }
	copied, searched := known.done(), ""
	sourceLimit := w.from.stream.SizeLimit(w.from.info)
	for window := uint64(firstWindow); ; window = min(8*window, maxWindow) {
		next, err := w.from.stream.Next(ctx, w.env.Flow.FilterSubject, copied+1)
		if err != nil {
			return 0, false, fmt.Errorf("source: %w", err)
		} else if next == nil {
			return end, true, nil
		}
		subject := w.mapping.Apply(next.Subject)
		cameRound := provenance.HasBeenIn(next.Header, w.id) || provenance.HasBeenIn(next.Header, w.from.id)
		if cameRound || w.mayBeBare(next, known) || w.flow.MayBeBare(next, sourceLimit) || !subjects.Literal(subject) {
			return 0, false, nil
		} else if subject == searched {
			return end, true, nil
		}
		c, err := w.search(ctx, subject, end, upTo, firstWindow, func(*found) bool { return true }, nil)
		if c == nil || !marked(c) {
			return end, c == nil, err
		}
		// One subject at a time would be slow if each message has its own.
		further, err := w.search(ctx, w.cover, c.seq, min(c.seq+window, upTo), window, marked, nil)
		if err != nil {
			return 0, false, err
		}
		c = cmp.Or(further, c)
		copied, end, searched = c.Seq, c.seq, subject
	}
}
