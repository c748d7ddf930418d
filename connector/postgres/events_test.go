//go:build integration

package postgres

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationEvents(t *testing.T) {
	startHost(t).run(t, map[string]func(*database){
		"shape":                  shape,
		"types":                  types,
		"keys":                   keys,
		"floats":                 floats,
		"operations of a table":  tableOperations,
		"added columns":          addedColumns,
		"truncation":             truncation,
		"operations":             operations,
		"partitions and heirs":   partitions,
		"awkward names":          awkwardNames,
		"commit order and COPY":  commitOrder,
		"a table that is remade": remadeTable,
	})
}

func shape(d *database) {
	d.sql("create table t (id int primary key, name text); create table other (id int)")
	d.drain()
	d.sql("insert into t values (1, 'a'); insert into other values (1); update t set name = null; delete from t; update other set id = 2")
	msgs := d.drain()
	d.expect(msgs, `INSERT 1 {"id":1,"name":"a"}`, `UPDATE 1 {"id":1,"name":null}`, `DELETE 1 {"id":1}`)

	m := msgs[0]
	want := fmt.Sprintf(`^{"op":"INSERT","data":{.*},"meta":{"source":"postgres","resource":"public\.t","timestamp":%d,"lsn":"0/[0-9A-F]+"}}$`, m.Time.Unix())
	if !regexp.MustCompile(want).Match(m.Data) || m.Subject != "ORDERS.public.t" || m.Collection != "public.t" {
		d.Errorf("got %s on %s from %s", m.Data, m.Subject, m.Collection)
	}
	if d.sql("select abs(extract(epoch from now()) - %d) < 600", m.Time.Unix()) != "t" {
		d.Errorf("the commit time is %s", m.Time)
	}
	if got := d.sql("select string_agg(tablename, ',') from pg_publication_tables"); got != "t" {
		d.Errorf("published %s", got)
	}
}

func types(d *database) {
	d.sql(`alter database %s set "DateStyle" = 'German'`, d.name)
	d.sql("alter database %s set timezone = 'Asia/Tokyo'", d.name)
	d.sql(`create domain age as int; create table t (id int8 primary key, s int2, f float8, nan float4, inf float8, yes bool, no bool,
		n numeric, j jsonb, text text, empty text, bytes bytea, at timestamptz, list int[], a age, none int, twice int generated always as (s * 2) stored)`)
	const insert = `insert into t values (%d, -2, 1e-7, 'NaN', '-Infinity', true, false, 1.10, '{"a": 1}', E'é"\\\n\x01', '', '\xff00',
		'2024-01-02 03:04:05+00', '{1,2}', 7, null)`
	const data = `{"id":%d,"s":-2,"f":1e-07,"nan":"NaN","inf":"-Infinity","yes":true,"no":false,"n":"1.10","j":"{\"a\": 1}",` +
		`"text":"é\"\\\n\u0001","empty":"","bytes":"\\xff00","at":"2024-01-02 03:04:05+00","list":"{1,2}","a":7,"none":null}`
	d.settings.Snapshot = true
	d.sql(insert, 1)
	d.expect(d.drain(), "READ 1 "+fmt.Sprintf(data, 1))
	d.sql(insert, 9007199254740993)
	d.expect(d.drain(), "INSERT 9007199254740993 "+fmt.Sprintf(data, 9007199254740993))
}

func keys(d *database) {
	d.sql(`create table t (id int primary key, v int);
		create table pair (v int, a text, b int, primary key (b, a) include (v)); alter table pair replica identity full;
		create table indexed (id int primary key, code text not null unique); alter table indexed replica identity using index indexed_code_key;
		create table keyless (v int); alter table keyless replica identity full;
		insert into pair values (0, 'x,y', 1); insert into indexed values (1, 'c'); insert into keyless values (1), (1)`)
	d.settings = Settings{Tables: []string{"t", "pair", "indexed", "keyless"}, Snapshot: true}
	msgs := d.drain()
	d.expect(msgs, `READ ["x,y",1] {"v":0,"a":"x,y","b":1}`, `READ c {"id":1,"code":"c"}`, `READ  {"v":1}`, `READ  {"v":1}`)
	if msgs[2].ID == msgs[3].ID {
		d.Error("two equal rows share an ID")
	}

	d.sql("insert into t values (1, 0); update t set id = 2; update pair set v = 1; delete from indexed; update keyless set v = 2")
	d.sql("alter table pair rename a to renamed; delete from pair")
	d.expect(d.drain(),
		`INSERT 1 {"id":1,"v":0}`, `DELETE 1 {"id":1}`, `UPDATE 2 {"id":2,"v":0}`,
		`UPDATE ["x,y",1] {"v":1,"a":"x,y","b":1}`, `DELETE c {"code":"c"}`, `UPDATE  {"v":2}`, `UPDATE  {"v":2}`,
		`DELETE ["x,y",1] {"v":1,"renamed":"x,y","b":1}`)
}

func floats(d *database) {
	d.sql("create domain ratio as float8; create table t (a float8, b float4, c ratio, primary key (a, b))")
	d.drain()
	d.sql("insert into t values (10, '-0', 1e20), (0.75, 3, 4)")
	d.expect(d.drain(), `INSERT [10,-0] {"a":10.0,"b":-0.0,"c":1e+20}`, `INSERT [0.75,3] {"a":0.75,"b":3.0,"c":4.0}`)
}

