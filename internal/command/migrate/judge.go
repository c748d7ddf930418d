package migrate

import (
	"context"
	"fmt"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// This file gives the verdict on each message that a verifier meets: a copy, or an original without one.

// see accounts for one message of the target. late says that it came after the source's end was taken.
func (v *verifier) see(ctx context.Context, m *connector.Message, late bool) error {
	if v.target.info.Config.AllowRollup && strings.EqualFold(header.Get(m.RawHeader, js.MsgRollup), js.MsgRollupAll) {
		v.rolledUp = true
	}
	hop, how, err := v.identify(ctx, m)
	switch {
	case err != nil:
		return err
	case hop.Seq == 0:
		return v.seeUnnamed(ctx, m)
	case how == foreign && v.origin.Postdates(hop):
		v.Unjudged[earlierIncarnation]++
		return nil
	case how == foreign:
		return v.seeOthers(ctx, m)
	case hop.Seq > v.Through && late:
		return v.passOver(ctx, hop.Seq)
	case hop.Seq > v.Through:
		v.extra(m, hop, "the source has no such sequence")
		return nil
	case hop.Seq <= v.sourceAt:
		v.extra(m, hop, fmt.Sprintf("repeated or out of order: it follows the copy of %d", v.sourceAt))
		return nil
	}
	if err := v.passOver(ctx, hop.Seq); err != nil {
		return err
	}
	v.place(hop.Seq, m)
	switch {
	case v.head == nil || v.head.Position.Seq != hop.Seq:
		return v.seeUnselected(ctx, m, hop)
	case v.replayedSeqs.has(hop.Seq):
		v.extra(m, hop, "repeated: its dead letter was replayed too")
	default:
		v.compare(v.head, m, hop, how)
	}
	return v.next(ctx)
}

// place notes that m is the copy of a source sequence, and in its place.
func (v *verifier) place(seq uint64, m *connector.Message) {
	v.sourceAt, v.targetAt, v.vacant = seq, m.Position.Seq, 0
	v.held.add(seq)
}

func (v *verifier) extra(m *connector.Message, hop provenance.Hop, why string) {
	v.add(Difference{Kind: Extra, SourceSeq: hop.Seq, TargetSeq: m.Position.Seq, Subject: m.Subject, Detail: why})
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

func (v *verifier) compare(original, copied *connector.Message, hop provenance.Hop, how making) {
	if v.target.info.Config.SubjectTransform != nil {
		if subject := v.subjectOfCopy(original.Subject); subject != copied.Subject && v.transforms(subject) {
			v.Unjudged[transformed]++
		}
	}
	detail := v.difference(original, copied, how)
	if hop.Millis != original.Time.UnixMilli() {
		detail = "it is the copy of another message, which had this sequence before the source was restored"
	}
	v.judge(original, copied, detail)
}

// seeUnselected judges a copy whose original the walk did not meet.
func (v *verifier) seeUnselected(ctx context.Context, m *connector.Message, hop provenance.Hop) error {
	state := &v.source.info.State
	why := gone
	switch {
	case hop.Seq < state.FirstSeq:
	case hop.Seq < v.first:
		why = beforeStart
	case v.flow.FilterSubject != "" && v.unselectedLookups < maxLookups:
		v.unselectedLookups++
		if original, err := v.source.Get(ctx, hop.Seq); err != nil {
			return fmt.Errorf("source: %w", err)
		} else if original != nil {
			v.extra(m, hop, "the flow does not select it")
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
	if v.replayedSeqs.has(m.Position.Seq) {
		return nil
	}
	large := v.mayBeBare(m)
	var wanted content
	if large {
		wanted = bareContent(v.subjectOfCopy(m.Subject), m)
		if at, ok := take(v.unclaimed, wanted); ok {
			v.discount(otherWriter)
			if at < v.targetAt {
				v.Unjudged[misplaced]++
			}
			v.Matched++
			v.held.add(m.Position.Seq)
			return nil
		}
	}
	why, detail, err := v.excuse(ctx, m)
	if why != "" {
		v.Unjudged[why]++
	} else if err == nil {
		v.add(Difference{Kind: Missing, SourceSeq: m.Position.Seq, Subject: m.Subject, Detail: detail})
		v.missing.add(m.Position.Seq)
		if large {
			remember(v.owed, wanted, m.Position.Seq)
		}
	}
	return err
}
