//go:build integration || soak

package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/converge"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
)

func TestIntegrationPostgresConverges(t *testing.T) {
	t.Parallel()
	converge.Suite{SR: programs.SR(t), Seed: *seedFlag, Histories: 2, Faults: *faultsFlag, NewSource: newDealtDatabase}.Run(t)
}

// dealtDatabase is a PostgreSQL server with random tables. It is a [converge.Source].
type dealtDatabase struct {
	t      *testing.T
	pg     *servertest.Postgres
	tables []*dealtTable
	// keyField and routingField say that the flow places documents by the columns code and part.
	keyField, routingField bool
	// foreign says that the publication is not the flow's own.
	foreign bool
}

func newDealtDatabase(t *testing.T, random *rand.Rand) converge.Source {
	d := &dealtDatabase{t: t, pg: servertest.StartPostgres(t), keyField: random.IntN(4) == 0, routingField: random.IntN(4) == 0, foreign: random.IntN(3) == 0}
	d.sql("create sequence codes")
	for i := range 3 + random.IntN(3) {
		table := dealTable(random, fmt.Sprint("t", i), d.keyField || d.routingField)
		d.tables = append(d.tables, table)
		t.Log(table.create())
		d.sql(table.create())
		d.sql(table.insert(random))
	}
	if d.foreign {
		d.sql("create publication theirs for all tables with (publish_via_partition_root)")
		d.sql("select pg_create_physical_replication_slot('data_snapshot'), pg_create_logical_replication_slot('data', 'pgoutput')")
	}
	return d
}

func (d *dealtDatabase) sql(statements string) string {
	d.t.Helper()
	return d.pg.SQL(d.t, "postgres", "%s", statements)
}

func (d *dealtDatabase) Address() string { return d.pg.Address }

func (d *dealtDatabase) Flow(address string, target converge.Kind) (url string, settings []string) {
	var names []string
	for _, table := range d.tables {
		names = append(names, table.name)
	}
	settings = []string{"tables: [" + strings.Join(names, ", ") + "]", "snapshot: true", "slot: data"}
	if d.foreign {
		settings = append(settings, "publication: theirs")
	}
	if d.routingField && target == converge.OpenSearch {
		settings = append(settings, "routing_field: data.part")
	}
	if d.keyField && target != converge.JetStream {
		settings = append(settings, "key_field: data.code")
	} else if target == converge.Kafka {
		settings = append(settings, "key_with_table: true")
	}
	d.t.Log(settings)
	return strings.Replace(d.pg.URL("postgres"), d.pg.Address, address, 1), settings
}

// Change runs a few transactions. One that breaks a constraint is rolled back, which is a case too.
func (d *dealtDatabase) Change(random *rand.Rand) {
	var script strings.Builder
	for range 1 + random.IntN(8) {
		script.WriteString("begin ")
		for range 1 + random.IntN(4) {
			script.WriteString(d.tables[random.IntN(len(d.tables))].change(random) + "; ")
		}
		script.WriteString("set constraints all immediate; exception when unique_violation then null; end; commit; ")
	}
	d.sql("do $$ begin " + script.String() + "end $$")
}

func (d *dealtDatabase) Faults() []converge.Fault {
	return []converge.Fault{
		{Name: "crash the server", Inflict: func(*converge.Scene) { d.pg.Restart(d.t) }},
		{Name: "replay from an earlier position", Inflict: d.replay},
		{Name: "attach partitions with rows in them", Inflict: func(*converge.Scene) {
			for _, table := range d.tables {
				d.sql(table.rebuildPartition())
			}
		}},
		{Name: "widen a primary key", Inflict: func(s *converge.Scene) {
			table := d.tables[s.Random.IntN(len(d.tables))]
			d.sql(table.widen() + fmt.Sprintf("delete from %s where id %% 7 = %d", table.name, s.Random.IntN(7)))
		}},
	}
}

// replay takes the slot back, as a server may that crashes.
func (d *dealtDatabase) replay(s *converge.Scene) {
	s.AwaitEqual()
	d.sql("select pg_copy_logical_replication_slot('data', 'earlier')")
	s.Change()
	s.Change()
	s.AwaitEqual()
	s.Kill()
	natstest.Eventually(d.t, natstest.Patience, "the slot to be free", func() bool {
		return d.sql("select active from pg_replication_slots where slot_name = 'data'") == "f"
	})
	d.sql("select pg_drop_replication_slot('data'), pg_copy_logical_replication_slot('earlier', 'data'), pg_drop_replication_slot('earlier')")
	s.Start()
}

func (d *dealtDatabase) Contents() (lines []string) {
	conn, err := pgx.Connect(d.t.Context(), d.pg.URL("postgres"))
	natstest.Must(d.t, err)
	defer conn.Close(context.Background())
	for _, table := range d.tables {
		rows, _ := conn.Query(d.t.Context(), "select to_json(t)::text from "+table.name+" t") // the rows have the error too
		found, err := pgx.CollectRows(rows, pgx.RowTo[string])
		natstest.Must(d.t, err)
		for _, row := range found {
			lines = append(lines, rowLine("public."+table.name, gjson.Parse(row)))
		}
	}
	return lines
}

func (d *dealtDatabase) Line(body string) string {
	return rowLine(gjson.Get(body, "meta.resource").Str, gjson.Get(body, "data"))
}