func tableOperations(d *database) {
	d.sql("create table t (id int primary key); create table log (id int); insert into t values (1); insert into log values (1)")
	d.settings = Settings{Tables: []string{"t", "log"}, TableOperations: map[string][]string{"log": {"read", "INSERT"}}}
	_ = d.refused("shares a publication")
	d.sql("alter table log replica identity full")
	d.expect(d.drain(), `READ  {"id":1}`)
	d.sql("insert into log values (2); update log set id = 3; delete from log; truncate log; delete from t")
	d.expect(d.drain(), `INSERT  {"id":2}`, `DELETE 1 {"id":1}`)
}

func addedColumns(d *database) {
	d.sql("create table t (gone int, id int primary key)")
	r := d.open()
	d.sql("insert into t values (0, 1); alter table t add extra bool default true, drop gone; insert into t values (2)")
	d.expect(r.Take(2), `INSERT 1 {"gone":0,"id":1}`, `INSERT 2 {"id":2,"extra":true}`)
}

func truncation(d *database) {
	d.sql("create table t (id int primary key); create schema s; create table s.u (id int primary key)")
	d.settings.Tables = []string{"t", "s.u"}
	d.drain()
	d.sql("truncate t, s.u; insert into t values (1)")
	msgs := d.drain()
	d.expect(msgs, "TRUNCATE  {}", "TRUNCATE  {}", `INSERT 1 {"id":1}`)
	if m := msgs[1]; m.Subject != "ORDERS.s.u" || m.Collection != "s.u" || m.ID == msgs[0].ID || !m.Barrier || msgs[2].Barrier {
		d.Errorf("got %+v", m)
	}
}

func operations(d *database) {
	d.sql("create table t (id int)")
	d.settings.Operations = []string{"INSERT"}
	d.drain()
	d.sql("insert into t values (1); update t set id = 2; delete from t; truncate t")
	d.expect(d.drain(), `INSERT  {"id":1}`)

	d.sql("alter table t add primary key (id)")
	d.settings.Operations = []string{"delete"}
	d.drain()
	d.sql("insert into t values (1); delete from t")
	d.expect(d.drain(), `DELETE 1 {"id":1}`)

	d.sql("insert into t values (2)")
	d.settings = Settings{Tables: []string{"t"}, Operations: []string{"read"}, Slot: "only_read"}
	d.expect(d.drain(), `READ 2 {"id":2}`)
	d.sql("insert into t values (3)")
	d.expect(d.drain())
}

func partitions(d *database) {
	d.sql(`create table t (id int primary key, v int) partition by range (id);
		create table low (v int, id int not null); alter table t attach partition low for values from (0) to (10);
		create table high partition of t default; insert into t values (1, 0);
		create table parent (id int primary key); create table heir () inherits (parent); insert into heir values (1)`)
	d.settings = Settings{Tables: []string{"t", "parent"}, Snapshot: true}
	d.expect(d.drain(), `READ 1 {"id":1,"v":0}`)
	d.sql("update t set id = 11; update heir set id = 2")
	msgs := d.drain()
	d.expect(msgs, `DELETE 1 {"id":1}`, `INSERT 11 {"id":11,"v":0}`)
	if msgs[1].Subject != "ORDERS.public.t" {
		d.Errorf("a partition's row came on %s", msgs[1].Subject)
	}
}

func awkwardNames(d *database) {
	d.sql(`create schema "a.b"; create table "a.b"."x ""y'; --" ("I""d" int primary key); insert into "a.b"."x ""y'; --" values (1);
		create table "Mixed" (id int primary key); create table lower (id int primary key)`)
	d.settings = Settings{Tables: []string{`"a.b"."x ""y'; --"`, "Mixed", "PUBLIC.LOWER", "lower"}, Snapshot: true, Publication: `It's "P"`, Slot: "1st"}
	msgs := d.drain()
	d.expect(msgs, `READ 1 {"I\"d":1}`)
	if want := `ORDERS.a%2Eb.x%20"y';%20--`; msgs[0].Subject != want {
		d.Errorf("the subject is %s, want %s", msgs[0].Subject, want)
	}
	d.sql(`insert into "Mixed" values (2); insert into lower values (3)`)
	d.expect(d.drain(), `INSERT 2 {"id":2}`, `INSERT 3 {"id":3}`)
}

func commitOrder(d *database) {
	d.sql("create table t (id int primary key)")
	d.drain()
	slow, err := pgx.Connect(d.Context(), d.url)
	natstest.Must(d, err)
	defer hangUp(slow.PgConn())
	_, err = slow.Exec(d.Context(), "begin; insert into t values (4)")
	natstest.Must(d, err)
	d.sql("copy t from program 'seq 3'") // these rows share one LSN
	d.sql("begin; insert into t values (9); rollback")
	_, err = slow.Exec(d.Context(), "commit")
	natstest.Must(d, err)

	msgs := d.drain()
	d.expect(msgs, `INSERT 1 {"id":1}`, `INSERT 2 {"id":2}`, `INSERT 3 {"id":3}`, `INSERT 4 {"id":4}`)
	if msgs[0].ID == msgs[1].ID {
		d.Error("copied rows share an ID")
	}
}

func remadeTable(d *database) {
	d.sql("create table t (id int primary key)")
	d.settings.Snapshot = true
	d.drain()
	r := d.open()
	d.sql("drop table t; create table t (id int primary key); insert into t values (1)")
	if _, err := r.Rest(); !strings.Contains(err.Error(), "public.t has been dropped or renamed") {
		d.Fatalf("got %v", err)
	}
	r.Stop()
	d.expect(d.drain(), `READ 1 {"id":1}`)
	d.sql("insert into t values (2)")
	d.expect(d.drain(), `INSERT 2 {"id":2}`)
}
