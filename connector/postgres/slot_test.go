//go:build integration

package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/connector/webhook"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationSetUp(t *testing.T) {
	startHost(t).run(t, map[string]func(*database){
		"tables that would break the application": refusedTables,
		"somebody else's publication":             foreignPublication,
		"a slot that nothing can record":          unrecordedSlot,
		"missing privileges":                      privileges,
		"a second reader":                         rival,
		"a dropped slot":                          droppedSlot,
		"a narrowed publication":                  narrowedPublication,
		"a replaced table":                        replacedTable,
		"an edit that would change ids":           changedIDs,
		"a first dry run":                         firstDryRun,
		"other tables' changes":                   otherTables,
		"a snapshot beside a writer":              busySnapshot,
		"an interrupted snapshot":                 interruptedSnapshot,
		"an interrupted transaction":              interruptedTransaction,
	})
}

const made = "select (select count(*) from pg_publication) + (select count(*) from pg_replication_slots where slot_name like '%s%%')"

func refusedTables(d *database) {
	d.sql(`create table keyless (id int); create view v as select 1; create unlogged table u (id int primary key);
		create table nothing (id int primary key); alter table nothing replica identity nothing;
		create table deferred (id int primary key deferrable);
		create table parted (id int) partition by list (id); create table leaf partition of parted default; alter table parted replica identity full;
		create table mixed (id int primary key) partition by list (id); create unlogged table quick partition of mixed default;
		create table computed (a int, id int generated always as (a) stored primary key)`)
	for table, want := range map[string]string{
		"keyless": "table keyless has no usable replica identity", "nothing": "replica identity", "deferred": "replica identity",
		"parted": "table leaf has no", "computed": "generated column id", "v": "not a table", "u": "unlogged",
		"mixed": "table quick is unlogged", "absent": "does not exist",
	} {
		d.settings.Tables = []string{table}
		_ = d.refused(want)
	}
	d.settings = Settings{Tables: []string{"leaf", "parted"}, Operations: []string{"insert"}}
	_ = d.refused("public.leaf is a partition of public.parted")
	d.sql("update keyless set id = 1")
	if d.sql(made, d.source().slot) != "0" {
		d.Error("a refused flow left something behind")
	}
}

func foreignPublication(d *database) {
	d.sql(`create table t (id int primary key, secret text); create table u (id int primary key); create table unpublished (id int primary key);
		insert into t values (1, 's'), (2, 's'); create publication theirs for table t (id) where (id > 1), u with (publish = 'insert')`)
	d.settings = Settings{Tables: []string{"t"}, Publication: "theirs", Snapshot: true}
	_ = d.refused("does not publish update")
	d.settings.Operations, d.settings.Tables = []string{"insert"}, []string{"unpublished"}
	_ = d.refused("lacks table public.unpublished")

	d.settings.Tables = []string{"t"}
	d.stateStore = d.TempDir()
	env := connectortest.SourceEnv(d)
	env.Once = true
	d.expect(d.drain(), `READ 2 {"id":2}`)
	d.sql("insert into u values (1); insert into t values (3, 's')")
	d.expect(d.drain(), `INSERT 3 {"id":3}`)

	d.sql("select pg_drop_replication_slot('%s')", d.source().slot)
	if _, err := d.sourceIn(env).Open(d.Context()); !errors.Is(err, connector.ErrFatal) {
		d.Fatalf("a lost slot gave %v", err)
	}
	s := d.sourceIn(env)
	if dropped, err := s.settings.Drop(d.Context(), s.env); err != nil || len(dropped) > 0 {
		d.Fatalf("dropped %v, %v", dropped, err)
	}
	d.expect(connectortest.ReadOnce(d, d.sourceIn(env)), `READ 2 {"id":2}`, `READ 3 {"id":3}`)
}

