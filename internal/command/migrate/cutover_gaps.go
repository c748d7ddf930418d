package migrate

import (
	"context"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// refuseAtGaps refuses each consumer that has yet to get a message which the target lacks between two copies.
// Its copy was deleted, a limit for each subject has dropped it, or it is a dead letter.
func (t *translation) refuseAtGaps(ctx context.Context, steps []*Step) error {
	if t.flow.Samples() || t.target.info.Config.Retention != js.LimitsPolicy {
		return nil
	}
	// The copies come in the source's order, so nothing more will come for a gap before the last.
	from, last := max(t.copied.rungs[0], t.copied.lowest.source)+1, t.copied.highest.source
	for from < last && t.held.has(from) {
		from++
	}
	if from >= last {
		return nil
	}

	waiting := slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return s.Action == Refuse })
	return t.source.scan(ctx, connector.Range{Filter: t.flow.FilterSubject, From: from, HeadersOnly: true}, last, func(m *connector.Message) error {
		seq := m.Position.Seq
		needs := func(s *Step) bool { return seq >= s.SourceSeq && plan.Listens(jsapi.Filters(s.original), m.Subject) }
		if t.held.has(seq) || t.mayBeBare(m) || !slices.ContainsFunc(waiting, needs) {
			return nil
		}
		if passed, err := t.passesOver(ctx, m); passed || err != nil {
			return err
		}
		for _, s := range waiting {
			if needs(s) {
				s.refuse("it would miss source sequence %d, which the target lacks; replay it if it is a dead letter, or let the consumer catch up at the source", seq)
			}
		}
		waiting = slices.DeleteFunc(waiting, needs)
		if len(waiting) == 0 {
			return errStop
		}
		return nil
	})
}

// checkCopied fails if the target lacks its sources' newest messages. Call it only if no flow is there to bring them.
func (h *Handover) checkCopied(ctx context.Context, reads *semaphore.Weighted) error {
	if h.target.info.Config.Retention != js.LimitsPolicy { // it may have had them
		return nil
	}
	for _, p := range h.pairs {
		owed, err := p.firstUncopied(ctx, reads)
		if err != nil {
			return err
		}
		if owed > 0 {
			return fmt.Errorf("sequence %d of %s is not on the target, and no flow is writing; run sr copy, and then this command again", owed, p.source.Name)
		}
	}
	return nil
}

// firstUncopied is [translation.firstOwed] for a flow whose source may have no consumers.
func (p *pair) firstUncopied(ctx context.Context, reads *semaphore.Weighted) (uint64, error) {
	t := &translation{pair: p, copied: newLadder([]*Step{{SourceSeq: p.source.info.State.LastSeq + 1}})}
	if t.owesNothing() {
		return 0, nil
	}
	release, err := p.reserve(ctx, reads)
	if err != nil {
		return 0, err
	}
	defer release()
	if err := t.findCopies(ctx); err != nil {
		return 0, err
	}
	return t.firstOwed(ctx)
}
