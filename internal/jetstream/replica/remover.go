package replica

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// deletesAtOnce fills a long link, and stays far below the 10,000 requests that a server queues.
	deletesAtOnce = 512
	// Up to fewRemovals were deleted by hand, perhaps for privacy's sake, so their copies are overwritten.
	fewRemovals = 16
	// samples are the messages whose subjects are tried for a purge.
	samples = 64
)

// Remover takes out of a replica what its source has removed. A removed message never comes
// back, so nothing that it does can be undone by a race with the source or with the writer.
type Remover struct {
	Source, Replica jsapi.Stream
	// Confirm is asked just before each change.
	Confirm func(context.Context) error
}

func (r *Remover) sourceLog(v View) connector.Log { return streamlog.On(r.Source, v.Source.StreamInfo) }
func (r *Remover) replicaLog(v View) connector.Log {
	return streamlog.On(r.Replica, v.Replica.StreamInfo)
}

// PurgeFillers removes the messages that stand for the source's gaps.
func (r *Remover) PurgeFillers(ctx context.Context) error {
	_, err := r.purge(ctx, GapSubject, open)
	return err
}

// RemoveAll removes every message up to the view's end that the source no longer holds.
func (r *Remover) RemoveAll(ctx context.Context, v View) error {
	if err := r.removeOldest(ctx, v); err != nil || v.Source.State.NumDeleted == 0 {
		return err
	}
	return r.removeInside(ctx, v)
}

// removeOldest removes what comes before the source's first message.
func (r *Remover) removeOldest(ctx context.Context, v View) error {
	held := &v.Replica.State
	first := min(v.Source.State.FirstSeq, held.LastSeq+1)
	if held.Msgs == 0 || first <= held.FirstSeq {
		return nil
	}
	_, err := r.purge(ctx, "", first)
	return err
}

// removeInside removes what the source has removed after its first message.
func (r *Remover) removeInside(ctx context.Context, v View) error {
	for {
		surplus, err := r.findSurplus(ctx, v)
		if err != nil {
			return fmt.Errorf("looking for removed messages: %w", err)
		}
		if len(surplus) > deletesAtOnce {
			purged, err := r.purgeSubjects(ctx, v, surplus)
			if err != nil {
				return err
			}
			if purged > deletesAtOnce { // that was quicker than deleting them, so it is worth another look
				continue
			}
		}
		erase := len(surplus) <= fewRemovals && v.Source.Config.Retention == js.LimitsPolicy
		if err := r.deleteEach(ctx, surplus, erase); err != nil || len(surplus) < maxSurplus {
			return err
		}
	}
}

// purgeSubjects takes the subjects of some surplus messages, and purges each up to the source's oldest message on it.
func (r *Remover) purgeSubjects(ctx context.Context, v View, surplus []uint64) (uint64, error) {
	var tried sync.Map
	var total atomic.Uint64
	group, ctx := errgroup.WithContext(ctx)
	for i := range samples {
		group.Go(func() error {
			m, err := r.Replica.Get(ctx, surplus[i*len(surplus)/samples])
			if m == nil {
				return err
			}
			if _, wasTried := tried.LoadOrStore(m.Subject, true); wasTried {
				return nil
			}
			below := v.Replica.State.LastSeq + 1
			oldest, err := r.Source.Next(ctx, m.Subject, 1)
			if err != nil {
				return err
			}
			if oldest != nil {
				below = min(below, oldest.Position.Seq)
			}
			purged, err := r.purge(ctx, m.Subject, below)
			total.Add(purged)
			return err
		})
	}
	err := group.Wait()
	return total.Load(), err
}

func (r *Remover) deleteEach(ctx context.Context, seqs []uint64, erase bool) error {
	group, deleting := errgroup.WithContext(ctx)
	group.SetLimit(deletesAtOnce)
	for _, seq := range seqs {
		if deleting.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := r.Confirm(deleting); err != nil {
				return err
			}
			if err := r.Replica.RemoveMessage(deleting, seq, erase); err != nil {
				return fmt.Errorf("deleting message %d: %w", seq, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (r *Remover) purge(ctx context.Context, filter string, below uint64) (uint64, error) {
	if err := r.Confirm(ctx); err != nil {
		return 0, err
	}
	purged, err := r.Replica.PurgeBelow(ctx, filter, below)
	if err != nil {
		return 0, fmt.Errorf("purging: %w", err)
	}
	return purged, nil
}