func unrecordedSlot(d *database) {
	d.sql("create table t (id int primary key); insert into t values (1); create publication theirs for table t")
	d.settings.Publication, d.settings.Snapshot = "theirs", true
	_, remedy, _ := strings.Cut(d.refused("cannot tell whether this is the first start").Error(), "run: ")
	d.sql("%s", remedy)
	d.expect(d.drain(), `READ 1 {"id":1}`)
	d.sql("insert into t values (2)")
	d.expect(d.drain(), `INSERT 2 {"id":2}`)

	d.sql("select pg_drop_replication_slot('%s')", d.source().slot)
	_ = d.refused("does not exist")
	standby := d.source()
	standby.env.StateStore, standby.env.Flow.LeaderElectionName = d.TempDir(), "shop"
	if _, err := standby.Open(d.Context()); err == nil {
		d.Error("a node that took over made a new slot")
	}
}

func privileges(d *database) {
	d.sql("create table t (id int primary key); insert into t values (1); create role reader login password 'hush'")
	d.url = strings.Replace(d.url, "postgres@", "stranger:hush@", 1)
	if err := d.refused("stranger"); !errors.Is(err, connector.ErrLogin) || strings.Contains(err.Error(), "hush") {
		d.Errorf("got %v", err)
	}
	d.url = strings.Replace(d.url, "stranger", "reader", 1)
	_ = d.refused("connect for replication")
	d.sql("alter role reader replication")
	d.finds(connector.Failure, "may not create a publication")
	d.sql("grant create on database %s to reader", d.name)
	d.finds(connector.Failure, "only its owner")
	d.sql("revoke usage on schema public from public")
	d.finds(connector.Failure, "may not use the schema")
	d.sql("grant usage on schema public to reader")

	d.sql("alter table t owner to reader, enable row level security, force row level security")
	d.settings.Snapshot = true
	if _, err := d.source().Open(d.Context()); err == nil || !strings.Contains(err.Error(), "row-level security") {
		d.Fatalf("a snapshot that a policy would cut short gave %v", err)
	}
	d.sql("alter table t disable row level security")
	d.expect(d.drain(), `READ 1 {"id":1}`)
	d.finds(connector.Warning, "max_slot_wal_keep_size")
}

func rival(d *database) {
	d.sql("create table t (id int primary key)")
	r, s := d.open(), d.source()
	if _, err := s.Open(d.Context()); !errors.Is(err, connector.ErrRival) {
		d.Errorf("a second reader got %v", err)
	}
	if _, err := s.settings.Drop(d.Context(), s.env); err == nil || !strings.Contains(err.Error(), "in use") {
		d.Errorf("dropping a slot in use gave %v", err)
	}
	d.sql("insert into t values (1)")
	d.expect(r.Take(1), `INSERT 1 {"id":1}`)

	s.env.DryRun, s.env.Once = true, true
	d.expect(connectortest.ReadOnce(d, s), `INSERT 1 {"id":1}`)
}

func droppedSlot(d *database) {
	d.sql("create table t (id int primary key)")
	r, s := d.open(), d.source()
	identity := r.Origin().Identity
	r.Stop()
	d.sql("select pg_drop_replication_slot('%s')", s.slot)
	if err := d.refused("is lost"); !errors.Is(err, connector.ErrFatal) {
		d.Errorf("got %v", err)
	}

	dropped, err := s.settings.Drop(d.Context(), s.env)
	if err != nil || !slices.Equal(dropped, []string{"publication " + s.slot}) {
		d.Fatalf("dropped %v, %v", dropped, err)
	}
	if r = d.open(); r.Origin().Identity == identity {
		d.Error("a fresh start has the old identity")
	}
	r.Stop()
	d.sql("drop publication %s", s.slot)
	_ = d.refused("without publication")
}

func narrowedPublication(d *database) {
	d.sql("create table t (id int primary key)")
	r := d.open()
	d.sql("alter publication %s drop table t", d.source().publication)
	if _, err := r.Rest(); !strings.Contains(err.Error(), "dropped or narrowed") {
		d.Fatalf("got %v", err)
	}
	r.Stop()
	d.acceptGap(`"public"."t"`)
	d.sql("insert into t values (1)")
	d.expect(d.drain(), `INSERT 1 {"id":1}`)

	d.sql("alter publication %s set (publish = 'insert'); update t set id = 2", d.source().publication)
	_ = d.refused("no longer carries update, delete, truncate")
	d.settings.Snapshot = true
	d.expect(d.drain(), `READ 2 {"id":2}`)
}

