package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// levelTimeout is how long the writer may be stopped at the source's end, besides two round trips.
	levelTimeout = 500 * time.Millisecond
	// restFactor keeps searches from taking more than a part of the time.
	restFactor = 3
)

// removals decides when the two streams have to be compared. The cost of that grows with the
// source's gaps, so counts are asked first: a bucket's own limit mostly removes the same at both ends.
type removals struct {
	*writer
	// removed is the source's count of removals, which last changed when it ended at changedBy.
	removed, changedBy uint64
	// isFollowed says that the replica holds none of those.
	isFollowed bool
	restUntil  time.Time
	// anchor is the view before this one.
	anchor View
}

// follow removes what the source has removed.
func (r *removals) follow(ctx context.Context, v View) error {
	state := &v.Source.State
	if count := removed(state); count != r.removed {
		r.removed, r.changedBy, r.isFollowed = count, state.LastSeq, false
	}
	if r.isFollowed {
		return nil
	}
	if err := r.checkAnchor(ctx, v); err != nil {
		return err
	}
	if err := r.remover.removeOldest(ctx, v); err != nil {
		return err
	}
	done, err := r.followInside(ctx, v)
	// A message that was removed may still have been on its way to the replica.
	r.isFollowed = done && err == nil && v.Replica.State.LastSeq >= r.changedBy
	return err
}

// followInside reports whether it has dealt with the gaps after the source's first message.
func (r *removals) followInside(ctx context.Context, v View) (done bool, err error) {
	gaps := v.Source.State.NumDeleted
	if gaps == 0 || v.IsLevel() && v.Replica.State.Msgs == v.Source.State.Msgs {
		return true, nil
	}
	if gaps > fewGaps && !v.IsLevel() {
		if agree, err := r.countsAgree(ctx); agree || err != nil {
			return agree, err
		}
	}
	began := time.Now()
	if began.Before(r.restUntil) {
		return false, nil
	}
	err = r.remover.removeInside(ctx, v)
	if !v.IsLevel() {
		r.restUntil = began.Add(restFactor * time.Since(began))
	}
	return true, err
}

// countsAgree stops the writer at the source's end for a moment, and reports whether both then hold as many messages.
func (r *removals) countsAgree(ctx context.Context) (bool, error) {
	r.valve.stopAfter(0)
	defer r.valve.stopAfter(open)
	source, err := r.from.stream.Current(ctx)
	if err != nil {
		return false, err
	}
	r.valve.stopAfter(source.State.LastSeq)
	for giveUpAt := time.Now().Add(levelTimeout + 2*r.roundTrip); time.Now().Before(giveUpAt); {
		replica, err := r.claim.Inspect(ctx)
		if err != nil {
			return false, err
		}
		switch {
		case replica.State.LastSeq < source.State.LastSeq:
			err = backoff.Sleep(ctx, shortestPause)
		case replica.State.Msgs > source.State.Msgs && r.hasFillers.Load():
			err = r.purgeNewFillers(ctx)
		default:
			return replica.State.Msgs <= source.State.Msgs, nil
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

// checkAnchor fails if the source was rolled back since the last view, and has grown past it again.
func (r *removals) checkAnchor(ctx context.Context, v View) error {
	before := &r.anchor.Source.State
	r.anchor = v
	if before.Msgs == 0 || before.LastSeq == v.Source.State.LastSeq && before.LastTime.Equal(v.Source.State.LastTime) {
		return nil
	}
	m, err := r.from.stream.Get(ctx, before.LastSeq)
	if m != nil && m.Time.After(before.LastTime) {
		return fmt.Errorf("%w: its message %d is not the one that it had", errRolledBack, before.LastSeq)
	}
	return err
}
