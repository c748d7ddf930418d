package postgres

import (
	"context"
	"errors"

	"github.com/streamreplicator/sr/connector"
)

var (
	_ connector.Refiller    = (*reader)(nil)
	_ connector.Snapshotter = (*reader)(nil)
)

// Fills implements [connector.Refiller].
func (r *reader) Fills(ctx context.Context, target string) (again bool) {
	err := r.WritesTo(ctx, map[string]string{"stream": target})
	if err != nil {
		r.queue.End(err)
	}
	return errors.Is(err, connector.ErrReopen)
}

// WritesTo implements [connector.Snapshotter].
func (r *reader) WritesTo(ctx context.Context, destinations map[string]string) error {
	r.recording.Lock()
	defer r.recording.Unlock()
	if r.refillDue {
		return connector.ErrReopen
	}
	s, next := r.source, r.record
	home := s.recordHome(r.found)
	if s.env.DryRun || home == nowhere {
		return nil
	}

	var replaced string
	next.Destinations, replaced = r.record.Destinations.With(destinations)
	if next.Destinations == r.record.Destinations {
		return nil
	}
	snapshotIsAhead := r.snapshot != nil && !r.hasBegun()
	refill := replaced != "" && s.settings.snapshots() && !snapshotIsAhead
	next.SnapshotDue = next.SnapshotDue || refill

	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	db, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer db.close()
	if err := s.saveRecord(ctx, db, home, next); err != nil {
		return err
	}
	r.record = next
	r.refillDue = refill

	switch {
	case refill:
		s.env.Logger.Warn("the target was recreated or replaced, so the rows are read again", "destination", replaced)
		return connector.ErrReopen
	case replaced != "" && !s.settings.snapshots():
		s.env.Logger.Warn("the target was recreated or replaced; without snapshot it gets only later changes", "destination", replaced)
	}
	return nil
}

func (r *reader) hasBegun() bool {
	select {
	case <-r.begun:
		return true
	default:
		return false
	}
}
