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
	"github.com/streamreplicator/sr/internal/jetstream"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// pair is the two streams of a flow, and what tells its copies from other messages.
type pair struct {
	flow           config.Flow
	site           string
	source, target end
	// sourceID and targetID name the streams' present lives.
	sourceID, targetID string
	names, replays     provenance.Flow
	mapping            subjects.Mapping
	body               provenance.BodyRules
	// cover matches the subject of every copy, and limit is the most that one can take.
	cover string
	limit int
	// unstamped says that the target has no copy under any names, where any would do.
	unstamped bool
	// durable is the flow's, or nil. saved is zero unless that is about this very source.
	durable *js.ConsumerInfo
	saved   jetstream.Saved
}

// openPair asks about the target first, so that the source has every message that it has a copy of.
func (j *Job) openPair(ctx context.Context, flow *config.Flow) (p *pair, err error) {
	p = &pair{flow: *flow, site: j.Config.Name}
	if p.target, err = j.openEnd(ctx, "target", flow.Target(), flow.TargetStream); err != nil {
		return nil, err
	}
	if p.source, err = j.openSource(ctx, flow); err != nil {
		return nil, err
	}
	p.sourceID, p.targetID = provenance.StreamID(flow.Stream, p.source.info.Created), provenance.StreamID(flow.TargetStream, p.target.info.Created)
	if p.sourceID == p.targetID {
		return nil, fmt.Errorf("both ends are one stream, %s", flow.Stream)
	}
	p.mapping = subjects.NewMapping(flow.TargetSubjectPrefix, flow.TargetSubjectRemove, flow.Stream, flow.TargetStream)
	p.body, p.limit = provenance.NewBodyRules(flow.Stream, flow.TargetStream), p.target.SizeLimit(p.target.info)
	p.cover = p.mapping.Cover(cmp.Or(flow.FilterSubject, ">"))
	oldToolDiffers := func(s string) bool { return p.mapping.Legacy(s) != p.mapping.Apply(s) }
	if p.target.info.Config.SubjectTransform != nil || slices.ContainsFunc(p.source.info.Config.Subjects, oldToolDiffers) {
		p.cover = ">"
	}

	if j.AnyNames {
		if err := p.adoptNames(ctx); err != nil {
			return nil, fmt.Errorf("target: %w", err)
		}
	}
	p.names, p.replays = provenance.NewFlow(p.site, p.flow.Name, flow.Stream).AfterOneOffs(flow), provenance.NewReplays(p.site, p.flow.Name, flow.Stream)
	p.durable, err = p.source.Consumer(ctx, jetstream.DurableName(&p.flow))
	if err != nil && !errors.Is(err, natsconn.ErrDenied) {
		return nil, fmt.Errorf("source: %w", err)
	}
	if saved := jetstream.SavedIn(p.durable); saved.Source == p.sourceID {
		p.saved = saved
	}
	return p, nil
}

// adoptNames takes the names on the target's newest copy from this source.
func (p *pair) adoptNames(ctx context.Context) error {
	p.unstamped = true
	return p.target.backwards(ctx, p.cover, p.target.info.State.LastSeq, func(m *connector.Message) {
		if hop, ok := provenance.LastHop(m.Header, p.flow.Stream); ok && p.fromThisLife(hop.Stamp) {
			p.site, p.flow.Name, p.unstamped = hop.Site, hop.Name, false
		}
	}, func() bool { return !p.unstamped })
}

// fromThisLife reports whether a copy under the flow's names is of a message of the source as it is now.
func (p *pair) fromThisLife(stamp provenance.Stamp) bool {
	if stamp.StreamID == p.sourceID {
		return true
	}
	info := p.source.info
	if stamp.Millis >= info.Created.UnixMilli() {
		return stamp.StreamID == "" // the old tool's; any other is from another site of the same name
	}
	// A restored stream holds messages from before it was made.
	return info.State.Msgs > 0 && stamp.Millis >= info.State.FirstTime.UnixMilli()
}

// copyOf reads the stamp of one of the flow's copies.
func (p *pair) copyOf(m *connector.Message) (provenance.Stamp, bool) {
	stamp, ok := p.names.Stamp(m.Header)
	return stamp, ok && p.fromThisLife(stamp)
}

// loops reports whether the flow passes over a source message for having been in the target.
func (p *pair) loops(m *connector.Message) bool {
	return len(m.Header) > 0 && (provenance.HasBeenIn(m.Header, p.targetID) || provenance.HasBeenIn(m.Header, p.sourceID))
}

// mayBeBare reports whether a message of either end is so large that its copy may have no mark.
func (p *pair) mayBeBare(m *connector.Message) bool {
	return streamread.Size(m)+p.names.Room() > p.limit
}
