package bench

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const ordersTable = "create table orders (id int8 primary key, customer int, total numeric, paid bool, note text, placed timestamptz)"

// orderValues are those of the row n.
const orderValues = "n, n % 1000, n / 100.0, n % 2 = 0, repeat(md5(n::text), 3), now()"

// BenchmarkPostgres reads a backlog with pg_recvlogical, to nowhere, and then with sr, into JetStream.
func BenchmarkPostgres(b *testing.B) {
	var wide, wideValues string
	for i := range 100 {
		wide += fmt.Sprintf(", number%d int, text%[1]d text", i)
		wideValues += fmt.Sprintf(", n + %d, 'value ' || n", i)
	}
	for _, c := range []struct {
		name                 string
		rows, perTransaction int
		create, values       string
	}{
		{"1_per_commit", 300_000, 1, ordersTable, orderValues},
		{"100_per_commit", 500_000, 100, ordersTable, orderValues},
		{"one_commit", 1_000_000, math.MaxInt32 / 2, ordersTable, orderValues},
		{"200_columns", 50_000, 100, "create table orders (id int8 primary key" + wide + ")", "n" + wideValues},
		{"100KB_toasted", 3000, 10, "create table orders (id int8 primary key, doc text)", `n, repeat('{"é": "' || md5(n::text) || '"}, ', 2300)`},
	} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			db, rows := newBenchDatabase(b), scaled(c.rows)
			db.sql("%s", c.create)
			db.publish()
			db.sql(`do $$ begin for low in 1..%d by %d loop
				insert into orders select %s from generate_series(low, least(low + %[2]d - 1, %[1]d)) n; commit; end loop; end $$`,
				rows, c.perTransaction, c.values)
			return db.race(rows, "orders")
		})
	}
	once(b, "1000_tables", func(b *testing.B) map[string]float64 {
		const rowsEach = 200
		db, names := newBenchDatabase(b), make([]string, scaled(1000))
		for i := range names {
			names[i] = fmt.Sprint("orders", i)
		}
		const each = "do $$ begin for i in 0..%d loop execute replace($q$%s$q$, 'orders', 'orders' || i); commit; end loop; end $$"
		db.sql(each, len(names)-1, ordersTable)
		db.publish()
		db.sql(each, len(names)-1, fmt.Sprintf("insert into orders select %s from generate_series(1, %d) n", orderValues, rowsEach))
		return db.race(len(names)*rowsEach, names...)
	})
}

// BenchmarkPostgresLeftOut reads updates that leave a large value alone. Under the default
// identity sr looks it up, and under FULL the server sends it.
func BenchmarkPostgresLeftOut(b *testing.B) {
	for _, c := range []struct {
		name       string
		rows, size int
	}{{"3KB", 60_000, 3200}, {"100KB", 3000, 100_000}} {
		for _, identity := range []string{"default", "full"} {
			once(b, c.name+"/"+identity, func(b *testing.B) map[string]float64 {
				db, rows := newBenchDatabase(b), scaled(c.rows)
				db.sql("create table orders (id int8 primary key, n int, doc text); alter table orders alter doc set storage external, replica identity %s", identity)
				db.sql("insert into orders select n, 0, repeat(md5(n::text), %d) from generate_series(1, %d) n", c.size/32, rows)
				db.publish()
				db.sql("do $$ begin for low in 1..%d by 10 loop update orders set n = 1 where id between low and low + 9; commit; end loop; end $$", rows)
				return db.race(rows, "orders")
			})
		}
	}
}

// BenchmarkPostgresSnapshot reads a table with psql's COPY, to nowhere, and then with sr, into JetStream.
func BenchmarkPostgresSnapshot(b *testing.B) {
	once(b, "1M_rows", func(b *testing.B) map[string]float64 {
		db, rows := newBenchDatabase(b), scaled(1_000_000)
		db.sql("%s; insert into orders select %s from generate_series(1, %d) n", ordersTable, orderValues, rows)
		db.sql("vacuum orders")
		tool := timeTool(b, rows, filepath.Join(db.Bin, "psql"), "-X", "--dbname", db.URL("postgres"), "--output", os.DevNull, "--command", "copy orders to stdout")
		return intoJetStream(b, "psql", tool, rows, db.URL("postgres"), "tables: [orders]", "snapshot: true")
	})
}