// acceptGap requires the flow to have stopped for what its publication lacks, and takes the advice to go on regardless.
func (d *database) acceptGap(lacking string) {
	d.Helper()
	err := d.refused("no longer carries " + lacking)
	if !errors.Is(err, connector.ErrFatal) {
		d.Fatalf("got %v", err)
	}
	_, remedy, _ := strings.Cut(err.Error(), "run: ")
	d.sql("%s", remedy)
}

func replacedTable(d *database) {
	d.sql("create table t (id int primary key); create table u (id int primary key)")
	d.drain()
	d.settings.Tables = []string{"t", "u"} // a table that is new to the flow has missed nothing
	d.drain()

	d.sql("insert into u values (1); drop table u; create table u (id int primary key); insert into u values (2)")
	d.acceptGap(`"public"."u"`)
	d.expect(d.drain(), `INSERT 1 {"id":1}`)

	const swap = "create table next (id int primary key); %s alter table t rename to %s; alter table next rename to t"
	d.sql(swap, "alter publication "+d.source().publication+" add table next;", "first")
	d.sql("insert into t values (3)")
	d.expect(d.drain(), `INSERT 3 {"id":3}`)

	d.sql(swap, "", "second")
	d.sql("insert into t values (4)")
	_ = d.refused(`no longer carries "public"."t"`)
	d.settings.Snapshot = true
	d.expect(d.drain(), `READ 4 {"id":4}`, `READ 2 {"id":2}`)
}

func changedIDs(d *database) {
	d.sql("create table t (id int primary key); create table u (id int primary key)")
	d.target = &webhook.Settings{}
	d.drain()
	d.sql("insert into t values (1)")

	d.settings.Tables = []string{"t", "u"}
	if err := d.refused("such as 7, and would now get public.t:7"); !errors.Is(err, connector.ErrFatal) {
		d.Fatalf("got %v", err)
	}
	d.target = &elastic.Settings{Index: elastic.Indices{"t": "one"}}
	d.finds(connector.Failure, `index has no entry for "public.u"`)
	d.target = &elastic.Settings{Index: elastic.Indices{"t": "one", "u": "other"}}
	d.expect(d.drain(), `INSERT 1 {"id":1}`)

	shared := &elastic.Settings{Index: elastic.Indices{"t": "one", "u": "one"}}
	d.target = shared
	_ = d.refused("key_with_table: false")
	shared.KeyWithTable = new(true)
	d.drain()
	shared.KeyWithTable = nil
	d.drain()

	d.settings.Tables = []string{"t"}
	_ = d.refused("key_with_table: true")
	d.target = nil
	d.drain()
}

func firstDryRun(d *database) {
	d.sql("create table t (id int primary key); insert into t values (1)")
	d.settings.Snapshot = true
	s := d.source()
	s.env.DryRun, s.env.Once = true, true
	d.expect(connectortest.ReadOnce(d, s), `READ 1 {"id":1}`)
	if d.sql(made, s.slot) != "0" {
		d.Error("a dry run left something behind")
	}
}

func otherTables(d *database) {
	d.sql("create table t (id int primary key); create table other (id int)")
	r, slot := d.open(), d.source().slot
	const past = "select confirmed_flush_lsn >= '%s' from pg_replication_slots where slot_name = '%s'"

	d.sql("insert into t values (1)")
	d.sql("insert into other values (1)")
	end := d.sql("select pg_current_wal_lsn()")
	r.Take(1)
	d.eventually("the server to send it all", "select sent_lsn >= '%s' and flush_lsn is not null from pg_stat_replication "+
		"where pid = (select active_pid from pg_replication_slots where slot_name = '%s')", end, slot)
	r.Stop()

	r = d.open()
	d.expect(r.Take(1), `INSERT 1 {"id":1}`)
	go func() {
		for {
			msgs, err := r.Read(d.Context())
			if err != nil {
				return
			}
			r.Commit(&msgs[len(msgs)-1])
		}
	}()
	d.sql("insert into other values (2)")
	d.eventually("the slot to pass the other table's changes", past, d.sql("select pg_current_wal_lsn()"), slot)
}

