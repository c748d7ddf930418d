package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// A consumer goes on at the target just after the last copy of a message that
// it is done with. Where in doubt it goes on earlier: it may repeat, never skip.

// link is a message's sequence at each end.
type link struct{ source, target uint64 }

// ladder finds, for each of some source sequences, the last link at or below it.
type ladder struct {
	rungs []uint64
	// below[i] is the last link above rung i-1 and up to rung i.
	below []link
	// lowest and highest are of all the links, by their source sequence.
	lowest, highest link
}

func newLadder(steps []*Step) *ladder {
	l := &ladder{}
	for _, s := range steps {
		l.rungs = append(l.rungs, s.SourceSeq-1)
	}
	slices.Sort(l.rungs)
	l.rungs = slices.Compact(l.rungs)
	l.below = make([]link, len(l.rungs))
	return l
}

func (l *ladder) add(k link) {
	if i, _ := slices.BinarySearch(l.rungs, k.source); i < len(l.rungs) && k.target > l.below[i].target {
		l.below[i] = k
	}
	if l.lowest.source == 0 || k.source < l.lowest.source {
		l.lowest = k
	}
	if k.source > l.highest.source {
		l.highest = k
	}
}

// complete reports whether reading further back could change nothing.
func (l *ladder) complete() bool { return l.below[0].target > 0 }

func (l *ladder) at(seq uint64) (last link) {
	for i, _ := slices.BinarySearch(l.rungs, seq); i >= 0 && last.target == 0; i-- {
		last = l.below[i]
	}
	return last
}

// translation is what one flow knows of where its source's consumers belong.
type translation struct {
	*pair
	// copied links the flow's copies, and returned the source's messages that came from the target; nil if none does.
	copied, returned *ladder
	// firstBare is the target's first message that may be a copy without a provenance header.
	firstBare uint64
	// held has the source sequences of the copies that were seen, replayed dead letters among them.
	held seqSet
}

// translate lowers each step's TargetSeq to what this flow's messages need, or refuses it.
func (p *pair) translate(ctx context.Context, steps []*Step, onTarget []*js.ConsumerInfo) error {
	if len(steps) == 0 {
		return nil
	}
	t := &translation{pair: p, copied: newLadder(steps)}
	if err := t.findCopies(ctx); err != nil {
		return err
	}
	if err := t.findReturned(ctx, steps, onTarget); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	owed, err := t.firstOwed(ctx)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	for _, s := range steps {
		if owed >= s.SourceSeq {
			s.note("source sequence %d is not on the target yet; let the copy finish before the source is given up", owed)
		}
		seq, err := t.place(ctx, s)
		if err != nil {
			return fmt.Errorf("consumer %s: %w", s.Consumer, err)
		}
		if s.TargetSeq == 0 || seq < s.TargetSeq {
			s.TargetSeq = seq
		}
		if s.Action == Skip {
			s.Action = Create
		}
	}
	if err := t.refuseAtGaps(ctx, steps); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	return nil
}

// findCopies reads the target backwards, as far as the lowest rung.
func (t *translation) findCopies(ctx context.Context) error {
	t.firstBare, t.held = t.target.info.State.LastSeq+1, seqSet{}
	err := t.target.backwardsFrom(ctx, streamlog.ShortStretch, t.cover, func(m *connector.Message) error {
		original, err := t.originalOf(ctx, m)
		if c := t.replays.CopyOf(m); c != nil && c.SourceID == t.sourceID {
			t.held.add(c.Seq)
		}
		if original > 0 {
			t.copied.add(link{original, m.Position.Seq})
			t.held.add(original)
		} else if t.allBare || t.mayBeBare(m) || provenance.HasBeenIn(m.RawHeader, t.sourceID) {
			t.firstBare = min(t.firstBare, m.Position.Seq)
		}
		return err
	}, t.copied.complete)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	return nil
}

// owesNothing reports whether the flow's checkpoint is at the source's end, or there is no telling what it owes.
func (t *translation) owesNothing() bool {
	atEnd := t.saved.Confirmed.Target == t.targetID && t.saved.Floor >= t.source.info.State.LastSeq
	return atEnd || t.allBare && t.target.info.State.Msgs > 0 || t.flow.Samples()
}

