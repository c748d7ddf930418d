package jetstream

import (
	"cmp"
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// A one-off is a copy that was given no names. A flow goes on from one that selected all that it does. This file refuses the other ways in which they can meet.

// oneOffs is what a target remembers for that.
type oneOffs struct {
	// isOne says that this flow is a one-off.
	isOne bool
	// The first attempt found the target with this id, and this last sequence.
	target  string
	lastSeq uint64
}

// watch gives a [resume.Flow.Foreign] that ends a one-off when a flow has begun to copy the same subjects.
// That flow may select fewer messages, so the one-off cannot go on from its copies.
func (o *oneOffs) watch(flow *resume.Flow) func(*connector.Message) error {
	if !o.isOne {
		return nil
	}
	if o.target != flow.Target.ID {
		o.target, o.lastSeq = flow.Target.ID, flow.Target.Info.State.LastSeq
	}
	began := o.lastSeq
	return func(m *connector.Message) error {
		if m.Position.Seq <= began {
			return nil
		}
		if hop, ok := provenance.LastHop(m.RawHeader, flow.Source.Name()); ok && hop.SourceID == flow.Source.ID {
			return fmt.Errorf("%w: flow %s/%s has taken over this copy", connector.ErrFatal, hop.Site, hop.Flow)
		}
		return nil
	}
}

// partialCopies holds, by name, the newest copy of each one-off with another filter or mapping.
// A flow that selects more cannot go on from one: the rest would be skipped, or stored out of
// order. Starting from the beginning would repeat its messages, so the flow is refused.
type partialCopies map[string]provenance.Copy

// see gives a [resume.Flow.Foreign] that collects them.
func (p partialCopies) see(stream string) func(*connector.Message) error {
	return func(m *connector.Message) error {
		if !provenance.ByOneOff(m.RawHeader) {
			return nil
		}
		if hop, ok := provenance.LastHop(m.RawHeader, stream); ok && m.Position.Seq > p[hop.Flow].TargetSeq {
			p[hop.Flow] = provenance.Copy{Hop: hop, TargetSeq: m.Position.Seq, Subject: m.Subject}
		}
		return nil
	}
}

// check fails if the flow would repeat one of them.
func (p partialCopies) check(ctx context.Context, flow *resume.Flow) error {
	for _, c := range p {
		if c.SourceID != flow.Source.ID || c.Seq < flow.First {
			continue
		}
		m, err := flow.Source.Get(ctx, c.Seq)
		if err != nil {
			return fmt.Errorf("source: %w", err)
		}
		if m != nil && subjects.Match(cmp.Or(flow.Filter, ">"), m.Subject) && flow.Mapping.Apply(m.Subject) == c.Subject {
			return fmt.Errorf("%w: stream %s has copies by sr copy --filter, such as source sequence %d on %s, which this flow would repeat; "+
				"purge those from it, or give the flow the same filter", connector.ErrFatal, flow.Target.Name(), c.Seq, c.Subject)
		}
	}
	return nil
}