type benchDatabase struct {
	*servertest.Postgres
	b *testing.B
}

func newBenchDatabase(b *testing.B) benchDatabase {
	return benchDatabase{servertest.StartPostgres(b, "max_wal_size=8GB", "autovacuum=off"), b}
}

func (db benchDatabase) sql(format string, args ...any) string {
	return db.SQL(db.b, "postgres", format, args...)
}

// publish gives the tool and sr a slot each.
func (db benchDatabase) publish() {
	db.sql("create publication bench for all tables")
	db.sql("select pg_create_logical_replication_slot(name, 'pgoutput') from unnest('{tool, sr}'::text[]) name")
}

func (db benchDatabase) race(rows int, tables ...string) map[string]float64 {
	tool := timeTool(db.b, rows, filepath.Join(db.Bin, "pg_recvlogical"), "--dbname", db.URL("postgres"), "--slot", "tool", "--start",
		"--endpos", db.sql("select pg_current_wal_lsn()"), "--file", os.DevNull, "--fsync-interval", "0",
		"--option", "proto_version=1", "--option", "publication_names=bench")
	return intoJetStream(db.b, "pg_recvlogical", tool, rows, db.URL("postgres"), "tables: ["+strings.Join(tables, ", ")+"]", "slot: sr", "publication: bench")
}

// BenchmarkCouchDB reads a backlog with curl, in one request and to nowhere, and then with sr, into JetStream.
func BenchmarkCouchDB(b *testing.B) {
	for _, c := range []struct {
		name        string
		count, size int
	}{{"300B", 100_000, 200}, {"100KB", 2000, 100_000}} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			count, perRequest := scaled(c.count), 1_000_000/c.size
			couch := servertest.StartCouchDB(b)
			couch.Do(b, http.MethodPut, "shop", nil)
			for first := 0; first < count; first += perRequest {
				var docs []map[string]any
				for n := first; n < min(first+perRequest, count); n++ {
					docs = append(docs, map[string]any{"_id": fmt.Sprintf("order-%07d", n), "customer": n % 1000, "note": strings.Repeat("x", c.size)})
				}
				couch.Do(b, http.MethodPost, "shop/_bulk_docs", map[string]any{"docs": docs})
			}
			natstest.Eventually(b, natstest.Patience, "compaction to end", func() bool {
				return len(gjson.ParseBytes(couch.Do(b, http.MethodGet, "_active_tasks", nil)).Array()) == 0
			})

			tool := timeTool(b, count, "curl", "--silent", "--fail", "--output", os.DevNull,
				couch.URL("http", "shop/_changes?include_docs=true&style=all_docs&seq_interval=100"))
			return intoJetStream(b, "curl", tool, count, couch.URL("couchdb", "shop"))
		})
	}
}

// timeTool returns the rate of a program that reads count changes.
func timeTool(b *testing.B, count int, program string, args ...string) float64 {
	cmd, began := natstest.Command(program, args...), time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%s", program, err, out)
	}
	return float64(count) / time.Since(began).Seconds()
}

// intoJetStream times sr from its start, as the tool was timed.
func intoJetStream(b *testing.B, tool string, toolRate float64, count int, sourceURL string, settings ...string) map[string]float64 {
	target := site(b, 1)
	port, monitor := srtest.Monitor(b)
	sr := replicate(b, srtest.Config("BENCH", srtest.Flow("ORDERS", sourceURL, target.URL(), settings...))+monitor+"profiling: true\n")
	began := time.Now()
	target.WaitFor("ORDERS", 1)
	profiled := profile(b, port)
	drain{count: count}.timeArrival(b, target, "ORDERS")
	rate, peak := float64(count)/time.Since(began).Seconds(), sr.PeakMiB()
	natstest.Must(b, <-profiled)
	sr.Stop()
	if got := target.Count("ORDERS"); got != count {
		b.Fatalf("the target holds %d messages, want %d", got, count)
	}
	limit := storeRate(b, target, count)
	return map[string]float64{
		"x-publisher": rate / limit, "publisher-msgs/s": limit,
		"x-" + tool: rate / toolRate, tool + "-msgs/s": toolRate, "sr-msgs/s": rate, "peak-MiB": peak,
		"sr-cpu-µs/msg": sr.CPUSeconds() * 1e6 / float64(count),
	}
}
