package postgres

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/streamreplicator/sr/connector"
)

const plugin = "pgoutput"

// slot is the state of the flow's slot, and of the log, at one moment.
type slot struct {
	exists, lost bool
	// fits is false for a slot of that name with another database or plug-in.
	fits bool
	// reader is the server process that has it, or 0.
	reader    uint32
	confirmed pglogrepl.LSN
	// failover says that standbys may keep a copy of it.
	failover bool
	retained uint64
	// snapshotDue is kept as a second, physical slot that retains nothing: a
	// record that needs no privilege beyond replication and no table.
	snapshotDue bool

	// Every transaction that had committed at the time now ends by the position end.
	now time.Time
	end pglogrepl.LSN
}

const slotQuery = `
select s.slot_name is not null, coalesce(wal_status = 'lost', false),
  coalesce(database = current_database() and plugin = 'pgoutput', false),
  coalesce(active_pid, 0), coalesce(confirmed_flush_lsn, '0/0')::text, greatest(wal.lsn - restart_lsn, 0)::int8,
  exists (select from pg_replication_slots where slot_name = $2 and slot_type = 'physical' and restart_lsn is null),
  coalesce(to_jsonb(s) ->> 'failover' = 'true', false), now(), wal.lsn::text
from (select case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end) wal (lsn)
left join pg_replication_slots s on slot_name = $1`

func (s *source) findSlot(ctx context.Context, db catalog) (slot, error) {
	var v slot
	err := db.QueryRow(ctx, slotQuery, s.slot, s.slot+snapshotSuffix).
		Scan(&v.exists, &v.lost, &v.fits, &v.reader, &v.confirmed, &v.retained, &v.snapshotDue, &v.failover, &v.now, &v.end)
	if err != nil {
		return v, fmt.Errorf("look up slot %s: %w", s.slot, classify(err))
	}
	return v, nil
}

// verify returns the reason why the flow cannot read on from v.
func (s *source) verify(v slot, p publication) error {
	switch {
	case v.exists && !v.fits:
		return fmt.Errorf("slot %s is not a %s slot of this database: choose another name with slot", s.slot, plugin)
	case v.exists && p.oid == 0:
		return s.gap("slot %s cannot be read without publication %s, which does not exist", s.slot, s.publication)
	case v.exists || s.hadSlot(p):
		return s.requireSlot(v)
	}
	return nil
}

// firstOrLost leaves the making of a slot to the operator, where the flow could not record that it had.
func (s *source) firstOrLost() error {
	statement := fmt.Sprintf("SELECT pg_create_logical_replication_slot(%s, '%s')", quoteText(s.slot), plugin)
	if s.settings.snapshots() {
		// The mark goes first, since a flow that is waiting starts as soon as it sees its slot.
		statement = fmt.Sprintf("SELECT pg_create_physical_replication_slot(%s); %s", quoteText(s.slot+snapshotSuffix), statement)
	}
	return fmt.Errorf("slot %s does not exist. Since sr did not make publication %s, it cannot tell whether this is the first start "+
		"or the slot was lost with unread changes. To start from now on, run: %s", s.slot, s.publication, statement)
}

func (s *source) requireSlot(v slot) error {
	switch {
	case v.lost:
		return s.gap("slot %s is lost: the server has removed WAL that it needed", s.slot)
	case !v.exists:
		return s.gap("slot %s is lost: it was dropped, or did not survive a failover or a restore", s.slot)
	}
	return nil
}

func (s *source) gap(format string, args ...any) error {
	return fmt.Errorf("%w: %s. Changes have been missed. To start afresh, run sr admin drop-slot for this flow and start it again, "+
		"with snapshot: true to read the existing rows", connector.ErrFatal, fmt.Sprintf(format, args...))
}

// hadSlot tells a slot that is gone from one that is yet to be made.
func (s *source) hadSlot(p publication) bool {
	if p.record != "" || s.sawSlot.Load() {
		return true
	}
	if !p.foreign() || !s.recordsInFile() {
		return false
	}
	_, err := os.Stat(s.recordFile())
	return err == nil
}

func (s *source) setSnapshotDue(ctx context.Context, db catalog, due bool) error {
	statement := "select pg_drop_replication_slot($1)"
	if due {
		statement = "select pg_create_physical_replication_slot($1)"
	}
	if _, err := db.Exec(ctx, statement, s.slot+snapshotSuffix); err != nil {
		return fmt.Errorf("record the state of the snapshot in slot %s: %w", s.slot+snapshotSuffix, classify(err))
	}
	return nil
}

// failsOver reports whether a slot can be marked for standbys to keep a copy of.
func (v server) failsOver() bool { return v.version >= versionOfFailoverSlots && !v.standby }

func (v server) slotOptions(temporary, snapshot bool) pglogrepl.CreateReplicationSlotOptions {
	// Version 14 knows only the older syntax, which has no word for failover.
	older, newer := "NOEXPORT_SNAPSHOT", "(SNAPSHOT 'nothing', FAILOVER)"
	if snapshot {
		older, newer = "USE_SNAPSHOT", "(SNAPSHOT 'use', FAILOVER)"
	}
	if v.failsOver() && !temporary {
		return pglogrepl.CreateReplicationSlotOptions{SnapshotAction: newer}
	}
	return pglogrepl.CreateReplicationSlotOptions{Temporary: temporary, SnapshotAction: older}
}

// markForFailover is for a slot that an operator made, or that is from before an upgrade.
func (s *source) markForFailover(ctx context.Context, c *walConn) error {
	if err := c.Exec(ctx, "ALTER_REPLICATION_SLOT "+quoteName(s.slot)+" (FAILOVER)").Close(); err != nil {
		return fmt.Errorf("mark slot %s for failover: %w", s.slot, classify(err))
	}
	return nil
}

// createSlot returns the position from which the new slot has every change.
func (s *source) createSlot(ctx context.Context, c *walConn, name string, options pglogrepl.CreateReplicationSlotOptions) (pglogrepl.LSN, error) {
	defer time.AfterFunc(5*time.Second, func() {
		s.env.Logger.Warn("creating a slot waits until every open transaction that has written has ended", "slot", name)
	}).Stop()
	created, err := pglogrepl.CreateReplicationSlot(ctx, c.PgConn, quoteName(name), plugin, options)
	if err != nil {
		return 0, fmt.Errorf("create slot %s: %w", name, classify(err))
	}
	return pglogrepl.ParseLSN(created.ConsistentPoint)
}

// temporarySlot is a name for a slot that ends with this connection.
func (c *walConn) temporarySlot() string { return fmt.Sprintf("sr_temporary_%d", c.PID()) }
