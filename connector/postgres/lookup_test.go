//go:build integration

package postgres

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/webhook"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationLookups(t *testing.T) {
	startHost(t).run(t, map[string]func(*database){
		"large values":                  largeValues,
		"keys of other types":           keysOfOtherTypes,
		"many large values":             manyLargeValues,
		"a stalled target":              stalledLookups,
		"a row that has gone":           goneRow,
		"a table that has been altered": alteredSince,
		"a row that left the filter":    filteredSince,
		"a role that may not look":      mayNotLook,
		"an ALTER behind the snapshot":  alterBehindTheSnapshot,
		"a deferrable key":              deferrableKey,
	})
}

const largeTable = "create table t (id int primary key, v int, big text); alter table t alter big set storage external"

// large is a value that is stored out of line.
func large(letter string) string { return strings.Repeat(letter, 3200) }

// documents are what a target holds after msgs: the data under each key.
type documents map[string]string

func (held documents) apply(msgs []*connector.Message) documents {
	for _, m := range msgs {
		held[m.Key] = gjson.GetBytes(m.Data, "data").Raw
		if m.Op == connector.Delete {
			delete(held, m.Key)
		}
	}
	return held
}

func (d *database) expectHeld(held, want documents) {
	d.Helper()
	if !maps.Equal(held, want) {
		d.Fatalf("the target holds %v, want %v", held, want)
	}
}

func largeValues(d *database) {
	d.sql(largeTable+"; insert into t values (1, 0, '%s')", large("x"))
	d.drain()
	d.sql("update t set v = 1")
	d.expect(d.drain(), `UPDATE 1 {"id":1,"v":1,"big":"`+large("x")+`"}`)
	d.sql("update t set id = 2")
	d.expect(d.drain(), `DELETE 1 {"id":1}`, `UPDATE 2 {"id":2,"v":1,"big":"`+large("x")+`"}`)
	d.sql("alter table t replica identity full; update t set v = 2; update t set big = 'small'")
	d.expect(d.drain(), `UPDATE 2 {"id":2,"v":2,"big":"`+large("x")+`"}`, `UPDATE 2 {"id":2,"v":2,"big":"small"}`)
}

func keysOfOtherTypes(d *database) {
	d.sql(`create schema "Far"; create extension ltree schema "Far"; create type "Far".pair as (a int, b text); create domain place as "Far".ltree;
		create table t (path "Far".ltree, place place, pair "Far".pair, v int, big text, primary key (path, place, pair));
		alter table t alter big set storage external; insert into t values ('a.b', 'c', (1, 'x'), 0, '%s')`, large("x"))
	d.drain()
	d.sql("update t set v = 1")
	msgs := d.drain()
	d.expect(msgs, `UPDATE ["a.b","c","(1,x)"] {"path":"a.b","place":"c","pair":"(1,x)","v":1,"big":"`+large("x")+`"}`)
	d.expectRecencies(msgs, connector.Newest)
}

func manyLargeValues(d *database) {
	const rows = 3000
	d.sql(largeTable+"; insert into t select n, 0, repeat(md5(n::text), 100) from generate_series(1, %d) n", rows)
	d.drain()
	d.sql("update t set v = 1")
	msgs := d.drain()
	want := strings.Split(d.sql("select format('%%s %%s', id, big) from t order by id"), "\n")
	if len(msgs) != rows {
		d.Fatalf("got %d messages", len(msgs))
	}
	for i, m := range msgs {
		if got := m.Key + " " + gjson.GetBytes(m.Data, "data.big").Str; got != want[i] {
			d.Fatalf("got %.80s, want %.80s", got, want[i])
		}
	}
}

// The first value is small, so the round after it asks for far too much.
func stalledLookups(d *database) {
	const rows = 200
	d.sql(largeTable+"; insert into t select n, 0, repeat('x', least(n * n * n * n * 3000::int8, 200000)::int) from generate_series(1, %d) n", rows)
	d.drain()
	d.sql("update t set v = 1")
	r := d.open()
	r.Take(2)
	d.sql("set lock_timeout = '30s'; lock table t")
	for _, m := range r.Take(rows - 2) {
		if len(m.Data) < 200_000 {
			d.Fatalf("row %s has %d bytes", m.Key, len(m.Data))
		}
	}
}

func goneRow(d *database) {
	d.sql(largeTable+"; insert into t values (1, 0, '%s'), (2, 0, '%[1]s')", large("x"))
	d.drain()
	d.sql("update t set v = 1 where id = 1; delete from t where id = 1")
	d.expect(d.drain(), `UPDATE 1 {"id":1,"v":1}`, `DELETE 1 {"id":1}`)

	d.target = &webhook.Settings{}
	d.sql("update t set v = 1; delete from t")
	d.expect(d.drain(), `DELETE 2 {"id":2}`)
}

func alteredSince(d *database) {
	d.sql(largeTable+"; insert into t values (1, 0, '%s')", large("x"))
	d.drain()
	d.sql("update t set v = 1; alter table t rename big to text; alter table t rename id to number")
	d.expect(d.drain(), `UPDATE 1 {"id":1,"v":1,"big":"`+large("x")+`"}`)
	d.sql("update t set v = 2; alter table t drop text, add other text default 'other'")
	d.expect(d.drain(), `UPDATE 1 {"number":1,"v":2}`)

	d.sql("alter table t alter other set storage external; update t set other = '%s'", large("y"))
	d.drain()
	d.sql("update t set v = 3; alter table t alter number type uuid using gen_random_uuid()")
	d.expect(d.drain(), `UPDATE 1 {"number":1,"v":3}`)
}

