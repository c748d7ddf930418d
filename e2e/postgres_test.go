//go:build integration

package e2e

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// shop is a PostgreSQL server with the table orders.
type shop struct {
	t  *testing.T
	pg *servertest.Postgres
}

func newShop(t *testing.T, settings ...string) shop {
	t.Parallel()
	s := shop{t, servertest.StartPostgres(t, settings...)}
	s.sql("create table orders (id int primary key, v int default 0, note text default repeat('x', 100))")
	return s
}

func (s shop) sql(format string, args ...any) string {
	s.t.Helper()
	return s.pg.SQL(s.t, "postgres", format, args...)
}

// add inserts the rows first to last, a hundred to a transaction.
func (s shop) add(first, last int) {
	s.t.Helper()
	s.sql("do $$ begin for n in %d..%d by 100 loop insert into orders select generate_series(n, least(n + 99, %[2]d)); commit; end loop; end $$", first, last)
}

func (s shop) config(targetURL string, settings ...string) string {
	return srtest.Config("EAST", srtest.Flow("SHOP", s.pg.URL("postgres"), targetURL, append(settings, "tables: [orders]")...))
}

// replicate returns once sr reads its slot.
func (s shop) replicate(config string) *srtest.Process {
	s.t.Helper()
	sr := replicate(s.t, config)
	s.await("sr to read its slot", "select exists (select from pg_stat_replication where state in ('catchup', 'streaming'))")
	return sr
}

func (s shop) await(what, format string, args ...any) {
	s.t.Helper()
	natstest.Eventually(s.t, natstest.Patience, what, func() bool { return s.sql(format, args...) == "t" })
}

func (s shop) awaitConfirmed() {
	s.t.Helper()
	s.await("the slot to reach the end", "select bool_and(confirmed_flush_lsn >= '%s') and count(*) = 1 from pg_replication_slots where slot_type = 'logical'",
		s.sql("select pg_current_wal_lsn()"))
}

// expectRows requires the rows 1 to last, once each and in order.
func expectRows(t *testing.T, target *natstest.Site, last int) {
	t.Helper()
	target.WaitFor("SHOP", last)
	var ids []int
	target.Each("SHOP", "", func(m *nats.Msg) {
		id := gjson.GetBytes(m.Data, "data.id")
		if m.Subject != "SHOP.public.orders" || m.Header.Get("Choria-SR-Key") != id.Raw || m.Header.Get(nats.MsgIdHdr) == "" {
			t.Fatalf("got %s on %s with %v", m.Data, m.Subject, m.Header)
		}
		ids = append(ids, int(id.Int()))
	})
	natstest.Must(t, natstest.Audit(ids, 1, last))
}

func TestIntegrationPostgresToJetStreamThroughKills(t *testing.T) {
	s, target := newShop(t), natstest.Server(t)
	config := s.config(target.URL(), "snapshot: true", "rate_limit: {messages: 20000}")
	s.add(1, 20000)
	// The first two kills fall in the snapshot, and the others in the stream.
	for _, count := range []int{1, 5000, 21000, 33000} {
		sr := replicate(t, config)
		if count == 21000 {
			target.WaitFor("SHOP", 20000)
			s.await("the snapshot to end", "select count(*) = 1 from pg_replication_slots")
			s.add(20001, 50000)
		}
		target.WaitFor("SHOP", count)
		sr.Kill()
	}
	sr := replicate(t, config)
	s.awaitConfirmed()
	expectRows(t, target, 50000)
	sr.WaitOutput("max_slot_wal_keep_size")
	sr.Stop()
}

