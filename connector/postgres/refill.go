package postgres

import (
	"context"
	"errors"
	"maps"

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

	replaced := replacedDestination(next.Destinations, destinations)
	next.Destinations = map[string]string{}
	if replaced == "" {
		maps.Copy(next.Destinations, r.record.Destinations)
	}
	maps.Copy(next.Destinations, destinations)
	if maps.Equal(next.Destinations, r.record.Destinations) {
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
		s.env.Logger.Warn("the target is not the one that was filled, so the rows are read again", "destination", replaced)
		return connector.ErrReopen
	case replaced != "" && !s.settings.snapshots():
		s.env.Logger.Warn("the target is not the one that was filled, and without snapshot it gets only later changes", "destination", replaced)
	}
	return nil
}

// replacedDestination names one that cannot have what the flow has written so far, or is "".
func replacedDestination(recorded, present map[string]string) string {
	for name, incarnation := range present {
		was, known := recorded[name]
		isNew := !known && len(recorded) > 0
		if isNew || was != "" && was != incarnation {
			return name
		}
	}
	return ""
}

func (r *reader) hasBegun() bool {
	select {
	case <-r.begun:
		return true
	default:
		return false
	}
}
