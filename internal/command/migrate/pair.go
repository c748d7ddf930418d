package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// pair is the two streams of a flow, and what tells its copies from other messages.
type pair struct {
	flow           config.Flow
	site           string
	source, target end
	// sourceID and targetID name the streams' present incarnations.
	sourceID, targetID string
	// origin knows the copies of the source's messages, and returns those of the target's.
	origin, returns *provenance.Incarnation
	names, replays  provenance.Names
	mapping         subjects.Mapping
	body            provenance.BodyRules
	// cover matches the subject of every copy, and limit is the most that one can take.
	cover string
	limit int
	// restoredTo is the sequence up to which the target holds the source's own messages.
	restoredTo uint64
	// allBare says that the target has no copy under any names, where any would do.
	allBare bool
	// durable is the flow's, or nil. saved is zero unless that is about this very source.
	durable *js.ConsumerInfo
	saved   checkpoint.Checkpoint
}

func (j *Job) openPair(ctx context.Context, flow *config.Flow) (*pair, error) {
	p, err := j.openEnds(ctx, flow)
	if err != nil {
		return nil, err
	}
	if err := j.findCopies(ctx, p); err != nil {
		return nil, err
	}
	return p, nil
}

// sourceError is a failure to open a flow's source, whose target has answered.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

// openEnds asks about the target first, so that the source has every message that it has a copy of.
func (j *Job) openEnds(ctx context.Context, flow *config.Flow) (p *pair, err error) {
	p = &pair{flow: *flow, site: j.Config.Name}
	if p.target, err = j.openEnd(ctx, "target", flow.Target(), flow.TargetStream); err != nil {
		return nil, err
	}
	if p.source, err = j.openSource(ctx, flow); err != nil {
		return nil, sourceError{err}
	}
	return p, nil
}

// findCopies works out what tells the flow's copies from other messages.
func (j *Job) findCopies(ctx context.Context, p *pair) (err error) {
	flow := new(p.flow) // with the names that it was given
	source, target := p.source.opened(), p.target.opened()
	if streamlog.AreOne(source, target) {
		return fmt.Errorf("both ends are one stream, %s", flow.Stream)
	}
	p.sourceID, p.targetID, p.mapping = source.ID, target.ID, plan.Mapping(flow)
	p.body, p.limit = provenance.NewBodyRules(flow.Stream, flow.TargetStream), p.target.SizeLimit(p.target.info)
	p.cover = p.mapping.Cover(cmp.Or(flow.FilterSubject, ">"))
	oldToolDiffers := func(s string) bool { return p.mapping.Legacy(s) != p.mapping.Apply(s) }
	if p.target.info.Config.SubjectTransform != nil || slices.ContainsFunc(p.source.info.Config.Subjects, oldToolDiffers) {
		p.cover = ">"
	}

	p.origin = provenance.NewIncarnation(source, "")
	if j.AnyNames {
		if err := p.adoptNames(ctx); err != nil {
			return fmt.Errorf("target: %w", err)
		}
	}
	p.names = provenance.NewNames(p.site, p.flow.Name, flow.Stream).AfterOneOffs(flow)
	p.replays = provenance.NewReplays(p.site, p.flow.Name, flow.Stream)
	p.durable, err = p.source.Consumer(ctx, durable.Name(&p.flow))
	if err != nil && !errors.Is(err, natsconn.ErrDenied) {
		return fmt.Errorf("source: %w", err)
	}
	saved := durable.Position(p.durable)
	if saved.Source == p.sourceID {
		p.saved = saved
	}
	// A durable goes with its stream, so whatever id it names is one that this stream has had.
	p.origin = provenance.NewIncarnation(source, saved.Source+" "+saved.Formerly)
	p.returns = provenance.NewIncarnation(target, saved.Confirmed.Formerly)

	streams := resume.Flow{Source: connector.SourceStream{Stream: source}, Target: target, Mapping: p.mapping}
	last, err := streams.RestoredTo(ctx)
	if err != nil {
		return err
	}
	p.restoredTo = last.Seq
	if saved.Confirmed.Target == p.targetID {
		p.restoredTo = max(last.Seq, saved.Confirmed.RestoredTo) // the source may have let go of them since
	}
	p.allBare = p.allBare && p.restoredTo == 0
	return nil
}

// adoptNames takes the names on the target's newest copy from this source.
func (p *pair) adoptNames(ctx context.Context) error {
	p.allBare = true
	adopt := func(m *connector.Message) error {
		hop, ok := provenance.LastHop(m.RawHeader, p.flow.Stream)
		if !ok {
			return nil
		}
		gave, err := p.origin.Gave(ctx, hop)
		if gave {
			p.site, p.flow.Name, p.allBare = hop.Site, hop.Flow, false
		}
		return err
	}
	return p.target.backwards(ctx, p.cover, adopt, func() bool { return !p.allBare })
}

// originalOf gives the source sequence of a message of the target, or 0 unless it is one of the flow's copies or was restored.
func (p *pair) originalOf(ctx context.Context, m *connector.Message) (uint64, error) {
	if m.Position.Seq <= p.restoredTo {
		return m.Position.Seq, nil
	}
	c := p.names.CopyOf(m)
	if c == nil {
		return 0, nil
	}
	if gave, err := p.origin.Gave(ctx, c.Hop); !gave {
		return 0, err
	}
	return c.Seq, nil
}

// loops reports whether the flow passes over a source message for having been in the target.
func (p *pair) loops(ctx context.Context, m *connector.Message) (bool, error) {
	if m.Position.Seq <= p.restoredTo { // whatever it has been through, the target has it
		return false, nil
	}
	return provenance.Loops(ctx, m, p.origin, p.returns)
}

// mayBeBare reports whether a message of either end is so large that its copy may have no provenance headers.
func (p *pair) mayBeBare(m *connector.Message) bool { return p.names.MayBeBare(m, p.limit) }