func TestIntegrationPostgresWaitsOutAStalledTarget(t *testing.T) {
	const timeout, rows = 2 * time.Second, 100_000
	s, target := newShop(t, fmt.Sprint("wal_sender_timeout=", timeout)), natstest.Server(t)
	endpoint := targettest.NewEndpoint(t, nil)
	port, monitor := srtest.Monitor(t)
	sr := s.replicate(s.config(endpoint.URL) + monitor + "max_buffer: 4MiB\n")

	endpoint.Link.Silence()
	start := s.sql("select pg_current_wal_lsn()")
	s.add(1, rows)
	const state = "select active_pid, confirmed_flush_lsn < '%s'::pg_lsn + 8192 from pg_replication_slots"
	before := s.sql(state, start)
	time.Sleep(3 * timeout)
	if after := s.sql(state, start); after != before || !strings.HasSuffix(after, "|t") {
		t.Fatalf("the slot's reader, and whether it has stayed put, went from %s to %s", before, after)
	}
	natstest.Eventually(t, natstest.Patience, "the retained WAL to show", func() bool { return srtest.Scrape(t, port)["replicator_lag_bytes"] > 10<<20 })
	sr.Kill()

	// Nothing was confirmed, so the same flow gives every row to another target.
	replicate(t, s.config(target.URL()))
	expectRows(t, target, rows)
}

func TestIntegrationPostgresHugeTransaction(t *testing.T) {
	const rows = 400_000
	s, target := newShop(t), natstest.Server(t, natstest.Binary(programs.NATSServer(t)))
	sr := s.replicate(s.config(target.URL()) + "max_buffer: 8MiB\n")
	s.sql("insert into orders select generate_series(1, %d), 0, repeat('x', 1000)", rows)
	for count := rows / 10; count <= rows; count += rows / 10 {
		target.WaitFor("SHOP", count)
	}
	s.awaitConfirmed()
	// The events come to 450 MB. The limit leaves room for the race detector.
	if peak := sr.PeakMiB(); peak > 300 || target.Count("SHOP") != rows {
		t.Fatalf("%d rows took %.0f MiB", target.Count("SHOP"), peak)
	}
}

func TestIntegrationPostgresLostSlotAndRetirement(t *testing.T) {
	s, target := newShop(t), natstest.Server(t)
	config := s.config(target.URL())
	file := srtest.File(t, "sr.yaml", config)
	drop := func(status int, output string, args ...string) {
		t.Helper()
		admin := start(t, append([]string{"admin", "drop-slot", "--config", file}, args...)...)
		if admin.Wait() != status || admin.Line(output) == "" {
			t.Fatalf("drop-slot %v printed %s", args, admin.Output())
		}
	}
	sr := s.replicate(config)
	drop(1, "in use", "SHOP")
	sr.Stop()

	s.sql("select pg_drop_replication_slot(slot_name) from pg_replication_slots")
	s.add(1, 1)
	sr = replicate(t, config)
	sr.WaitOutput("the flow has stopped", "is lost", "drop-slot")
	sr.Kill()

	drop(1, "has no flow OTHER", "OTHER")
	drop(0, "Dropped publication", "SHOP")
	sr = s.replicate(s.config(target.URL(), "snapshot: true"))
	expectRows(t, target, 1)
	sr.Stop()

	drop(0, "Would drop slot sr_east_shop_", "SHOP", "--dry-run")
	drop(0, "Dropped slot sr_east_shop_", "EAST")
	if left := s.sql("select (select count(*) from pg_replication_slots) + (select count(*) from pg_publication)"); left != "0" {
		t.Fatalf("%s slots and publications are left", left)
	}
}

func TestIntegrationPostgresTakeoverFromAFrozenLeader(t *testing.T) {
	s, target := newShop(t, "wal_sender_timeout=0"), natstest.Server(t)
	config := s.config(target.URL(), "leader_election_name: shop") + "election: {lease: 2s}\n"
	leader := s.replicate(config)
	s.add(1, 100)
	target.WaitFor("SHOP", 100)
	replicate(t, config)
	leader.Signal(syscall.SIGSTOP)
	s.add(101, 200)
	expectRows(t, target, 200)
}

