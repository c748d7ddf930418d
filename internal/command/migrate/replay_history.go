package migrate

import (
	"cmp"
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// documentsOf says which messages replace each other at the flow's target. In a stream, none is known to.
func documentsOf(flow *config.Flow, origin connector.Origin) connector.Documents {
	if documenter, ok := flow.TargetSettings.(connector.Documenter); ok {
		return documenter.Documents(origin)
	}
	return connector.Documents{Name: func(*connector.Message) string { return "" }}
}

// history finds what a source stream has stored since its letters.
type history struct {
	job  *Job
	flow *config.Flow
	// source is nil until a letter needs it.
	source *end

	// newest has an entry for each document that a letter names by the flow's own key setting. It is
	// the highest sequence with that name, among those before next. next is 0 if no letter names one.
	newest map[string]uint64
	next   uint64
}

// expect is told of every letter before the first review, so that the stream is read only once.
func (h *history) expect(l deadletter.Letter) {
	documents := documentsOf(h.flow, l.Origin())
	if h.flow.SourceSettings != nil || !documents.Rekeyed {
		return
	}
	if name := documents.Name(new(l.Message())); name != "" {
		h.newest[name] = 0
		h.next = min(cmp.Or(h.next, l.Position.Seq), l.Position.Seq)
	}
}

// review is [connector.Reviewer] for a stream.
func (h *history) review(ctx context.Context, origin connector.Origin, msgs []*connector.Message) ([]connector.Recency, error) {
	documents := documentsOf(h.flow, origin)
	kind, _ := subjects.Bucket(h.flow.Stream)
	isBucket := kind == subjects.KeyValue
	recencies := make([]connector.Recency, len(msgs))
	isRead := false
	for i, m := range msgs {
		name := documents.Name(m)
		recencies[i] = connector.Newest
		if !isBucket && name == "" {
			continue
		}
		var err error
		if !isRead {
			isRead, err = true, h.read(ctx, documents)
		}
		switch {
		case err != nil:
		case h.newest[name] > m.Position.Seq:
			recencies[i] = connector.Superseded
		case isBucket:
			recencies[i], err = h.inBucket(ctx, m)
		default:
			recencies[i], err = h.inStream(ctx, origin, m)
		}
		if err != nil {
			return nil, err
		}
	}
	return recencies, nil
}

// read brings the source's state and newest up to date.
func (h *history) read(ctx context.Context, documents connector.Documents) error {
	if h.source == nil {
		source, err := h.job.openEnd(ctx, "open", h.flow.Source(), h.flow.Stream)
		if err != nil {
			return err
		}
		h.source = &source
	} else if err := h.source.refresh(ctx); err != nil {
		return err
	}
	last, mapping := h.source.info.State.LastSeq, plan.Mapping(h.flow)
	if h.next == 0 || h.next > last {
		return nil
	}
	err := h.source.scan(ctx, connector.Range{Filter: h.flow.FilterSubject, From: h.next}, last, func(m *connector.Message) error {
		m.Subject, m.Header = mapping.Apply(m.Subject), header.Decode(m.RawHeader)
		name := documents.Name(m)
		if _, wanted := h.newest[name]; wanted {
			h.newest[name] = m.Position.Seq
		}
		return nil
	})
	if err == nil {
		h.next = last + 1
	}
	return err
}

func (h *history) inBucket(ctx context.Context, m *connector.Message) (connector.Recency, error) {
	if m.Key == "" {
		return connector.Unknown, nil
	}
	kind, bucket := subjects.Bucket(h.flow.Stream)
	newest, err := h.source.Last(ctx, kind+"."+bucket+"."+m.Key)
	switch {
	case err != nil:
		return connector.Unknown, err
	case isSameMessage(newest, m):
		return connector.Newest, nil
	case m.Op == connector.Delete && (newest == nil || resume.DeletesKey(newest)):
		return connector.Newest, nil
	}
	return connector.Superseded, nil // a key that has no message has been purged, or has expired
}

// inStream is for a message with no later one of its name in the stream, which may have discarded that.
func (h *history) inStream(ctx context.Context, origin connector.Origin, m *connector.Message) (connector.Recency, error) {
	state := h.source.info.State
	keepsOrder := h.source.info.Config.Retention == js.LimitsPolicy && state.FirstSeq <= m.Position.Seq+1
	isRouted := m.Route != nil // by a mapping function, which the later messages have not been through here
	if isRouted || !keepsOrder && state.LastSeq != m.Position.Seq {
		return connector.Unknown, nil
	}
	if origin.Identity == h.source.opened().ID {
		return connector.Newest, nil
	}
	// The stream has been made again, unless only its creation time has moved.
	held, err := h.source.Get(ctx, m.Position.Seq)
	if !isSameMessage(held, m) {
		return connector.Unknown, err
	}
	return connector.Newest, nil
}

func isSameMessage(held, m *connector.Message) bool {
	return held != nil && held.Position.Seq == m.Position.Seq && held.Time.Equal(m.Time)
}
