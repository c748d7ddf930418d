package migrate

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// This file gives the verdict on each message that a verifier meets: a copy, or an original without one.

// see accounts for one message of the target. late says that it came after the source's end was taken.
func (v *verifier) see(ctx context.Context, m *connector.Message, late bool) error {
	stamp, named := v.names.Stamp(m.Header)
	switch {
	case !named:
		return v.seeUnstamped(ctx, m)
	case !v.fromThisLife(stamp) && stamp.Millis < v.source.info.Created.UnixMilli():
		v.Unjudged[earlierLife]++
		return nil
	case !v.fromThisLife(stamp):
		v.Unjudged[otherWriter]++
		return nil
	case stamp.Seq > v.Through && late:
		return v.passOver(ctx, stamp.Seq)
	case stamp.Seq > v.Through:
		v.extra(m, stamp, "the source has no such sequence")
		return nil
	case stamp.Seq <= v.sourceAt:
		v.extra(m, stamp, fmt.Sprintf("repeated or out of order: it follows the copy of %d", v.sourceAt))
		return nil
	}
	if err := v.passOver(ctx, stamp.Seq); err != nil {
		return err
	}
	v.sourceAt, v.targetAt = stamp.Seq, m.Position.Seq
	if v.head == nil || v.head.Position.Seq != stamp.Seq {
		return v.seeUnselected(ctx, m, stamp)
	}
	v.compare(v.head, m, stamp)
	return v.next()
}

func (v *verifier) extra(m *connector.Message, stamp provenance.Stamp, why string) {
	v.add(Difference{Kind: Extra, SourceSeq: stamp.Seq, TargetSeq: m.Position.Seq, Subject: m.Subject, Detail: why})
}

func (v *verifier) compare(original, copied *connector.Message, stamp provenance.Stamp) {
	how := marked
	if stamp.StreamID == "" {
		how = byOldTool
		v.Unjudged[oldHeaders]++
	}
	if v.target.info.Config.SubjectTransform != nil {
		v.Unjudged[transformed]++
	}
	detail := v.difference(original, copied, how)
	if stamp.Millis != original.Time.UnixMilli() {
		detail = "it is the copy of another message, which had this sequence before the source was restored"
	}
	v.judge(original, copied, detail)
}

func (v *verifier) judge(original, copied *connector.Message, detail string) {
	if detail == "" {
		v.Matched++
		return
	}
	v.add(Difference{Kind: Altered, SourceSeq: original.Position.Seq, TargetSeq: copied.Position.Seq, Subject: copied.Subject, Detail: detail})
}

// seeUnselected judges a copy whose original the walk did not meet.
func (v *verifier) seeUnselected(ctx context.Context, m *connector.Message, stamp provenance.Stamp) error {
	state := &v.source.info.State
	why := gone
	switch {
	case stamp.Seq < state.FirstSeq:
	case stamp.Seq < v.first:
		why = beforeStart
	case v.flow.FilterSubject != "" && state.NumDeleted == 0 && v.Extra < maxLookups:
		if original, err := v.source.Get(ctx, stamp.Seq); err != nil {
			return fmt.Errorf("source: %w", err)
		} else if original != nil {
			v.extra(m, stamp, "the flow does not select it")
			return nil
		}
	}
	v.Unjudged[why]++
	return nil
}

// passOver accounts for the source's messages below seq, which have no copy in their place.
func (v *verifier) passOver(ctx context.Context, seq uint64) error {
	for v.head != nil && v.head.Position.Seq < seq {
		if err := v.lacks(ctx, v.head); err != nil {
			return err
		}
		if err := v.next(); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) lacks(ctx context.Context, m *connector.Message) error {
	if v.replayedSeqs[m.Position.Seq] {
		return nil
	}
	large := v.mayBeBare(m)
	if large {
		if at, ok := take(v.unclaimed, v.wanted(m)); ok {
			if v.discount(otherWriter); at < v.targetAt {
				v.Unjudged[misplaced]++
			}
			v.Matched++
			return nil
		}
	}
	why, err := v.excuse(ctx, m)
	if why != "" {
		v.Unjudged[why]++
	} else if err == nil {
		v.add(Difference{Kind: Missing, SourceSeq: m.Position.Seq, Subject: m.Subject})
		if large {
			remember(v.owed, v.wanted(m), m.Position.Seq)
		}
	}
	return err
}