func TestIntegrationPostgresOverTLSWithAPassword(t *testing.T) {
	s, target, cert := newShop(t), natstest.Server(t), newCertificate(t)
	for name, path := range map[string]string{"server.crt": cert.cert, "server.key": cert.key} {
		text, err := os.ReadFile(path)
		natstest.Must(t, err)
		s.pg.WriteFile(t, name, text)
	}
	s.sql("create role sr login superuser password 'p@ss word'")
	s.pg.WriteFile(t, "pg_hba.conf", []byte("host all postgres 127.0.0.1/32 trust\nhostssl all sr 127.0.0.1/32 scram-sha-256\n"))
	s.sql("alter system set ssl = on")
	s.pg.Restart(t)

	// Channel binding is not defined for a certificate that is signed with Ed25519, as this one is.
	config := func(password, ca string) string {
		return srtest.Config("EAST", srtest.Flow("SHOP", "postgres://sr:"+password+"@"+s.pg.Address+"/postgres?channel_binding=disable", target.URL(),
			"tables: [orders]", "source_tls: {ca: "+ca+"}"))
	}
	for want, config := range map[string]string{"login refused": config("hush", cert.cert), "certificate": config("hush", newCertificate(t).cert)} {
		sr := replicate(t, config)
		sr.WaitOutput(want)
		if sr.Stop(); strings.Contains(sr.Output(), "hush") {
			t.Errorf("the password is in the log: %s", sr.Output())
		}
	}
	s.replicate(config("p%40ss%20word", cert.cert))
	s.add(1, 20000)
	expectRows(t, target, 20000)
	s.awaitConfirmed()
}

func TestIntegrationPostgresToKafkaThroughKills(t *testing.T) {
	const rows, rounds = 2000, 8
	s := newShop(t)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(4, "orders"))
	natstest.Must(t, err)
	t.Cleanup(cluster.Close)
	consumer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("orders"))
	natstest.Must(t, err)
	t.Cleanup(consumer.Close)

	config := s.config("kafka://"+cluster.ListenAddrs()[0], "topic: orders", "rate_limit: {messages: 10000}")
	sr := s.replicate(config)
	s.add(1, rows)
	for range rounds {
		s.sql("update orders set v = v + 1")
	}
	s.sql("delete from orders where id = 1")

	// A repeat may take a row back, and nothing may take it past a version.
	latest, seen, killedAt := map[string]int64{}, 0, 0
	for done, deleted := 0, false; done < rows || !deleted; {
		for _, record := range pollKafka(t, consumer) {
			key, v := string(record.Key), gjson.GetBytes(record.Value, "data.v").Int()
			previous, known := latest[key]
			switch seen++; {
			case record.Value == nil:
				deleted = key == "1"
			case key != strconv.FormatInt(gjson.GetBytes(record.Value, "data.id").Int(), 10) || v > previous+1 || !known && v > 0:
				t.Fatalf("after version %d, key %s got %s", previous, key, record.Value)
			case v > previous || !known:
				if latest[key] = v; v == rounds {
					done++
				}
			}
		}
		if seen > killedAt+4000 && killedAt < 12000 {
			sr.Kill()
			sr, killedAt = replicate(t, config), seen
		}
	}
	s.awaitConfirmed()
}

func pollKafka(t *testing.T, consumer *kgo.Client) []*kgo.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Patience)
	defer cancel()
	fetches := consumer.PollFetches(ctx)
	natstest.Must(t, fetches.Err())
	return fetches.Records()
}

func TestIntegrationPostgresLettersUndoNoLaterChange(t *testing.T) {
	s, e := newShop(t), newPickyEndpoint(t)
	s.add(1, 3)
	config := s.config(e.URL, append(toFile(t), "snapshot: true")...)
	exits(t, 0, byFile(t, "copy", config), "set 3 aside")

	e.mended.Store(true)
	s.sql("delete from orders where id = 1; update orders set v = 1 where id = 2")
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 1 of 3")
	if docs := e.Documents(); len(docs) != 2 || gjson.Get(docs["2"], "op").Str != "UPDATE" || docs["3"] == "" {
		t.Errorf("the endpoint holds %v", docs)
	}
}
