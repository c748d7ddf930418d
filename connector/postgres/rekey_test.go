//go:build integration

package postgres

import (
	"errors"
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/connector/webhook"
)

func TestIntegrationOneDocumentForEachRow(t *testing.T) {
	startHost(t).run(t, map[string]func(*database){
		"a key field that changes":      changedKeyField,
		"a key field of two columns":    sharedKeyOfTwoColumns,
		"a routing field that changes":  changedRoutingField,
		"a key that is widened":         func(d *database) { widenedKey(d, "default") },
		"a key that is widened in full": func(d *database) { widenedKey(d, "full") },
		"a key widened under the flow":  widenedWhileReading,
		"a key widened before a start":  widenedBeforeTheFirstStart,
		"a move that is interrupted":    interruptedMove,
		"a key visited during a move":   visitDuringAMove,
		"a key that is empty":           emptyKey,
		"a key that is replaced":        replacedKey,
		"a key that is put back":        keyPutBack,
		"a key dropped for a while":     keyDroppedForAWhile,
		"a key of another type":         retypedKey,
		"a partition's own identity":    partitionIdentity,
	})
}

func changedKeyField(d *database) {
	d.sql("create table t (id int primary key, mail text); insert into t values (1, 'a'), (2, 'b')")
	target := &webhook.Settings{}
	target.KeyField = "data.mail"
	d.target = target
	_ = d.refused("reads the column mail, whose old value table t does not send")
	d.sql("alter table t replica identity full")
	d.drain()

	d.sql("update t set mail = 'c' where id = 1")
	d.expect(d.drain(), `DELETE 1 {"id":1,"mail":"a"}`, `UPDATE 1 {"id":1,"mail":"c"}`)
	// Row 1 leaves a value that row 2 has too.
	d.sql("update t set mail = 'c' where id = 2; delete from t where id = 1")
	d.expect(d.drain(), `DELETE 2 {"id":2,"mail":"b"}`, `UPDATE 2 {"id":2,"mail":"c"}`, `DELETE 1 {"id":1,"mail":"c"}`, `UPDATE 2 {"id":2,"mail":"c"}`)

	target.KeyField = "data.id"
	_ = d.refused(`written with key_field "data.mail"`)
}

func sharedKeyOfTwoColumns(d *database) {
	d.sql("create table t (id int primary key, a int, b int); alter table t replica identity full; insert into t values (1, 1, 0), (2, 1, 0), (3, 1, 1)")
	target := &webhook.Settings{}
	target.KeyField = "[data.a,data.b]|@tostr"
	d.target = target
	d.drain()
	d.sql("delete from t where id in (1, 3)")
	d.expect(d.drain(), `DELETE 1 {"id":1,"a":1,"b":0}`, `UPDATE 2 {"id":2,"a":1,"b":0}`, `DELETE 3 {"id":3,"a":1,"b":1}`)
}

func changedRoutingField(d *database) {
	d.sql(`create table t (id int primary key, "a.b" text, v int); insert into t values (1, 'x', 0)`)
	d.target = &elastic.Settings{Index: elastic.Indices{">": "rows"}, RoutingField: `data.a\.b`}
	_ = d.refused("reads the column a.b")
	d.sql("alter table t replica identity full")
	d.drain()
	d.sql(`update t set v = 1; update t set "a.b" = 'y'`)
	d.expect(d.drain(), `UPDATE 1 {"id":1,"a.b":"x","v":1}`, `DELETE 1 {"id":1,"a.b":"x","v":1}`, `UPDATE 1 {"id":1,"a.b":"y","v":1}`)
}

const widen = "alter table t drop constraint t_pkey, add primary key (id, part)"

// narrowTable has had its rows 1 to 3 copied.
func (d *database) narrowTable(identity string) documents {
	d.sql("create table t (id int primary key, part int); alter table t replica identity %s; insert into t values (1, 0), (2, 0), (3, 0)", identity)
	d.target, d.settings.Snapshot = &webhook.Settings{}, true
	return documents{}.apply(d.drain())
}

