//go:build integration

package e2e

import (
	"net/http"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestIntegrationCheckAndCopyBothDatabasesToOpenSearch(t *testing.T) {
	couch, written := couchShop(t, 3)
	pg, search := servertest.StartPostgres(t), servertest.StartOpenSearch(t)
	pg.SQL(t, "postgres", "create table orders (id int primary key, v int); insert into orders values (1, 0), (2, 0), (3, 0)")
	pg.SQL(t, "postgres", "create table a (id int primary key, v int); create table b (like a including all); insert into a values (1, 1); insert into b values (1, 2)")
	file := srtest.File(t, "sr.yaml", srtest.Config("EAST",
		srtest.Flow("DOCS", couch.URL("couchdb", "shop"), "opensearch://"+search.Address, "index: docs"),
		srtest.Flow("BOTH", pg.URL("postgres"), "opensearch://"+search.Address, "index: both", "tables: [a, b]", "snapshot: true"),
		srtest.Flow("ROWS", pg.URL("postgres"), "opensearch://"+search.Address, "index: {orders: rows}", "tables: [orders]", "snapshot: true")))
	run := func(command string) *srtest.Process {
		t.Helper()
		sr := start(t, command, "--config", file)
		if sr.Wait() != 0 {
			t.Fatalf("sr %s printed %s", command, sr.Output())
		}
		return sr
	}
	expect := func(index, field, want string) {
		t.Helper()
		search.Do(t, http.MethodPost, index+"/_refresh", "")
		hits := search.Do(t, http.MethodGet, index+"/_search?sort="+field, "")
		if got := gjson.GetBytes(hits, "hits.hits.#.[_id,_source."+field+"]").Raw; got != want {
			t.Fatalf("%s holds %s, want %s", index, got, want)
		}
	}

	check := run("check")
	for _, line := range []string{"source server", "source keyspace", "source feed", "source checkpoint", "source slot", "WARN.*max_slot_wal_keep_size"} {
		check.WaitOutput(line)
	}
	run("copy")
	deleteFromCouch(t, couch, written[1])
	pg.SQL(t, "postgres", "update orders set v = 1 where id = 1; update orders set v = 2 where id = 1; delete from orders where id = 2; update orders set id = 4 where id = 3")
	run("copy")
	expect("docs", "n", `[["order/é 0",0],["order/é 2",2]]`)
	expect("both", "data.v", `[["public.a:1",1],["public.b:1",2]]`)
	expect("rows", "data.v", `[["4",0],["1",2]]`)
}

func TestIntegrationARecreatedIndexIsFilledAgain(t *testing.T) {
	couch, _ := couchShop(t, 3)
	search, site := servertest.StartOpenSearch(t), natstest.Server(t)
	bucket, err := site.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "SHOP"})
	natstest.Must(t, err)
	for _, key := range []string{"a", "a", "b", "c"} {
		_, err := bucket.PutString(t.Context(), key, "{}")
		natstest.Must(t, err)
	}
	for index, source := range map[string]string{"couch": couch.URL("couchdb", "shop"), "bucket": site.URL()} {
		t.Run(index, func(t *testing.T) {
			config := srtest.Config("EAST", srtest.Flow("KV_SHOP", source, "opensearch://"+search.Address, "index: "+index))
			filled := func() bool { return search.Count(index) == 3 }
			// The first pass makes the index, the second has nothing to do, and the third finds it gone.
			for pass := range 3 {
				if pass == 2 {
					search.Do(t, http.MethodDelete, index, "")
				}
				sr := exits(t, 0, byFile(t, "copy", config))
				if refilled := sr.Line("recreated or replaced") != ""; !filled() || refilled != (pass == 2) {
					t.Fatalf("pass %d left %d documents, and printed %s", pass, search.Count(index), sr.Output())
				}
			}

			// And under a flow that has nothing to write.
			sr := replicate(t, config)
			for range 2 {
				search.Do(t, http.MethodDelete, index, "")
				search.Do(t, http.MethodPut, index, "")
				natstest.Eventually(t, natstest.Patience, "the documents", filled)
			}
			sr.Stop()
		})
	}
}
