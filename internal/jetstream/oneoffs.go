package jetstream

import (
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

// A one-off is a copy that was given no names. A flow goes on from one that selected all that it does. This file stops it when a flow takes over.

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