func widenedKey(d *database, identity string) {
	held := d.narrowTable(identity)
	slot := d.source().slot
	d.sql("select pg_copy_logical_replication_slot('%s', '%[1]s_then')", slot)
	d.sql("insert into t values (4, 0); " + widen + "; insert into t values (1, 1); delete from t where id = 2; update t set id = 5 where id = 3")
	d.settings.Snapshot = false
	_ = d.refused("has changed from (id) to (id, part)")

	d.settings.Snapshot = true
	want := documents{"[1,0]": `{"id":1,"part":0}`, "[1,1]": `{"id":1,"part":1}`, "[4,0]": `{"id":4,"part":0}`, "[5,0]": `{"id":5,"part":0}`}
	d.expectHeld(held.apply(d.drain()), want)

	// A crash takes the slot back to before the new key.
	d.sql("select pg_drop_replication_slot('%s'), pg_copy_logical_replication_slot('%[1]s_then', '%[1]s')", slot)
	d.sql("insert into t values (6, 0)")
	d.expect(d.drain(), `INSERT [6,0] {"id":6,"part":0}`)
}

func widenedWhileReading(d *database) {
	held := d.narrowTable("full")
	r := d.open()
	d.sql(widen + "; insert into t values (1, 1); delete from t where id > 1")
	msgs, err := r.Rest()
	if !errors.Is(err, connector.ErrReopen) || len(msgs) > 0 {
		d.Fatalf("got %d messages and %v", len(msgs), err)
	}
	r.Stop()
	d.expectHeld(held.apply(d.drain()), documents{"[1,0]": `{"id":1,"part":0}`, "[1,1]": `{"id":1,"part":1}`})
}

// The target is a log of events, and only the slot's backlog shows that the tables had another key.
func widenedBeforeTheFirstStart(d *database) {
	d.sql("create table t (id int primary key, part int); create table u (like t including all); create publication theirs for table t, u")
	d.settings.Tables, d.settings.Publication, d.settings.Snapshot = []string{"t", "u"}, "theirs", true
	env := connectortest.SourceEnv(d)
	env.Once = true
	source := d.sourceIn(env)
	d.sql("select pg_create_physical_replication_slot('%s_snapshot'), pg_create_logical_replication_slot('%[1]s', 'pgoutput')", source.slot)
	d.sql("insert into t values (1, 0), (2, 0); insert into u values (3, 0); delete from t where id = 2")
	d.sql(widen + "; alter table u drop constraint u_pkey, add primary key (id, part); insert into t values (1, 1)")

	for range d.settings.Tables {
		r := connectortest.OpenSource(d, source)
		if _, err := r.Rest(); !errors.Is(err, connector.ErrReopen) {
			d.Fatalf("got %v, want a new attempt for each table", err)
		}
		r.Abandon()
		d.eventually("the slot to be free", "select not active from pg_replication_slots where slot_name = '%s'", source.slot)
	}
	held := documents{}.apply(connectortest.ReadOnce(d, source))
	d.expectHeld(held, documents{"[1,0]": `{"id":1,"part":0}`, "[1,1]": `{"id":1,"part":1}`, "[3,0]": `{"id":3,"part":0}`})
	d.expect(connectortest.ReadOnce(d, source))
}

func interruptedMove(d *database) {
	held := d.narrowTable("default")
	d.sql(widen)
	r := d.open()
	held.apply(r.Take(4))
	r.Abandon()
	d.eventually("the slot to be free", "select not active from pg_replication_slots where slot_name = '%s'", d.source().slot)
	d.sql("delete from t where id in (1, 3)")
	d.expectHeld(held.apply(d.drain()), documents{"[2,0]": `{"id":2,"part":0}`})
}

// A stream drops a message whose ID it has seen, so the second snapshot must not have the first one's.
func visitDuringAMove(d *database) {
	d.sql("create table t (id int primary key deferrable, part int); alter table t replica identity full; insert into t values (1, 0), (2, 0)")
	d.settings.Snapshot = true
	msgs := d.drain()
	d.sql(widen + " deferrable initially deferred")
	r := d.open()
	msgs = append(msgs, r.Take(4)...)
	r.Abandon()
	d.eventually("the slot to be free", "select not active from pg_replication_slots where slot_name = '%s'", d.source().slot)
	d.sql("insert into t values (2, 0); delete from t where id = 2 and xmin = pg_current_xact_id()::xid")

	held, seen := documents{}, map[string]bool{}
	for _, m := range append(msgs, d.drain()...) {
		if !seen[m.ID] {
			held.apply([]*connector.Message{m})
		}
		seen[m.ID] = true
	}
	d.expectHeld(held, documents{"[1,0]": `{"id":1,"part":0}`, "[2,0]": `{"id":2,"part":0}`})
}

