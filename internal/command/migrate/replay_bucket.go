package migrate

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// outdated gives [Superseded] for a letter from a bucket whose key has changed
// since. A keyed target cannot be asked, and would take the old value for new.
func (r *replay) outdated(ctx context.Context, l deadletter.Letter) (Fate, error) {
	kind, bucket := subjects.Bucket(l.Stream)
	if kind != subjects.KeyValue || r.flow.SourceSettings != nil || l.Route != nil {
		return "", nil
	}
	if r.bucket == nil {
		source, err := r.job.openEnd(ctx, "source", r.flow.Source(), l.Stream)
		if jsapi.Is(err, jsapi.StreamNotFound) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		r.bucket = &source
	}
	newest, err := r.bucket.Last(ctx, kind+"."+bucket+"."+l.Key)
	if err != nil {
		return "", fmt.Errorf("source: %w", err)
	}
	if newest != nil && (newest.Position.Seq != l.Position.Seq || !newest.Time.Equal(l.SourceTime)) {
		return Superseded, nil
	}
	return "", nil
}
