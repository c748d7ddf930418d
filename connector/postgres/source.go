package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	oldestVersion             = 140000
	versionOfFailoverSlots    = 170000
	versionOfGeneratedColumns = 180000

	unlimitedRetention = "max_slot_wal_keep_size is unlimited, so the server keeps WAL for a stopped or stalled flow until its disk is full"
	retentionRemedy    = "set max_slot_wal_keep_size to what the disk can spare, and alert on replicator_lag_bytes"

	noRecord     = "the flow has nowhere to record its tables, since the server is a standby and sr did not make the publication; it will not notice an added table, a changed key or a recreated target"
	recordRemedy = "set state_store in a flow that is not elected, or read from the primary"
)

type source struct {
	settings          *Settings
	env               connector.Env
	slot, publication string

	sawSlot, warned atomic.Bool
	// end is where a flow that runs once stops.
	end atomic.Uint64
	// confirmed is how far the last reader got, which may be past the slot.
	confirmed atomic.Pointer[place]
	// misled says that the last reader sought a change which the log does not have.
	misled      atomic.Bool
	backlogKeys backlogKeys
	// watched is what an open reader last saw of the slot.
	watched atomic.Pointer[sighting]
}

type sighting struct {
	slot slot
	at   time.Time
}

var (
	_ connector.Source  = (*source)(nil)
	_ connector.Checker = (*source)(nil)
	_ connector.Lagger  = (*source)(nil)
)

// NewSource implements [connector.SourceSettings].
func (s *Settings) NewSource(env connector.Env) (connector.Source, error) { return s.newSource(env) }

func (s *Settings) newSource(env connector.Env) (*source, error) {
	cfg, err := parseURL(env.Flow.SourceURL, nil)
	if err != nil {
		return nil, fmt.Errorf("source_url %w", err)
	}
	slot := cmp.Or(s.Slot, defaultSlot(env, cmp.Or(cfg.Database, cfg.User)))
	return &source{settings: s, env: env, slot: slot, publication: cmp.Or(s.Publication, slot)}, nil
}

// server is what the flow needs to know of the server as a whole.
type server struct {
	version       int
	walLevel      string
	senderTimeout time.Duration
	keepsAllWAL   bool
	freeSlots     int
	mayPublish    bool
	standby       bool
	// outrunsStandbys says that it has standbys, and sends changes to a slot that is marked for failover before they have them.
	outrunsStandbys bool
}

const serverQuery = `
select current_setting('server_version_num')::int, current_setting('wal_level'),
  (select setting::int8 * 1000000 from pg_settings where name = 'wal_sender_timeout'),
  coalesce(current_setting('max_slot_wal_keep_size', true), '-1') = '-1',
  current_setting('max_replication_slots')::int - (select count(*) from pg_replication_slots),
  has_database_privilege(current_database(), 'create'), pg_is_in_recovery(),
  coalesce(current_setting('synchronized_standby_slots', true) = '', false)
    and exists (select from pg_replication_slots where slot_type = 'physical' and active)`

func (c catalog) server(ctx context.Context) (server, error) {
	var v server
	var nanoseconds int64
	err := c.QueryRow(ctx, serverQuery).Scan(&v.version, &v.walLevel, &nanoseconds, &v.keepsAllWAL, &v.freeSlots, &v.mayPublish, &v.standby, &v.outrunsStandbys)
	v.senderTimeout = time.Duration(nanoseconds)
	switch {
	case err != nil:
		return v, fmt.Errorf("read the server's settings: %w", classify(err))
	case v.version < oldestVersion:
		return v, fmt.Errorf("the server is PostgreSQL %d, and %d or later is needed", v.version/10000, oldestVersion/10000)
	case v.walLevel != "logical":
		return v, fmt.Errorf("wal_level is %s: set it to logical, and restart the server", v.walLevel)
	}
	return v, nil
}

// survey is everything that an attempt finds before it changes anything.
type survey struct {
	server      server
	tables      []table
	publication publication
	slot        slot
	// lapsed is what the flow has missed the changes of; see [source.lapsed].
	lapsed []string
	record record
	// rekeyed are the tables whose events go on under a new key.
	rekeyed []string
	// attached are the tables that have a new partition which came with rows.
	attached []table
}

func (s *source) survey(ctx context.Context, db catalog) (v survey, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	v.server, err = db.server(ctx)
	if err != nil {
		return v, err
	}
	v.publication, err = s.findPublication(ctx, db)
	if err != nil {
		return v, err
	}
	v.slot, err = s.findSlot(ctx, db)
	if err != nil {
		return v, err
	}
	err = s.verify(v.slot, v.publication)
	if err != nil {
		return v, err
	}
	if v.slot.exists {
		if v.record, err = s.loadRecord(ctx, db, v); err != nil {
			return v, err
		}
	}
	v.tables, err = s.findTables(ctx, db, v)
	if err != nil {
		return v, err
	}
	if !v.publication.foreign() {
		v.lapsed = s.lapsed(v)
	} else if !v.slot.exists && !s.recordsInFile() && !s.env.DryRun {
		return v, s.firstOrLost()
	}
	err = cmp.Or(s.requireUnbroken(v), s.requireSameIDs(v), s.requireSamePlacement(v), s.followKeys(&v))
	if err != nil {
		return v, err
	}
	v.attached, err = db.withAttachedRows(ctx, v)
	return v, err
}

