package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/natstest"
	"github.com/streamreplicator/sr/internal/servertest"
	"github.com/streamreplicator/sr/internal/srtest"
)

// BenchmarkPostgres reads a backlog with pg_recvlogical, to nowhere, and then with sr, into JetStream.
func BenchmarkPostgres(b *testing.B) {
	for _, c := range []struct{ rows, perTransaction int }{{300_000, 1}, {500_000, 100}, {1_000_000, 1_000_000}} {
		once(b, fmt.Sprint(c.perTransaction, "_per_commit"), func(b *testing.B) map[string]float64 {
			rows := scaled(c.rows)
			pg := servertest.StartPostgres(b, "max_wal_size=8GB", "autovacuum=off")
			sql := func(format string, args ...any) string { return pg.SQL(b, "postgres", format, args...) }
			sql("create table orders (id int8 primary key, customer int, total numeric, paid bool, note text, placed timestamptz)")
			sql("create publication bench for table orders")
			sql("select pg_create_logical_replication_slot(name, 'pgoutput') from unnest('{tool, sr}'::text[]) name")
			sql(`do $$ begin for low in 1..%d by %d loop
				insert into orders select n, n %% 1000, n / 100.0, n %% 2 = 0, repeat(md5(n::text), 3), now()
				from generate_series(low, least(low + %[2]d - 1, %[1]d)) n; commit; end loop; end $$`, rows, c.perTransaction)

			tool := timeTool(b, rows, filepath.Join(pg.Bin, "pg_recvlogical"), "--dbname", pg.URL("postgres"), "--slot", "tool", "--start",
				"--endpos", sql("select pg_current_wal_lsn()"), "--file", os.DevNull, "--fsync-interval", "0",
				"--option", "proto_version=1", "--option", "publication_names=bench")
			return intoJetStream(b, "pg_recvlogical", tool, rows, pg.URL("postgres"), "tables: [orders]", "slot: sr", "publication: bench")
		})
	}
}

// BenchmarkCouchDB reads a backlog with curl, in one request and to nowhere, and then with sr, into JetStream.
func BenchmarkCouchDB(b *testing.B) {
	once(b, "300B", func(b *testing.B) map[string]float64 {
		count := scaled(100_000)
		couch := servertest.StartCouchDB(b)
		couch.Do(b, http.MethodPut, "shop", nil)
		for first := 0; first < count; first += 5000 {
			var docs []map[string]any
			for n := first; n < min(first+5000, count); n++ {
				docs = append(docs, map[string]any{"_id": fmt.Sprintf("order-%07d", n), "customer": n % 1000, "note": strings.Repeat("x", 200)})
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
	sr := replicate(b, srtest.Config("BENCH", srtest.Flow("ORDERS", sourceURL, target.URL(), settings...)))
	began := time.Now()
	target.WaitFor("ORDERS", 1)
	drain{count: count}.timeArrival(b, target)
	rate, peak := float64(count)/time.Since(began).Seconds(), sr.PeakMiB()
	sr.Stop()
	if got := target.Count("ORDERS"); got != count {
		b.Fatalf("the target holds %d messages, want %d", got, count)
	}
	return map[string]float64{"x-" + tool: rate / toolRate, tool + "-msgs/s": toolRate, "sr-msgs/s": rate, "peak-MiB": peak}
}
