package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// othersCopies is what a first start finds of other flows' copies of its source, such as its own under an earlier name.
// It cannot go on from them, since that flow may have selected fewer messages. So if it would repeat them, it is refused.
//
// It is shown the messages that the search for the flow's own copies reads anyway.
type othersCopies struct {
	flow *resume.Flow
	// byFlow has the copies of each site and flow.
	byFlow map[[2]string]*copyRange
}

// copyRange is one flow's oldest and newest copies from the sequence at which this flow starts.
type copyRange struct{ oldest, newest provenance.Copy }

func newOthersCopies(flow *resume.Flow) *othersCopies {
	return &othersCopies{flow: flow, byFlow: map[[2]string]*copyRange{}}
}

// see is a [resume.Flow.Foreign].
func (o *othersCopies) see(m *connector.Message) error {
	source := o.flow.Source
	if !provenance.MayBeFrom(m.RawHeader, source.ID) {
		return nil
	}
	hop, ok := provenance.LastHop(m.RawHeader, source.Name())
	if !ok || hop.Seq < max(o.flow.First, source.Info.State.FirstSeq) {
		return nil
	}
	c := provenance.Copy{Hop: hop, TargetSeq: m.Position.Seq, Subject: m.Subject}
	names := [2]string{hop.Site, hop.Flow}
	switch known := o.byFlow[names]; {
	case known == nil:
		o.byFlow[names] = &copyRange{oldest: c, newest: c}
	case c.Seq < known.oldest.Seq:
		known.oldest = c
	case c.Seq > known.newest.Seq:
		known.newest = c
	}
	return nil
}

// check fails if the flow would repeat a copy. It tries both ends of each range, since an original may have been removed.
func (o *othersCopies) check(ctx context.Context) error {
	byName := func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }
	for _, names := range slices.SortedFunc(maps.Keys(o.byFlow), byName) {
		copies := o.byFlow[names]
		for _, c := range []provenance.Copy{copies.newest, copies.oldest} {
			repeats, err := o.wouldRepeat(ctx, c)
			if err != nil {
				return fmt.Errorf("source: %w", err)
			}
			if repeats {
				return o.refusal(c, copies.newest.Seq)
			}
		}
	}
	return nil
}

func (o *othersCopies) wouldRepeat(ctx context.Context, c provenance.Copy) (bool, error) {
	flow := o.flow
	m, err := flow.Source.Get(ctx, c.Seq)
	if m == nil || m.Time.UnixMilli() != c.Millis {
		return false, err
	}
	isSelected := flow.Filter == "" || subjects.Match(flow.Filter, m.Subject)
	return isSelected && flow.Mapping.Apply(m.Subject) == c.Subject, nil
}

// refusal names c as an example. last is the source sequence of that flow's newest copy.
func (o *othersCopies) refusal(c provenance.Copy, last uint64) error {
	whose := "flow " + c.Site + "/" + c.Flow
	remedy := fmt.Sprintf("if that flow was renamed, put the old names back and delete any consumer of the new name, or set start_sequence: %d to go on after it; "+
		"if it is another flow, give the two different subjects", last+1)
	if c.Site == provenance.OneOffSite {
		whose, remedy = "sr copy --filter", "purge those from it, or give the flow the same filter"
	}
	return fmt.Errorf("%w: stream %s has copies by %s, such as source sequence %d on %s, which this flow would repeat; %s",
		connector.ErrFatal, o.flow.Target.Name(), whose, c.Seq, c.Subject, remedy)
}

// checkFirstStart foretells that refusal.
func (e *ends) checkFirstStart(ctx context.Context) []connector.Finding {
	const what, searchTime = "target messages", 20 * time.Second
	if e.source == nil || !e.source.Checkpoint().Guessed || e.stream.Info.State.Msgs == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	_, err := e.gather(ctx, nil)
	switch {
	case errors.Is(err, connector.ErrFatal):
		return []connector.Finding{finding.Failure(what, err, "")}
	case ctx.Err() != nil:
		return []connector.Finding{finding.Warning(what, "there are too many to search for copies that the flow would repeat", "the flow searches them at its first start, and stops if it finds any")}
	}
	return nil // any other fault shows in the other checks
}
