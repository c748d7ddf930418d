//go:build integration

package e2e

import (
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// A database has the documents 1 to total. The released sr has saved a position after the first settled of them, and is ended soon after.
const (
	settled, total = 20, 500
	slowly         = "rate_limit: {messages: 50}"
)

// tallyEndpoint counts how often each document is written. Unlike a stream, it hides no repeat.
type tallyEndpoint struct {
	*targettest.Endpoint
	mu     sync.Mutex
	writes map[string]int
}

func newTallyEndpoint(t *testing.T) *tallyEndpoint {
	e := &tallyEndpoint{writes: map[string]int{}}
	e.Endpoint = targettest.NewEndpoint(t, func(_ http.ResponseWriter, r *http.Request) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.writes[path.Base(r.URL.Path)]++
		return false
	})
	return e
}

// expectResumed requires every document, and no repeat from before the saved position.
func (e *tallyEndpoint) expectResumed(t *testing.T) {
	t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	for n := 1; n <= total; n++ {
		if writes := e.writes[strconv.Itoa(n)]; writes == 0 || writes > 1 && n <= settled {
			t.Fatalf("document %d was written %d times", n, writes)
		}
	}
}

// endMidway runs the released sr until both targets have more than the settled documents.
func endMidway(t *testing.T, config, ending string, e *tallyEndpoint, target *natstest.Site) {
	t.Helper()
	sr := startReleased(t, byFile(t, "replicate", config))
	target.WaitFor("SHOP", 2*settled)
	natstest.Eventually(t, natstest.Patience, "more documents", func() bool { return len(e.Documents()) >= 2*settled })
	if ending == "killed" {
		sr.Kill()
	} else {
		sr.Stop()
	}
}

func TestIntegrationCouchDBGoesOnFromTheReleasedProgramsCheckpoint(t *testing.T) {
	t.Parallel()
	couch := servertest.StartCouchDB(t)
	for _, store := range []string{"database", "file"} {
		for _, ending := range endings {
			t.Run(store+" "+ending, func(t *testing.T) {
				database, folder := store+ending, t.TempDir()
				e, target := newTallyEndpoint(t), natstest.Server(t)
				config := func(settings ...string) string {
					source := couch.URL("couchdb", database)
					settings = append(settings, "checkpoint: {store: "+store+"}")
					return srtest.Config("EAST",
						srtest.Flow("SHOP", source, e.URL, append(settings, "name: http")...),
						srtest.Flow("SHOP", source, target.URL(), append(settings, "name: stream")...)) + "state_store: " + folder + "\n"
				}
				add := func(first, last int) {
					var docs []map[string]string
					for n := first; n <= last; n++ {
						docs = append(docs, map[string]string{"_id": strconv.Itoa(n)})
					}
					couch.Do(t, http.MethodPost, database+"/_bulk_docs", map[string]any{"docs": docs})
				}
				couch.Do(t, http.MethodPut, database, nil)
				add(1, settled)
				runReleased(t, byFile(t, "copy", config()))
				add(settled+1, total)
				endMidway(t, config(slowly), ending, e, target)

				exits(t, 0, byFile(t, "copy", config()))
				e.expectResumed(t)
				var ids []int
				target.Each("SHOP", "", func(m *nats.Msg) { ids = append(ids, int(gjson.GetBytes(m.Data, "_id").Int())) })
				slices.Sort(ids) // a feed orders only the changes of each document
				natstest.Must(t, natstest.Audit(ids, 1, total))
			})
		}
	}
}

func TestIntegrationPostgresGoesOnFromTheReleasedProgramsRecord(t *testing.T) {
	t.Parallel()
	for _, ending := range endings {
		t.Run(ending, func(t *testing.T) {
			s, e, target := newShop(t), newTallyEndpoint(t), natstest.Server(t)
			config := func(settings ...string) string {
				settings = append(settings, "tables: [orders]", "snapshot: true")
				return srtest.Config("EAST",
					srtest.Flow("SHOP", s.pg.URL("postgres"), e.URL, append(settings, "name: http")...),
					srtest.Flow("SHOP", s.pg.URL("postgres"), target.URL(), append(settings, "name: stream")...))
			}
			s.add(1, settled)
			runReleased(t, byFile(t, "copy", config()))
			s.add(settled+1, total)
			endMidway(t, config(slowly), ending, e, target)
			s.awaitFreeSlots()

			exits(t, 0, byFile(t, "copy", config()))
			e.expectResumed(t)
			expectRows(t, target, total)
		})
	}
}

func (s shop) awaitFreeSlots() {
	s.t.Helper()
	s.await("the slots to be free", "select not bool_or(active) from pg_replication_slots")
}

func TestIntegrationPostgresFinishesTheReleasedProgramsSnapshot(t *testing.T) {
	s, target := newShop(t), natstest.Server(t)
	s.add(1, total)
	sr := startReleased(t, byFile(t, "replicate", s.config(target.URL(), "snapshot: true", slowly)))
	target.WaitFor("SHOP", settled)
	sr.Kill()
	s.awaitFreeSlots()
	exits(t, 0, byFile(t, "copy", s.config(target.URL(), "snapshot: true")))
	expectRows(t, target, total)
}

// Only the publication's comment tells that there has been a slot.
func TestIntegrationPostgresMissesTheReleasedProgramsSlot(t *testing.T) {
	s, target := newShop(t), natstest.Server(t)
	config := s.config(target.URL())
	runReleased(t, byFile(t, "copy", config))
	s.awaitFreeSlots()
	s.sql("select pg_drop_replication_slot(slot_name) from pg_replication_slots")
	exits(t, 1, byFile(t, "copy", config), "slot .* (lost|gone)")
}

func TestIntegrationReviewsTheReleasedProgramsLettersFromDatabases(t *testing.T) {
	// expectReplay wants the letters of documents 0 and 1 left out, since one has been deleted and the other changed.
	expectReplay := func(t *testing.T, e *pickyEndpoint, config, changed, field string) {
		e.mended.Store(true)
		exits(t, 0, byFile(t, "copy", config))
		exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 1 of 3")
		if docs := e.Documents(); len(docs) != 2 || gjson.Get(docs[changed], field).Int() != 100 {
			t.Errorf("the endpoint holds %v", docs)
		}
	}
	t.Parallel()
	t.Run("CouchDB", func(t *testing.T) {
		couch, written := couchShop(t, 3)
		e := newPickyEndpoint(t)
		config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", "shop"), e.URL, toFile(t)...))
		runReleased(t, byFile(t, "copy", config))
		deleteFromCouch(t, couch, written[0])
		id := written[1].Get("id").Str
		couch.Do(t, http.MethodPost, "shop", map[string]any{"_id": id, "_rev": written[1].Get("rev").Str, "n": 100})
		expectReplay(t, e, config, id, "n")
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		s, e := newShop(t), newPickyEndpoint(t)
		s.sql("alter table orders add weight float8 default 10") // the released sr wrote 10, and this one writes 10.0
		s.add(0, 2)
		config := s.config(e.URL, append(toFile(t), "snapshot: true")...)
		runReleased(t, byFile(t, "copy", config))
		s.awaitFreeSlots()
		s.sql("delete from orders where id = 0; update orders set v = 100 where id = 1")
		expectReplay(t, e, config, "1", "data.v")
	})
}
