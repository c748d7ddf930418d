//go:build integration

package postgres

import (
	"errors"
	"os"
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationRecord(t *testing.T) {
	startHost(t).run(t, map[string]func(*database){
		"a table added, with a file":    func(d *database) { addedUnderForeignPublication(d, d.TempDir()) },
		"a table added, with no file":   func(d *database) { addedUnderForeignPublication(d, "") },
		"attached partitions":           attachedPartitions,
		"a recreated target":            recreatedTarget,
		"the first release's comment":   releasedComment,
		"the first release's slot file": releasedFile,
	})
}

func addedUnderForeignPublication(d *database, stateStore string) {
	d.sql(`create table t (id int primary key); create table u (id int primary key); insert into t values (1); insert into u values (2);
		create publication theirs for table t, u`)
	d.settings.Publication, d.settings.Snapshot, d.stateStore = "theirs", true, stateStore
	if stateStore == "" {
		d.sql("select pg_create_physical_replication_slot('%s_snapshot'), pg_create_logical_replication_slot('%[1]s', 'pgoutput')", d.source().slot)
	}
	d.expect(d.drain(), `READ 1 {"id":1}`)
	d.settings.Tables = []string{"t", "u"}
	d.expect(d.drain(), `READ 1 {"id":1}`, `READ 2 {"id":2}`)
	d.expect(d.drain())

	d.sql("alter publication theirs drop table u")
	d.sql("insert into u values (3)")
	d.sql("alter publication theirs add table u")
	d.expect(d.drain(), `READ 1 {"id":1}`, `READ 2 {"id":2}`, `READ 3 {"id":3}`)

	s := d.source()
	_, err := s.settings.Drop(d.Context(), s.env)
	natstest.Must(d, err)
	if left := d.sql("select count(*) from pg_largeobject_metadata"); left != "0" {
		d.Errorf("%s large objects are left", left)
	}
}

func attachedPartitions(d *database) {
	d.sql("create table t (id int primary key) partition by range (id); create table rest partition of t default; insert into t values (1)")
	d.settings.Snapshot = true
	d.drain()

	// One that is attached empty costs no snapshot, whatever it gets later.
	d.sql("create table tens (like t including all); alter table t attach partition tens for values from (10) to (20)")
	d.sql("insert into t values (10)")
	d.sql("create table twenties partition of t for values from (20) to (30); insert into t values (20)")
	d.expect(d.drain(), `INSERT 10 {"id":10}`, `INSERT 20 {"id":20}`)
	d.sql("drop table twenties")

	// Rows are moved out of the default partition. Only their deletion is published.
	slot := d.source().slot
	d.sql("select pg_copy_logical_replication_slot('%s', '%[1]s_then')", slot)
	r := d.open()
	d.sql(`create table ones (like t including all); with moved as (delete from rest returning *) insert into ones select * from moved;
		alter table t attach partition ones for values from (0) to (10)`)
	if _, err := r.Rest(); !errors.Is(err, connector.ErrReopen) {
		d.Fatalf("the running flow ended with %v", err)
	}
	r.Stop()
	d.expect(d.drain(), `DELETE 1 {"id":1}`, `READ 1 {"id":1}`, `READ 10 {"id":10}`)

	// A crash takes the slot back. The deletion must not come again, since no snapshot would follow it.
	d.sql("select pg_drop_replication_slot('%s'), pg_copy_logical_replication_slot('%[1]s_then', '%[1]s')", slot)
	d.expect(d.drain())

	d.sql("alter table t detach partition tens; insert into tens values (11)")
	d.sql("alter table t attach partition tens for values from (10) to (20)")
	d.expect(d.drain(), `READ 1 {"id":1}`, `READ 10 {"id":10}`, `READ 11 {"id":11}`)

	// An update that is rolled back makes a row look as if a later command had written it.
	d.sql("drop table ones, tens; create table late (like t including all); insert into late values (30); alter table t attach partition late for values from (30) to (40)")
	d.sql("begin; do $$ begin for i in 1..100 loop insert into t values (100 + i); end loop; end $$; update late set id = 31; rollback")
	d.expect(d.drain(), `READ 30 {"id":30}`)
}

func TestIntegrationAnAttachmentIsNoticedAfterACrash(t *testing.T) {
	h := startHost(t)
	d := h.database(t)
	d.sql("create table t (id int primary key) partition by range (id)")
	d.settings.Snapshot = true
	d.drain()
	d.sql("create table ones (like t including all); insert into ones values (1); alter table t attach partition ones default")
	h.Restart(t)
	d.expect(d.drain(), `READ 1 {"id":1}`)
}

func recreatedTarget(d *database) {
	d.sql("create table t (id int primary key); insert into t values (1)")
	d.settings.Snapshot = true
	d.drain()
	for _, step := range []struct {
		index, incarnation string
		refills            bool
	}{{"a", "", false}, {"a", "first", false}, {"a", "first", false}, {"a", "second", true}, {"a", "", true}, {"b", "other", true}, {"a", "third", true}} {
		r, err := d.source().Open(d.Context())
		natstest.Must(d, err)
		err = r.(connector.Snapshotter).WritesTo(d.Context(), map[string]string{step.index: step.incarnation})
		natstest.Must(d, r.Close(d.Context()))
		if rows := len(d.drain()); errors.Is(err, connector.ErrReopen) != step.refills || (rows == 1) != step.refills {
			d.Fatalf("%+v gave %v and %d rows", step, err, rows)
		}
	}
}

func releasedComment(d *database) {
	d.sql("create table t (id int primary key); insert into t values (1)")
	d.settings.Snapshot = true
	d.drain()
	d.sql(`comment on publication %s is E'Made by sr for the replication slot %[1]s. The slot has been created, and reads \ninsert\nupdate\ndelete\ntruncate\n"public"."t"\n'`,
		d.source().slot)
	d.sql("insert into t values (2)")
	d.expect(d.drain(), `INSERT 2 {"id":2}`)
}

func releasedFile(d *database) {
	d.sql("create table t (id int primary key); insert into t values (1); create publication theirs for table t")
	d.settings.Publication, d.settings.Snapshot, d.stateStore = "theirs", true, d.TempDir()
	d.drain()
	s := d.source()
	natstest.Must(d, os.WriteFile(s.recordFile(), []byte(s.slot+"\n"), 0o600))
	d.sql("insert into t values (2)")
	d.expect(connectortest.OpenSource(d, s).Take(1), `INSERT 2 {"id":2}`)
}
