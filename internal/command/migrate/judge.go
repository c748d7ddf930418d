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
	stamp, how, err := v.identify(ctx, m)
	switch {
	case err != nil:
		return err
	case stamp.Seq == 0:
		return v.seeUnstamped(ctx, m)
	case how == foreign && v.origin.Postdates(stamp):
		v.Unjudged[earlierLife]++
		return nil
	case how == foreign:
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
	v.compare(v.head, m, stamp, how)
	return v.next(ctx)
}

func (v *verifier) extra(m *connector.Message, stamp provenance.Hop, why string) {
	v.add(Difference{Kind: Extra, SourceSeq: stamp.Seq, TargetSeq: m.Position.Seq, Subject: m.Subject, Detail: why})
}

// identify reads what a message of the target says of its original, under the flow's names.
func (v *verifier) identify(ctx context.Context, m *connector.Message) (provenance.Hop, making, error) {
	if m.Position.Seq <= v.restoredTo {
		return provenance.Hop{Seq: m.Position.Seq, Millis: m.Time.UnixMilli()}, restored, nil
	}
	c := v.names.CopyOf(m)
	if c == nil {
		return provenance.Hop{}, foreign, nil
	}
	if gave, err := v.origin.Gave(ctx, c.Hop); !gave {
		return c.Hop, foreign, err
	}
	return c.Hop, makingOf(c.Hop), nil
}

func makingOf(hop provenance.Hop) making {
	switch {
	case hop.SourceID == "":
		return byOldTool
	case hop.Verbatim:
		return verbatim
	}
	return byFirstRelease
}

func (v *verifier) compare(original, copied *connector.Message, stamp provenance.Hop, how making) {
	if how == byOldTool {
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
func (v *verifier) seeUnselected(ctx context.Context, m *connector.Message, stamp provenance.Hop) error {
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
		if err := v.next(ctx); err != nil {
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
