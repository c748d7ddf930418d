//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// versioned is a database whose one document is written again and again, and what its target has had.
type versioned struct {
	t      *testing.T
	couch  *servertest.CouchDB
	name   string
	bodies func() []string
	rev    string
	// field is where a message has the version.
	field string
}

func (v *versioned) write(version int) {
	doc := map[string]any{"_id": "doc", "v": version}
	if v.rev != "" {
		doc["_rev"] = v.rev
	}
	v.rev = gjson.GetBytes(v.couch.Do(v.t, http.MethodPost, v.name, doc), "rev").Str
}

func (v *versioned) stored() (versions []int64) {
	for _, body := range v.bodies() {
		if version := gjson.Get(body, v.field); version.Exists() {
			versions = append(versions, version.Int())
		}
	}
	return versions
}

func (v *versioned) expect(versions ...int64) {
	v.t.Helper()
	if got := v.stored(); !slices.Equal(got, versions) {
		v.t.Errorf("the target has had the versions %v, want %v", got, versions)
	}
}

func shopBodies(target *natstest.Site) func() []string {
	return func() (bodies []string) {
		target.Each("SHOP", "SHOP.>", func(m *nats.Msg) { bodies = append(bodies, string(m.Data)) })
		return bodies
	}
}

func (v *versioned) await(version int64) {
	v.t.Helper()
	natstest.Eventually(v.t, natstest.Patience, fmt.Sprint("version ", version), func() bool { return slices.Contains(v.stored(), version) })
}

func TestIntegrationCouchDBWriterThatWakesStoresNothingStale(t *testing.T) {
	t.Parallel()
	couch := servertest.StartCouchDB(t)
	for name, c := range map[string]struct {
		replicas                 int
		batches, shared, repeats bool
	}{
		"one_at_a_time":     {replicas: 1},
		"batches":           {replicas: 1, batches: true},
		"replicated":        {replicas: 3, batches: true},
		"shared":            {replicas: 1, batches: true, shared: true},
		"behind_a_repeat":   {replicas: 1, batches: true, repeats: true},
		"shared_one_by_one": {replicas: 1, shared: true, repeats: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target := natstest.Server(t)
			if c.replicas > 1 {
				target = natstest.Cluster(t, 3)
			}
			v := &versioned{t: t, couch: couch, name: name, bodies: shopBodies(target), field: "v"}
			couch.Do(t, http.MethodPut, name, nil)
			target.Stream(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, Replicas: c.replicas, AllowBatchPublish: c.batches})
			stranger := func() {
				if c.shared {
					target.Publish("SHOP."+name+"._default", nil, []byte("{}"))
				}
			}
			config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", name), target.URL(), "no_target_create: true"))

			v.write(1)
			first := replicate(t, config)
			v.await(1)
			// The second version shows that the first process has its live feed.
			v.write(2)
			v.await(2)
			stranger()
			first.Freeze()
			if c.repeats {
				couch.Do(t, http.MethodPut, name+"/other", map[string]any{})
			}
			v.write(3)
			time.Sleep(200 * time.Millisecond) // for the feed to send it, which cannot be seen from here
			v.write(4)
			second := replicate(t, config)
			v.await(4)
			stranger()
			second.Stop()

			first.Signal(syscall.SIGCONT)
			v.write(5)
			v.await(5)
			v.expect(1, 2, 4, 5)
		})
	}
}

func TestIntegrationCouchDBClearsALongRunOfRepeats(t *testing.T) {
	const count = 5000
	couch, _ := couchShop(t, count)
	for _, target := range []*natstest.Site{natstest.Server(t), natstest.Cluster(t, 3)} {
		target.Stream(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, Replicas: len(target.Nodes), AllowBatchPublish: true})
		// Each run has a new checkpoint file, and so reads everything again.
		for run := range 2 {
			couch.Do(t, http.MethodPost, "shop", map[string]any{"run": run})
			config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", "shop"), target.URL(), "checkpoint: {store: file}"))
			exits(t, 0, byFile(t, "copy", config+"\nstate_store: "+t.TempDir()))
		}
		// The count leaves out the design document.
		if want := gjson.GetBytes(couch.Do(t, http.MethodGet, "shop", nil), "doc_count").Int() - 1; int64(target.Count("SHOP")) != want {
			t.Errorf("the stream holds %d of %d documents", target.Count("SHOP"), want)
		}
	}
}

func TestIntegrationPostgresWriterThatWakesStoresNothingStale(t *testing.T) {
	t.Parallel()
	for name, batches := range map[string]bool{"one_at_a_time": false, "batches": true} {
		t.Run(name, func(t *testing.T) {
			s, target := newShop(t, "wal_sender_timeout=0"), natstest.Server(t)
			target.Stream(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, Duplicates: 100 * time.Millisecond, AllowBatchPublish: batches})
			v := &versioned{t: t, bodies: shopBodies(target), field: "data.v"}
			link, targetLink := natstest.NewLink(t, 0, s.pg.Address), target.Link(0)
			config := s.config(targetLink.URL(), "no_target_create: true")

			first := s.replicate(strings.Replace(config, s.pg.Address, link.Addrs[0], 1))
			s.sql("insert into orders values (1, 1)")
			v.await(1)
			s.awaitConfirmed()
			first.Freeze()
			s.strandVersion2(link)

			s.sql("update orders set v = 3")
			second := replicate(t, config)
			v.await(3)
			second.Stop()
			awaitForgottenIDs(t, target)

			before := targetLink.Sent()
			first.Signal(syscall.SIGCONT)
			natstest.Eventually(t, natstest.Patience, "the stale write", func() bool { return targetLink.Sent() > before+noteSize })
			link.Heal()
			s.sql("update orders set v = 4")
			v.await(4)
			v.expect(1, 2, 3, 4)
		})
	}
}

// noteSize sets a change apart from all else that crosses a link.
const noteSize = 1500

// strandVersion2 leaves a change with the frozen process at the end of link, and frees its slot.
func (s shop) strandVersion2(link *natstest.Link) {
	before := link.Received()
	s.sql("update orders set v = 2, note = repeat('y', %d)", noteSize)
	natstest.Eventually(s.t, natstest.Patience, "the change to be sent", func() bool { return link.Received() > before+noteSize })
	s.await("the commit to be sent", "select sent_lsn >= '%s' from pg_stat_replication", s.sql("select pg_current_wal_flush_lsn()"))
	// The server gives up on the frozen process, which does not hear of that before it has written the change.
	link.Hold()
	s.sql("select pg_terminate_backend(pid, 30000) from pg_stat_replication")
}

// awaitForgottenIDs waits until the duplicate window has let go of every message so far, so that only a fence can stop a repeat.
func awaitForgottenIDs(t *testing.T, target *natstest.Site) {
	stored := 0
	natstest.Eventually(t, natstest.Patience, "the duplicate window to pass", func() bool {
		ack, err := target.JS.Publish(t.Context(), "SHOP.probe", nil, jetstream.WithMsgID("probe"))
		natstest.Must(t, err)
		if !ack.Duplicate {
			stored++
		}
		return stored == 2
	})
}
