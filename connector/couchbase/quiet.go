package couchbase

import (
	"context"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// A stream says nothing of changes to other collections, so a quiet flow's position would stand still.
// Once tombstones after it were purged, of any collection, the server would roll the next stream back to 0.

// skipEvery is well under the shortest time for which a bucket on disk can keep tombstones, which is an hour.
const skipEvery = 5 * time.Minute

func (r *reader) keepSkipping(ctx context.Context) error {
	for backoff.Sleep(ctx, skipEvery) == nil {
		if err := r.skipOtherCollections(ctx); err != nil {
			r.env.Logger.Debug("could not move the position past the changes of other collections; will try again", "error", err)
		}
	}
	return ctx.Err()
}

// skipOtherCollections takes each stream that has nothing to bring to the end of its vBucket.
func (r *reader) skipOtherCollections(ctx context.Context) error {
	streams, ends := make([]*stream, r.vbuckets), make([]uint64, r.vbuckets)
	err := forEach(ctx, r.own(), func(ctx context.Context, vbucket int) error {
		if s := r.streams[vbucket].Load(); s != nil {
			streams[vbucket] = s
			ends[vbucket], _ = r.askCopies(ctx, vbucket, s.uuid, 0) // one that is moving gives 0, and waits for the next time
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	// This is asked second, so that it covers every change up to those ends.
	last, err := r.lastChanges(ctx)
	if err != nil {
		return err
	}
	for vbucket, s := range streams {
		if s != nil {
			s.skip(last[vbucket], ends[vbucket])
		}
	}
	return nil
}