// firstOwed is the first source sequence that the flow has yet to copy, or 0 if there is none or no telling.
func (t *translation) firstOwed(ctx context.Context) (uint64, error) {
	if t.owesNothing() {
		return 0, nil
	}
	_, owed, err := t.walk(ctx, t.copied.highest, t.source.info.State.LastSeq)
	return owed, err
}

// findReturned serves two-way flows and failback, where the consumers have read messages that the target had first.
func (t *translation) findReturned(ctx context.Context, steps []*Step, onTarget []*js.ConsumerInfo) error {
	oldest, err := t.source.Next(ctx, "", 1)
	if oldest == nil {
		return err
	}
	newest, err := t.source.Last(ctx, "")
	if newest == nil {
		return err
	}
	feedsSource := func(c *js.ConsumerInfo) bool { return durable.Position(c).Confirmed.Target == t.sourceID }
	anyReturned := slices.ContainsFunc(onTarget, feedsSource)
	for _, m := range []*connector.Message{oldest, newest} {
		loops, err := t.loops(ctx, m)
		if err != nil {
			return err
		}
		anyReturned = anyReturned || loops
	}
	if !anyReturned {
		return nil
	}
	if idle, err := t.onlyCopiesAhead(ctx, steps); idle || err != nil {
		return err
	}
	t.returned = newLadder(steps)
	targetIDs := append(strings.Fields(t.saved.Confirmed.Formerly), t.targetID)
	return t.source.backwards(ctx, "", func(m *connector.Message) error {
		if seq := provenance.SeqIn(m.RawHeader, t.target.Name, targetIDs...); seq > 0 {
			t.returned.add(link{m.Position.Seq, seq})
		}
		return nil
	}, t.returned.complete)
}

// onlyCopiesAhead reports whether the consumers are all on the target, with nothing
// before them but copies. It spares an idle standby's source a search from end to end.
func (t *translation) onlyCopiesAhead(ctx context.Context, steps []*Step) (only bool, err error) {
	last := t.target.info.State.LastSeq
	from := last + 1
	for _, s := range steps {
		if s.existing == nil {
			return false, nil
		}
		done, err := durable.DoneThrough(ctx, t.target.Stream, t.target.info, s.existing)
		if err != nil {
			return false, err
		}
		from = min(from, done+1)
	}
	only = true
	err = t.target.scan(ctx, connector.Range{From: from, HeadersOnly: true}, last, func(m *connector.Message) error {
		original, err := t.originalOf(ctx, m)
		only = original > 0
		if !only {
			return cmp.Or(err, errStop)
		}
		return nil
	})
	return only, err
}

func (t *translation) place(ctx context.Context, s *Step) (uint64, error) {
	done := s.SourceSeq - 1
	last, owed, err := t.walk(ctx, t.copied.at(done), done)
	if err != nil {
		return 0, err
	}
	copyIsBehind := owed > 0 && t.copied.highest.source < owed && (t.saved.Confirmed.Target != t.targetID || t.saved.Floor < done)
	switch {
	case copyIsBehind && s.existing == nil && t.target.info.Config.Retention == js.InterestPolicy: // the copy needs the consumer first
		s.warn("it is made early, so that the target keeps the copies; run sr copy, and then sr cutover again, or it will repeat from source sequence %d", owed)
	case copyIsBehind:
		s.refuse("the copy is behind it: source sequence %d is not on the target yet; let the copy catch up", owed)
	}
	start := last.target + 1
	if last.target == 0 {
		if start, err = t.beginning(ctx, s); err != nil {
			return 0, err
		}
	}

	// seen is how far the consumer has no business with the target's other messages.
	seen := start - 1
	if s.existing != nil {
		if seen, err = durable.DoneThrough(ctx, t.target.Stream, t.target.info, s.existing); err != nil {
			return 0, err
		}
	}
	if t.returned != nil {
		switch read := t.returned.at(done).target; {
		case read > 0 && s.existing != nil:
			seen, start = max(seen, read), max(start, read+1)
		case read > 0:
			seen, start = read, max(start, read+1)
		case s.existing == nil:
			seen = min(seen, max(t.returned.lowest.target, 1)-1)
		}
	}
	return t.firstUnseen(ctx, s, seen, start)
}

