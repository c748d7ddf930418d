//go:build integration

package postgres

import (
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
)

func startRelease(t *testing.T, major int) *host {
	t.Parallel()
	return &host{Postgres: servertest.StartPostgresRelease(t, major)}
}

func TestIntegrationASnapshotOutlastsTheTransactionTimeout(t *testing.T) {
	const rows, timeout = 50_000, 2 * time.Second
	d := startRelease(t, 17).database(t)
	d.sql("create table t (id int primary key, padding text default repeat('x', 1000)); insert into t select generate_series(1, %d)", rows)
	d.sql("alter database %s set transaction_timeout = %d", d.name, timeout.Milliseconds())
	d.settings.Snapshot = true
	r := d.open()
	r.Take(1)
	time.Sleep(timeout + timeout/2)
	if last := r.Take(rows - 1)[rows-2]; last.Key != "50000" {
		t.Fatalf("the last row is %s", last.Key)
	}
}

func TestIntegrationAFailoverKeepsTheSlotAndAnUnfinishedSnapshot(t *testing.T) {
	primary := startRelease(t, 17)
	standby := primary.StartStandby(t)
	d := primary.database(t)
	d.sql("create table t (id int primary key); insert into t values (1), (2); create publication theirs for table t")
	// One flow makes its slot, and the other has one that was not made for failover.
	other := *d
	other.settings = Settings{Tables: []string{"t"}, Slot: "older", Publication: "theirs"}
	d.sql("create table u (id int primary key); insert into u values (9)")
	d.sql("select pg_create_logical_replication_slot('older', 'pgoutput')")
	d.settings.Snapshot = true
	// A standby keeps a copy only once the slot has caught up with it.
	natstest.Eventually(t, natstest.Patience, "the standby to keep both slots", func() bool {
		d.sql("select pg_log_standby_snapshot()")
		d.drain()
		other.drain()
		standby.AwaitReplay(t, primary.Postgres)
		return strings.HasSuffix(standby.SQL(t, "postgres", "select pg_sync_replication_slots(); select count(*) from pg_replication_slots where not temporary"), "2")
	})

	d.finds(connector.Warning, "changes that a failover undoes")

	d.settings.Tables = []string{"t", "u"}
	r := d.open()
	r.Take(1)
	r.Abandon()
	d.sql("insert into t values (3)")
	standby.AwaitReplay(t, primary.Postgres)
	primary.ShutDown(t)
	standby.SQL(t, "postgres", "select pg_promote()")
	for _, flow := range []*database{d, &other} {
		flow.host, flow.url = &host{Postgres: standby}, strings.Replace(flow.url, primary.Address, standby.Address, 1)
	}
	d.expect(d.drain(), `INSERT 3 {"id":3}`, `READ 1 {"id":1}`, `READ 2 {"id":2}`, `READ 3 {"id":3}`, `READ 9 {"id":9}`)
	d.sql("insert into t values (4)")
	other.expect(other.drain(), `INSERT 3 {"id":3}`, `INSERT 4 {"id":4}`)
}

func TestIntegrationPublishedGeneratedColumns(t *testing.T) {
	d := startRelease(t, 18).database(t)
	d.sql(`create table t (a int, id int generated always as (a * 2) stored primary key); insert into t values (1);
		create table u (id int primary key, twice int generated always as (id * 2) stored); alter table u replica identity full; insert into u values (1);
		create publication theirs for table t, u with (publish_generated_columns = stored)`)
	d.settings, d.stateStore = Settings{Tables: []string{"t", "u"}, Publication: "theirs", Snapshot: true}, t.TempDir()
	d.expect(d.drain(), `READ 2 {"a":1,"id":2}`, `READ 1 {"id":1,"twice":2}`)
	d.sql("update t set a = 2; delete from u")
	d.expect(d.drain(), `DELETE 2 {"id":2}`, `UPDATE 4 {"a":2,"id":4}`, `DELETE 1 {"id":1,"twice":2}`)

	d.settings = Settings{Tables: []string{"u"}, Slot: "own"}
	_ = d.refused("no usable replica identity")
}
