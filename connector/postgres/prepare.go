package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/connector"
)

// prepare makes what is missing, and returns the slot to read. The steps are in
// an order that lets the next attempt go on from a crash after any of them.
func (r *reader) prepare(ctx context.Context) (slot string, err error) {
	s, found := r.source, &r.found
	if pid := found.slot.reader; pid != 0 && !r.evict(ctx, pid) {
		return "", fmt.Errorf("%w: server process %d is reading slot %s", connector.ErrRival, pid, s.slot)
	}
	snapshot := s.wantsSnapshot(*found)
	if snapshot != found.slot.snapshotDue {
		if err := s.setSnapshotDue(ctx, r.db, snapshot); err != nil {
			return "", err
		}
	}
	r.warnOfChanges()
	if err := r.publish(ctx); err != nil {
		return "", err
	}
	if found.slot.exists && !found.slot.failover && found.server.failsOver() {
		if err := s.markForFailover(ctx, r.wal); err != nil {
			return "", err
		}
	}

	switch {
	case snapshot && found.slot.exists:
		// The slot stays, since the target may hold rows that have been deleted since it was made.
		err = r.beginSnapshot(ctx, "")
	case snapshot:
		err = r.beginSnapshot(ctx, s.slot)
	case !found.slot.exists:
		_, err = s.createSlot(ctx, r.wal, s.slot, found.server.slotOptions(false, false))
	}
	if err != nil {
		return "", err
	}
	if !found.slot.exists {
		s.env.Logger.Info("created the replication slot", "slot", s.slot)
	}
	r.record = s.recordOf(*found, snapshot)
	if r.record.String() != found.record.String() {
		if err := s.saveRecord(ctx, r.db, s.recordHome(*found), r.record); err != nil {
			return "", err
		}
	}
	s.sawSlot.Store(true)
	found.slot, err = s.findSlot(ctx, r.db)
	found.slot.confirmed = max(found.slot.confirmed, r.record.Floor)
	return s.slot, err
}

func (r *reader) warnOfChanges() {
	log := r.source.env.Logger
	unread := slices.DeleteFunc(r.found.added(), func(t table) bool { return t.wants.read })
	if r.found.slot.exists && len(unread) > 0 {
		log.Warn("tables are new to the flow or its publication, and their earlier changes are not copied", "tables", fmt.Sprint(unread))
	}
	for _, t := range r.found.attached {
		if t.wants.read {
			log.Info("a partition was attached with rows in it, so the tables are read again", "table", t.String())
		} else {
			log.Warn("a partition was attached with rows in it; without snapshot those rows are not copied", "table", t.String())
		}
	}
	if len(r.found.rekeyed) > 0 {
		log.Warn("tables have a new key; no deletions are sent under the old one", "tables", fmt.Sprint(r.found.rekeyed))
	}
}

const evictQuery = `
select pg_terminate_backend(pid, 5000) from pg_stat_activity
where pid = $1 and usename = current_user and application_name = current_setting('application_name')`

// evict lets an elected node take the slot from a leader that is frozen or cut
// off, which the server would otherwise wait on until its timeout.
func (r *reader) evict(ctx context.Context, pid uint32) (evicted bool) {
	if r.source.env.Flow.LeaderElectionName == "" || r.db.QueryRow(ctx, evictQuery, int64(pid)).Scan(&evicted) != nil {
		return false
	}
	r.source.env.Logger.Info("ended the previous leader's session", "slot", r.source.slot, "pid", pid)
	return evicted
}

func (r *reader) publish(ctx context.Context) (err error) {
	s, found := r.source, &r.found
	statements := s.publishStatements(found.publication, found.tables)
	if found.publication.foreign() || statements == "" {
		return nil
	}
	if _, err := r.db.Exec(ctx, statements); err != nil {
		return fmt.Errorf("set up publication %s (the role must own its tables, and have CREATE on the database): %w", s.publication, classify(err))
	}
	if len(found.lapsed) > 0 {
		s.env.Logger.Warn("the publication had lost tables or operations, so the rows are read again; rows that were deleted meanwhile stay in the target",
			"lapsed", strings.Join(found.lapsed, ", "))
	}
	s.env.Logger.Info("set up the publication", "publication", s.publication, "tables", fmt.Sprint(found.tables))
	found.publication, err = s.findPublication(ctx, r.db)
	return err
}

// prepareDryRun returns a copy of the slot that ends with the connection, so
// that the real flow can run beside it; or "" if there is no slot to copy.
func (r *reader) prepareDryRun(ctx context.Context) (slot string, err error) {
	s := r.source
	if r.found.slot.exists {
		slot = r.wal.temporarySlot()
		statement := fmt.Sprintf("select pg_copy_logical_replication_slot(%s, %s, true)", quoteText(s.slot), quoteText(slot))
		if err := r.wal.Exec(ctx, statement).Close(); err != nil {
			return "", fmt.Errorf("copy slot %s for a dry run: %w", s.slot, classify(err))
		}
	} else {
		s.env.Logger.Warn("a dry run creates no slot, so it shows no changes until the flow has run for real", "slot", s.slot)
	}
	if s.wantsSnapshot(r.found) {
		err = r.beginSnapshot(ctx, "")
	}
	return slot, err
}
