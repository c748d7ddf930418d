package resume

import (
	"cmp"
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// To show that no copy lies among other writers' messages, a search has to read all
// their headers. But copies are a prefix of the source: if there is any after a known
// one, the source's very next message has one. So only its subject need be searched.

// longSearch is how many sequences are worth the round trips of that.
const longSearch = 50_000

// narrow gives a sequence of the target, from after to upTo, that no copy is beyond.
// All copies of what follows known in the source are above after.
func (f *Flow) narrow(ctx context.Context, known checkpoint.Confirmation, after, upTo uint64) (uint64, error) {
	done := known.Done()
	if upTo < after+longSearch || !f.copiesEachAfter(known) || !holdsAllAfter(f.Target.Info, after) || !holdsAllAfter(f.Source.Info, done) {
		return upTo, nil
	}
	last, err := f.Target.Last(ctx, f.Cover)
	if last == nil || last.Position.Seq <= after || f.Names.CopyOf(last) != nil {
		return upTo, err // the search ends at its first look
	}
	end, sure, err := f.followSubjects(ctx, known, after, upTo)
	if !sure || err != nil {
		return upTo, err
	}

	// A message that either end has removed, even just now, would have broken the chain.
	source, err := f.Source.Current(ctx)
	if err != nil {
		return upTo, fmt.Errorf("source: %w", err)
	}
	target, err := f.Target.Current(ctx)
	if err != nil || !holdsAllAfter(source, done) || !holdsAllAfter(target, after) {
		return upTo, err
	}
	return end, nil
}

// copiesEachAfter reports whether every selected message after known is copied, to a subject that can be told.
func (f *Flow) copiesEachAfter(known checkpoint.Confirmation) bool {
	return known.Copied.Seq > 0 && known.Copied.Part == 0 && known.Source == f.Source.ID &&
		known.Rule != "" && known.Rule == f.Rule && f.Target.Info.Config.SubjectTransform == nil
}

// followSubjects goes from known, whose copy is at or below end, to the newest copy.
// It is not sure if it meets a message whose copy could be missing, or bare.
func (f *Flow) followSubjects(ctx context.Context, known checkpoint.Confirmation, end, upTo uint64) (_ uint64, sure bool, err error) {
	anyCopy := func(*provenance.Copy) (bool, error) { return true, nil }
	copied, searched := known.Done(), ""
	for stretch := uint64(streamlog.ShortStretch); ; stretch = min(8*stretch, streamlog.LongestStretch) {
		next, err := f.Source.Next(ctx, f.Filter, copied+1)
		if err != nil {
			return 0, false, fmt.Errorf("source: %w", err)
		}
		if next == nil {
			return end, true, nil
		}
		subject := f.Mapping.Apply(next.Subject)
		loops, err := f.Loops(ctx, next)
		if loops || err != nil || f.mayBeBare(next, known) || f.Names.MayBeBare(next, f.Source.SizeLimit) || !subjects.Literal(subject) {
			return 0, false, err
		}
		if subject == searched {
			return end, true, nil
		}
		c, err := f.find(ctx, search{filter: subject, after: end, upTo: upTo, stretch: streamlog.ShortStretch, likely: anyCopy})
		if c == nil || c.SourceID != f.Source.ID {
			return end, c == nil, err
		}
		// One subject at a time would be slow if each message has its own.
		further, err := f.find(ctx, search{filter: f.Cover, after: c.TargetSeq, upTo: min(c.TargetSeq+stretch, upTo), stretch: stretch, likely: f.isFromSource})
		if err != nil {
			return 0, false, err
		}
		c = cmp.Or(further, c)
		copied, end, searched = c.Seq, c.TargetSeq, subject
	}
}

// mayBeBare reports whether m, a message of either end, may have had no room for provenance headers since known was confirmed.
func (f *Flow) mayBeBare(m *connector.Message, known checkpoint.Confirmation) bool {
	limit := f.Target.SizeLimit
	return f.Names.MayBeBare(m, min(limit, cmp.Or(known.Limit, limit)))
}