// mirror applies events as a keyed target would, and fails if a row goes back to an older version.
type mirror map[string]int64

func (m mirror) apply(d *database, msgs []*connector.Message) {
	for _, msg := range msgs {
		v := gjson.GetBytes(msg.Data, "data.v").Int()
		if msg.Op == connector.Delete {
			delete(m, msg.Key)
			continue
		}
		if v < m[msg.Key] {
			d.Fatalf("row %s went back from %d to %d", msg.Key, m[msg.Key], v)
		}
		m[msg.Key] = v
	}
}

func (m mirror) requireSame(d *database) {
	var sum int64
	for _, v := range m {
		sum += v
	}
	if got, want := fmt.Sprintf("%d|%d", len(m), sum), d.sql("select count(*), sum(v) from t"); got != want {
		d.Fatalf("the copy's count and sum are %s, want %s", got, want)
	}
}

func busySnapshot(d *database) {
	d.sql("create table t (id serial primary key, v int); insert into t (v) select 1 from generate_series(1, 20000)")
	writer, err := pgx.Connect(d.Context(), d.url)
	natstest.Must(d, err)
	defer hangUp(writer.PgConn())
	stop, stopped := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for err == nil {
			select {
			case <-stop:
				stopped <- nil
				return
			default:
				_, err = writer.Exec(d.Context(), "insert into t (v) values (1)")
			}
		}
		stopped <- err
	}()
	d.settings.Snapshot = true
	msgs := d.drain()
	close(stop)
	natstest.Must(d, <-stopped)
	msgs = append(msgs, d.drain()...)

	copied := mirror{}
	copied.apply(d, msgs)
	copied.requireSame(d)
	if len(msgs) != len(copied) {
		d.Errorf("%d events for %d rows", len(msgs), len(copied))
	}
}

func interruptedSnapshot(d *database) {
	d.sql("create table t (id int primary key, v int); insert into t select n, 1 from generate_series(1, 30000) n")
	d.settings.Snapshot = true
	copied := mirror{}
	r := d.open()
	first := r.Take(10)
	copied.apply(d, first)
	r.Confirm()
	r.Stop()

	d.sql("delete from t where id = 1; update t set v = 2 where id = 2")
	d.sql("update t set v = 3 where id = 2")
	msgs := d.drain()
	copied.apply(d, msgs)
	copied.requireSame(d)
	if !slices.ContainsFunc(msgs, func(m *connector.Message) bool { return m.Key == "3" && m.ID == first[2].ID }) {
		d.Error("an unchanged row has a new ID")
	}
	d.expect(d.drain())
	if d.sql(made, d.source().slot) != "2" {
		d.Error("more than a slot and a publication are left")
	}
}

func interruptedTransaction(d *database) {
	d.sql("create table t (id int primary key)")
	s := d.source()
	r := connectortest.OpenSource(d, s)
	d.sql("insert into t select generate_series(1, 5)")
	r.Commit(r.Take(5)[2])
	r.Stop()

	r = connectortest.OpenSource(d, s)
	d.expect(r.Take(2), `INSERT 4 {"id":4}`, `INSERT 5 {"id":5}`)
	r.Stop()
	if msgs := d.drain(); len(msgs) != 5 {
		d.Errorf("a new process read %d rows of the unconfirmed transaction", len(msgs))
	}
}

func TestIntegrationAStallOutlastsTheSenderTimeout(t *testing.T) {
	const timeout, rows = 2 * time.Second, 60000
	stall := func(d *database, r *connectortest.Reading) {
		const session = "select active_pid, confirmed_flush_lsn from pg_replication_slots where database = current_database() and not temporary"
		r.Take(1)
		before := d.sql(session)
		time.Sleep(3 * timeout)
		if after := d.sql(session); after != before {
			d.Fatalf("the slot's reader and position went from %s to %s", before, after)
		}
		if last := r.Take(rows - 1)[rows-2]; last.Key != strconv.Itoa(rows) {
			d.Fatalf("the last row is %s", last.Key)
		}
	}
	const create, fill = "create table t (id int primary key, padding text default repeat('x', 300))", "insert into t select generate_series(1, %d)"
	startHost(t, fmt.Sprint("wal_sender_timeout=", timeout)).run(t, map[string]func(*database){
		"in the stream": func(d *database) {
			d.sql(create)
			r := d.open()
			d.sql(fill, rows)
			stall(d, r)
		},
		"in the snapshot": func(d *database) {
			d.sql(create+";"+fill, rows)
			d.settings.Snapshot = true
			stall(d, d.open())
		},
	})
}

