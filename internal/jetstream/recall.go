package jetstream

import (
	"context"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// End implements [connector.Recaller].
func (r *reader) End(ctx context.Context) (uint64, error) {
	info, err := r.currentInfo(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// Recall implements [connector.Recaller].
func (r *reader) Recall(ctx context.Context, seq uint64) (*connector.Message, error) {
	m, err := r.stream.Get(ctx, seq)
	if m == nil {
		return nil, err
	}
	m.Key = m.Subject
	if kind, bucket := subjects.Bucket(r.stream.Name); kind == kvKind {
		m.Key = strings.TrimPrefix(m.Subject, kind+"."+bucket+".")
	}
	flow := &r.env.Flow
	if flow.FilterSubject != "" && !subjects.Match(flow.FilterSubject, m.Subject) {
		return &connector.Message{Kind: connector.Marker, Position: m.Position, Time: m.Time}, nil
	}
	m.Subject = subjects.NewMapping(flow.TargetSubjectPrefix, flow.TargetSubjectRemove, flow.Stream, flow.TargetStream).Apply(m.Subject)
	return m, nil
}