func emptyKey(d *database) {
	d.sql("create table t (id text primary key, v int); insert into t values ('', 0)")
	d.settings.Snapshot = true
	d.expect(d.drain(), `READ [""] {"id":"","v":0}`)
	d.sql("update t set v = 1; update t set id = 'a'")
	d.expect(d.drain(), `UPDATE [""] {"id":"","v":1}`, `DELETE [""] {"id":""}`, `UPDATE a {"id":"a","v":1}`)
}

func replacedKey(d *database) {
	d.narrowTable("default")
	d.sql("alter table t rename id to number")
	d.expect(d.drain())
	d.sql("alter table t drop constraint t_pkey, add code serial primary key")
	if err := d.refused("has changed from (number) to (code)"); !errors.Is(err, connector.ErrFatal) {
		d.Fatalf("got %v", err)
	}

	// A log of events goes on under the new key.
	d.target = nil
	d.sql("delete from t where code = 1")
	d.expect(d.drain(), `DELETE 1 {"code":1}`)
}

func keyPutBack(d *database) {
	d.narrowTable("default")
	d.sql("alter table t add code serial unique")
	const meanwhile = "alter table t replica identity using index t_code_key; %s; alter table t replica identity default"
	d.sql(meanwhile, "insert into t values (4, 0, 40)")
	d.expect(d.drain(), `INSERT 4 {"id":4,"part":0,"code":40}`)

	d.sql(meanwhile, "update t set id = 5 where id = 4")
	if msgs, err := d.open().Rest(); !errors.Is(err, connector.ErrFatal) {
		d.Fatalf("an update that does not tell its old key gave %d messages and %v", len(msgs), err)
	}
}

func keyDroppedForAWhile(d *database) {
	held := d.narrowTable("default")
	r := d.open()
	d.sql(`alter table t drop constraint t_pkey, replica identity full; update t set id = id + 1;
		alter table t add primary key (id), replica identity default`)
	if msgs, err := r.Rest(); !errors.Is(err, connector.ErrReopen) || len(msgs) > 0 {
		d.Fatalf("got %d messages and %v", len(msgs), err)
	}
	r.Stop()
	d.open().Stop() // the next attempt has only the record to go by
	d.expectHeld(held.apply(d.drain()), documents{"2": `{"id":2,"part":0}`, "3": `{"id":3,"part":0}`, "4": `{"id":4,"part":0}`})
}

func retypedKey(d *database) {
	d.narrowTable("default")
	for _, sameText := range []string{"int8", "text", "int4"} {
		d.sql("alter table t alter id type %s using id::%[1]s", sameText)
		d.expect(d.drain())
	}
	r := d.open()
	d.sql("alter table t add new uuid not null default gen_random_uuid(); alter table t drop id; alter table t rename new to id; alter table t add primary key (id)")
	if _, err := r.Rest(); !errors.Is(err, connector.ErrReopen) {
		d.Fatalf("the running flow ended with %v", err)
	}
	r.Stop()
	_ = d.refused("has changed its type in (id)")
}

func partitionIdentity(d *database) {
	d.sql(`create table t (id int primary key, code text not null) partition by range (id); create table leaf partition of t default;
		create unique index by_code on leaf (code); alter table leaf replica identity using index by_code; insert into t values (1, 'a'), (2, 'b')`)
	d.target = &webhook.Settings{}
	_ = d.refused("the replica identity of partition leaf lacks the column id")
	d.sql("alter table leaf replica identity full")
	d.drain()
	d.sql("delete from t where id = 1")
	d.expect(d.drain(), `DELETE 1 {"id":1,"code":"a"}`)

	d.sql("alter table leaf replica identity using index by_code; delete from t; alter table leaf replica identity default")
	if _, err := d.open().Rest(); !errors.Is(err, connector.ErrFatal) {
		d.Fatalf("a deletion that names no row gave %v", err)
	}
}