func TestIntegrationALostSlotIsFatalDuringAStall(t *testing.T) {
	d := startHost(t, "max_slot_wal_keep_size=1MB").database(t)
	d.sql("create table t (id int primary key); create table other (id int)")
	s := d.source()
	r := connectortest.OpenSource(t, s)
	d.sql("insert into t select generate_series(1, 20000)")
	natstest.Eventually(t, natstest.Patience, "Lag to be fatal", func() bool {
		d.sql("insert into other values (1); select pg_switch_wal(); checkpoint")
		_, err := s.Lag(t.Context())
		return errors.Is(err, connector.ErrFatal)
	})
	r.Abandon()
	if err := d.refused("has removed WAL"); !errors.Is(err, connector.ErrFatal) {
		t.Errorf("got %v", err)
	}
}

func TestIntegrationACrashOfTheServerLosesNothing(t *testing.T) {
	h := startHost(t)
	d := h.database(t)
	d.sql("create table t (id int primary key)")
	r := d.open()
	d.sql("insert into t values (1)")
	h.Restart(t)
	if _, err := r.Rest(); !errors.Is(err, connector.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
	d.expect(d.drain(), `INSERT 1 {"id":1}`)
}

func TestIntegrationARewoundSlotRepeatsNothing(t *testing.T) {
	h := startHost(t)
	d := h.database(t)
	d.sql("create table t (id int primary key); create table other (id int)")
	s := d.source()
	r := connectortest.OpenSource(t, s)
	// The slot never hears of the last confirmation, as if the server had not saved it.
	crash := func() {
		h.Restart(t)
		r.Confirm()
		r.Abandon()
	}
	for n := range 3 {
		d.sql("insert into t values (%d)", n)
	}
	r.Take(3)
	d.sql("insert into other values (1)")
	_, err := r.Next() // a marker
	natstest.Must(t, err)
	crash()

	r = connectortest.OpenSource(t, s)
	d.sql("insert into t values (3)")
	d.expect(r.Take(1), `INSERT 3 {"id":3}`)
	crash()

	// A server that was rolled back to an earlier image has other transactions in those places.
	s.confirmed.Load().idPrefix += "0"
	r = connectortest.OpenSource(t, s)
	if msgs, err := r.Rest(); len(msgs) > 0 || !errors.Is(err, errOtherHistory) {
		t.Fatalf("got %d messages and %v", len(msgs), err)
	}
	r.Stop()
	d.expect(connectortest.OpenSource(t, s).Take(4)[3:], `INSERT 3 {"id":3}`)
}

func TestIntegrationAStallDoesNotKeepTheServerFromStopping(t *testing.T) {
	h := startHost(t)
	for _, snapshot := range []bool{false, true} {
		d := h.database(t)
		d.settings.Snapshot = snapshot
		d.sql("create table t (id int primary key, padding text default repeat('x', 300)); insert into t select generate_series(1, 60000)")
		r := d.open()
		d.sql("insert into t values (0)")
		r.Take(1)
	}
	h.ShutDown(t)
}

func TestIntegrationTheServerMustLogLogically(t *testing.T) {
	_ = startHost(t, "wal_level=replica").database(t).refused("wal_level is replica")
}

func TestIntegrationASilentServerIsNoticed(t *testing.T) {
	h := startHost(t, "wal_sender_timeout=2s")
	d := h.database(t)
	d.sql("create table t (id int primary key)")
	link := natstest.NewLink(t, 0, h.Address)
	d.url = strings.Replace(d.url, h.Address, link.Addrs[0], 1)
	r := d.open()
	link.Hold()
	if _, err := r.Rest(); !errors.Is(err, connector.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}