func filteredSince(d *database) {
	d.sql(largeTable+`; insert into t values (1, 0, '%s'); create unique index on t (id, v); alter table t alter v set not null, replica identity using index t_id_v_idx;
		create publication theirs for table t where (v < 5)`, large("x"))
	d.settings.Publication, d.stateStore = "theirs", d.TempDir()
	d.drain()
	d.sql("update t set v = 1; update t set v = 5, big = '%s'", large("y"))
	for _, m := range d.drain() {
		if strings.Contains(string(m.Data), "yyy") {
			d.Fatalf("a value that is not published came out: %.100s", m.Data)
		}
	}
}

func mayNotLook(d *database) {
	d.sql(largeTable+"; create role looker login replication; create publication theirs for table t; insert into t values (1, 0, '%s')", large("x"))
	d.settings.Publication, d.stateStore = "theirs", d.TempDir()
	d.url = strings.Replace(d.url, "postgres@", "looker@", 1)
	_ = d.refused("grant the role SELECT")
	d.sql("grant select on t to looker; alter table t enable row level security")
	_ = d.refused("BYPASSRLS")
	d.sql("alter table t disable row level security")
	d.drain()
	d.sql("update t set v = 1")
	d.expect(d.drain(), `UPDATE 1 {"id":1,"v":1,"big":"`+large("x")+`"}`)
}

func deferrableKey(d *database) {
	d.sql("create table t (id int primary key deferrable initially deferred, v text); alter table t replica identity full")
	held := documents{}.apply(d.drain())
	row := func(id int, v string) string { return fmt.Sprintf(`{"id":%d,"v":%q}`, id, v) }
	for _, step := range []struct {
		statements string
		want       documents
	}{
		{"insert into t values (1, 'a'), (2, 'b'), (3, 'c'); update t set id = id + 1", documents{"2": row(2, "a"), "3": row(3, "b"), "4": row(4, "c")}},
		{"update t set id = 6 - id", documents{"4": row(4, "a"), "3": row(3, "b"), "2": row(2, "c")}},
		{"insert into t values (2, 'd'); delete from t where v = 'c'", documents{"4": row(4, "a"), "3": row(3, "b"), "2": row(2, "d")}},
		{"update t set id = 3 where v = 'a'; delete from t where v in ('a', 'd')", documents{"3": row(3, "b")}},
	} {
		d.sql("%s", step.statements)
		d.expectHeld(held.apply(d.drain()), step.want)
	}
}

// A commit that waits for a standby is in the log, and other sessions still see the row as it was.
func TestIntegrationALookupWaitsForItsTransactionToBeSeen(t *testing.T) {
	d := startHost(t, "synchronous_standby_names=absent", "synchronous_commit=local").database(t)
	d.sql(largeTable+"; insert into t values (1, 0, '%s')", large("x"))
	r := d.open()
	d.sql("insert into t values (2); delete from t where id = 2")
	r.Take(2)
	writer, err := pgx.Connect(t.Context(), d.url)
	natstest.Must(t, err)
	committed := make(chan error)
	go func() {
		defer hangUp(writer.PgConn())
		_, err := writer.Exec(context.Background(), "set synchronous_commit = on; update t set big = '"+large("y")+"'; update t set v = 1")
		committed <- err
	}()
	d.eventually("the lookup to begin", "select count(*) > 0 from pg_stat_activity where application_name = 'sr' and query like '%%pg_snapshot_xip%%'")
	d.sql("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'")
	natstest.Must(t, <-committed)
	d.expect(r.Take(2), `UPDATE 1 {"id":1,"v":0,"big":"`+large("y")+`"}`, `UPDATE 1 {"id":1,"v":1,"big":"`+large("y")+`"}`)
}

// The update comes before the snapshot, and its lookup queues behind the ALTER, which waits for the snapshot.
func alterBehindTheSnapshot(d *database) {
	d.sql(largeTable+"; insert into t values (1, 0, '%s')", large("a"))
	d.settings.Snapshot = true
	d.drain()
	d.sql("update t set v = 1")
	d.sql("select pg_create_physical_replication_slot('%s_snapshot')", d.source().slot)
	r := d.open()

	conn, err := pgx.Connect(d.Context(), d.url)
	natstest.Must(d, err)
	defer conn.Close(context.Background())
	altered := make(chan error, 1)
	go func() {
		_, err := conn.Exec(d.Context(), "alter table t add column w int")
		altered <- err
	}()
	d.eventually("the ALTER to wait", "select wait_event_type = 'Lock' from pg_stat_activity where pid = %d", conn.PgConn().PID())
	if _, err := r.Rest(); err == nil || !strings.Contains(err.Error(), "55P03") {
		d.Fatalf("got %v, want a lock timeout", err)
	}
	r.Abandon()
	natstest.Must(d, <-altered)

	d.eventually("the slot to be free", "select not active from pg_replication_slots where slot_name = '%s'", d.source().slot)
	d.expectHeld(documents{}.apply(d.drain()), documents{"1": fmt.Sprintf(`{"id":1,"v":1,"big":"%s","w":null}`, large("a"))})
}