// walk goes on from a copy through the source's messages up to done. It gives
// the last that it finds on the target without a provenance header, and the first that it does not find.
func (t *translation) walk(ctx context.Context, from link, done uint64) (last link, owed uint64, err error) {
	last = from
	rest := connector.Range{Filter: t.flow.FilterSubject, From: max(from.source+1, t.saved.First, t.flow.StartSequence), Ahead: 1 << 20}
	err = t.source.scan(ctx, rest, min(done, t.source.info.State.LastSeq), func(m *connector.Message) error {
		if passed, err := t.passesOver(ctx, m); passed || err != nil {
			return err
		}
		for seq := last.target + 1; t.allBare || t.mayBeBare(m); {
			held, err := t.target.Next(ctx, t.mapping.Apply(m.Subject), seq)
			if err != nil {
				return err
			} else if held == nil {
				break
			}
			if original, err := t.originalOf(ctx, held); err != nil {
				return err
			} else if original > 0 {
				break
			}
			seq = held.Position.Seq + 1
			if t.difference(m, held, bare) == "" {
				last = link{m.Position.Seq, held.Position.Seq}
				return nil
			}
		}
		owed = m.Position.Seq
		return errStop
	})
	return last, owed, err
}

// passesOver reports whether the flow leaves a message out, whatever it copies before or after.
func (t *translation) passesOver(ctx context.Context, m *connector.Message) (bool, error) {
	if t.flow.MaxAge > 0 && time.Since(m.Time) > t.flow.MaxAge || queue.IsSchedule(t.source.info, m) {
		return true, nil
	}
	return t.loops(ctx, m)
}

// beginning places a consumer that is done with no copy. It passes over what
// other writers stored before both the first copy and the consumer itself.
func (t *translation) beginning(ctx context.Context, s *Step) (uint64, error) {
	start, err := t.target.SeqAt(ctx, t.target.info, s.original.Created)
	if err != nil {
		return 0, err
	}
	start = min(start, t.firstBare)
	if t.copied.lowest.target > 0 {
		start = min(start, t.copied.lowest.target)
	}
	firstCopied := max(t.copied.lowest.source, t.saved.First)
	if t.copied.lowest.source == 0 && s.existing == nil && t.saved.Confirmed.Target == t.targetID && t.target.info.State.Msgs == 0 {
		firstCopied = max(firstCopied, t.saved.Floor+1) // it has discarded all that was copied
	}
	if t.flow.Samples() || firstCopied <= s.SourceSeq {
		return start, nil
	}
	before := connector.Range{Filter: t.flow.FilterSubject, From: s.SourceSeq, HeadersOnly: true}
	return start, t.source.scan(ctx, before, min(firstCopied-1, t.source.info.State.LastSeq), func(m *connector.Message) error {
		if passed, err := t.passesOver(ctx, m); passed || err != nil || t.mayBeBare(m) || !plan.Listens(jsapi.Filters(s.original), m.Subject) {
			return err
		}
		s.refuse("it would miss source sequence %d, since the target's copies begin at %d; let it catch up at the source", m.Position.Seq, firstCopied)
		return errStop
	})
}

// firstUnseen is the first message after seen that is for the consumer and not a copy, or else start.
func (t *translation) firstUnseen(ctx context.Context, s *Step, seen, start uint64) (uint64, error) {
	filters := t.mapping.Patterns(jsapi.Filters(s.original))
	if s.existing != nil {
		filters = append(filters, jsapi.Filters(s.existing)...) // either may be the ones that it ends with
	}
	err := t.target.scan(ctx, connector.Range{From: seen + 1, HeadersOnly: true}, start-1, func(m *connector.Message) error {
		if original, err := t.originalOf(ctx, m); original > 0 || err != nil || !plan.Listens(filters, m.Subject) {
			return err
		}
		if !provenance.HasBeenIn(m.RawHeader, t.sourceID) {
			s.note("it goes on at a message that only the target has, and will repeat those after it")
		}
		start = m.Position.Seq
		return errStop
	})
	return start, err
}