// findTables refuses any table whose changes cannot be copied.
func (s *source) findTables(ctx context.Context, db catalog, v survey) (_ []table, err error) {
	v.tables, err = db.tables(ctx, s.settings)
	if err != nil {
		return nil, err
	}
	published := setOf(s.settings.changes())
	if v.publication.foreign() {
		published = operationSet{} // what it does to the application is not the flow's doing
		if err := s.fitTo(ctx, db, v); err != nil {
			return nil, err
		}
	}
	for i := range v.tables {
		t := &v.tables[i]
		t.place(s.env)
		if err := t.refusal(published, v.server.version); err != nil {
			return nil, err
		}
	}
	return v.tables, nil
}

// added returns the tables that the slot has not been reading all along.
func (v survey) added() []table {
	if v.publication.ours {
		if added := v.publication.lacks(v.tables); len(added) > 0 {
			return added
		}
	}
	return v.record.lacks(v.tables)
}

// wantsSnapshot is true for a new slot, after an interrupted snapshot, for a recreated target,
// when a table or a partition with rows has been added or a key widened, and after missed changes.
func (s *source) wantsSnapshot(v survey) bool {
	added := slices.ContainsFunc(slices.Concat(v.added(), v.attached), func(t table) bool { return t.wants.read })
	widened := slices.ContainsFunc(v.tables, func(t table) bool { return len(t.formerKeys) > 0 })
	due := v.slot.snapshotDue || v.record.SnapshotDue
	return s.settings.snapshots() && (!v.slot.exists || due || added || widened || len(v.lapsed) > 0)
}

func (s *source) lacksRecord(v survey) bool { return s.needsRecord() && s.recordHome(v) == nowhere }

// Open implements [connector.Source].
func (s *source) Open(ctx context.Context) (_ connector.Reader, err error) {
	r := newReader(s)
	defer func() {
		if err != nil {
			r.hangUp()
		}
	}()
	r.db, err = s.connect(ctx)
	if err != nil {
		return nil, err
	}
	r.found, err = s.survey(ctx, r.db)
	if err != nil {
		return nil, err
	}
	if s.lacksRecord(r.found) {
		s.env.Logger.Warn(noRecord, "remedy", recordRemedy)
	}
	if r.found.server.keepsAllWAL && !s.warned.Swap(true) {
		s.env.Logger.Warn(unlimitedRetention, "remedy", retentionRemedy)
	}
	// Connecting first shows that the role may replicate, before anything is made for it.
	r.wal, err = s.connectForReplication(ctx)
	if err != nil {
		return nil, err
	}
	system, err := pglogrepl.IdentifySystem(ctx, r.wal.PgConn)
	if err != nil {
		return nil, fmt.Errorf("identify the server: %w", classify(err))
	}

	prepare := r.prepare
	if s.env.DryRun {
		prepare = r.prepareDryRun
	}
	slot, err := prepare(ctx)
	if err != nil {
		return nil, err
	}
	s.end.CompareAndSwap(0, uint64(r.found.slot.end))
	r.origin = connector.Origin{
		Identity: digest(system.SystemID, s.slot, fmt.Sprint(r.found.publication.oid))[:12],
		Subjects: []string{subjects.Token(s.env.Flow.Stream) + ".*.*"},

		ManyCollections: len(r.found.tables) > 1,
		Retracts:        !slices.ContainsFunc(r.found.tables, func(t table) bool { return t.wants.update && !t.wants.delete }),
	}
	if err := r.start(ctx, slot); err != nil {
		return nil, err
	}
	return r, nil
}

// Lag implements [connector.Lagger]. It fails with [connector.ErrFatal] once the slot is lost.
func (s *source) Lag(ctx context.Context) (connector.Lag, error) {
	if seen := s.watched.Load(); seen != nil && time.Since(seen.at) < 2*watchEvery {
		return connector.Lag{Bytes: seen.slot.retained}, nil
	}
	db, err := s.connect(ctx)
	if err != nil {
		return connector.Lag{}, err
	}
	defer db.close()
	// In this order, a slot that Open is just making is never taken for lost.
	hadSlot := s.sawSlot.Load()
	v, err := s.findSlot(ctx, db)
	if err != nil || !v.exists && !hadSlot {
		return connector.Lag{}, err
	}
	return connector.Lag{Bytes: v.retained}, s.requireSlot(v)
}