// rowLine has a digest in place of each long value.
func rowLine(table string, row gjson.Result) string {
	row.ForEach(func(column, value gjson.Result) bool {
		text := fmt.Sprintf("%#v", value.Value())
		if len(text) > 40 {
			text = fmt.Sprintf("%d:%.4x", len(text), sha256.Sum256([]byte(text)))
		}
		table += " " + column.Str + "=" + text
		return true
	})
	return table
}

// dealtTable has the same columns as any other, and a random key, identity and layout.
type dealtTable struct {
	name                          string
	key                           []string
	deferrable, full, partitioned bool
	// indexed makes the column code the replica identity.
	indexed bool
}

// dealtIDs is few, so that changes meet.
const dealtIDs = 30

func dealTable(random *rand.Rand, name string, full bool) *dealtTable {
	t := &dealtTable{name: name, key: []string{"id"}, deferrable: random.IntN(3) == 0, partitioned: random.IntN(3) == 0}
	t.full = full || t.deferrable || random.IntN(4) == 0
	t.indexed = !t.full && !t.partitioned && random.IntN(4) == 0
	if random.IntN(4) == 0 {
		t.key = append(t.key, "tag")
	}
	return t
}

func (t *dealtTable) primaryKey() string {
	constraint := fmt.Sprintf("constraint %s_key primary key (%s)", t.name, strings.Join(t.key, ", "))
	if t.deferrable {
		constraint += " deferrable initially deferred"
	}
	return constraint
}

func (t *dealtTable) create() string {
	statements := fmt.Sprintf(`create table %s (id int, part int not null, tag text not null, code text not null default 'c' || nextval('codes'),
		n float8, big text, other text, %s)`, t.name, t.primaryKey())
	members := []string{t.name}
	if t.partitioned {
		statements += fmt.Sprintf(` partition by range (id); create table %[1]s_low partition of %[1]s for values from (minvalue) to (%d);
			create table %[1]s_high partition of %[1]s default`, t.name, dealtIDs/2)
		members = []string{t.name + "_low", t.name + "_high"}
	}
	for _, member := range members {
		if t.full {
			statements += "; alter table " + member + " replica identity full"
		}
	}
	if t.indexed {
		statements += fmt.Sprintf("; create unique index %[1]s_code on %[1]s (code); alter table %[1]s replica identity using index %[1]s_code", t.name)
	}
	return statements
}

// widen returns statements that add a column to the primary key, if one is left to add.
func (t *dealtTable) widen() string {
	for _, column := range []string{"part", "tag"} {
		if !slices.Contains(t.key, column) {
			t.key = append(t.key, column)
			return fmt.Sprintf("alter table %[1]s drop constraint %[1]s_key, add %s; ", t.name, t.primaryKey())
		}
	}
	return ""
}

// rebuildPartition returns statements that move a partition's rows to a new one, as pg_partman does. Only their deletion is published.
func (t *dealtTable) rebuildPartition() string {
	if !t.partitioned {
		return "select"
	}
	identity := "default"
	if t.full {
		identity = "full"
	}
	return fmt.Sprintf(`create table fresh (like %[1]s including defaults); alter table fresh replica identity %[2]s;
		insert into fresh select * from %[1]s_low; delete from %[1]s_low; set constraints all immediate; drop table %[1]s_low;
		alter table fresh rename to %[1]s_low; alter table %[1]s attach partition %[1]s_low for values from (minvalue) to (%[3]d)`, t.name, identity, dealtIDs/2)
}

// dealText is an expression for a value that is null, short, or long enough to be stored out of line.
func dealText(random *rand.Rand) string {
	if random.IntN(6) == 0 {
		return "null"
	}
	return fmt.Sprintf(`(select string_agg(md5(id || '-%d-' || i), 'é"') from generate_series(1, %d) i)`, random.Uint32(), []int{1, 150, 400}[random.IntN(3)])
}

func (t *dealtTable) insert(random *rand.Rand) string {
	first := random.IntN(dealtIDs)
	return fmt.Sprintf(`insert into %s (id, part, tag, n, big, other) select id, %d, '%s', id / 4.0, %s, %s from generate_series(%d, %d) id
		where not exists (select from %[1]s t where t.id = id.id and t.part = %[2]d)`,
		t.name, random.IntN(3), []string{"a", `b,"c"`}[random.IntN(2)], dealText(random), dealText(random), first, first+random.IntN(6))
}

// change returns statements that may break a constraint.
func (t *dealtTable) change(random *rand.Rand) string {
	first := random.IntN(dealtIDs)
	some := fmt.Sprintf(" where id between %d and %d", first, first+random.IntN(6))
	update := "update " + t.name + " set "
	switch random.IntN(12) {
	case 0, 1, 2:
		return t.insert(random)
	case 3:
		return "delete from " + t.name + some
	case 4:
		return update + "big = " + dealText(random) + some
	case 5:
		return update + fmt.Sprintf("id = (id + %d) %% %d", 1+random.IntN(3), dealtIDs) + some
	case 6:
		return update + fmt.Sprintf("id = %d - id", dealtIDs)
	case 7:
		return update + "part = (part + 1) % 3" + some
	case 8:
		return update + "code = 'c' || nextval('codes')" + some
	case 9: // Where the key is deferrable, a row visits another's key and leaves again.
		return update + fmt.Sprintf("id = id + 1, n = -1 where id = %d; ", first) + update + "id = id - 1, n = 0 where n = -1"
	default:
		return update + "n = n + 0.25" + some
	}
}
