//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// couchShop starts a server whose database shop has count documents, and returns their revisions.
func couchShop(t *testing.T, count int) (*servertest.CouchDB, []gjson.Result) {
	t.Parallel()
	couch := servertest.StartCouchDB(t)
	couch.Do(t, http.MethodPut, "shop", nil)
	docs := make([]map[string]any, count)
	for n := range docs {
		docs[n] = map[string]any{"_id": fmt.Sprint("order/é ", n), "n": n}
	}
	couch.Do(t, http.MethodPut, "shop/_design/views", map[string]any{})
	return couch, gjson.ParseBytes(couch.Do(t, http.MethodPost, "shop/_bulk_docs", map[string]any{"docs": docs})).Array()
}

func deleteFromCouch(t *testing.T, couch *servertest.CouchDB, written gjson.Result) {
	couch.Do(t, http.MethodPost, "shop", map[string]any{"_id": written.Get("id").Str, "_rev": written.Get("rev").Str, "_deleted": true})
}

func TestIntegrationCouchDBToJetStreamThroughKills(t *testing.T) {
	const count = 6000
	couch, written := couchShop(t, count)
	target := natstest.Server(t)
	config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", "shop"), target.URL(), "page_size: 1000", "rate_limit: {messages: 3000}"))
	for _, copied := range []int{1, 1500, 4000} {
		sr := replicate(t, config)
		target.WaitFor("SHOP", copied)
		sr.Kill()
	}
	sr := replicate(t, config)
	target.WaitFor("SHOP", count)
	deleteFromCouch(t, couch, written[7])
	target.WaitFor("SHOP", count+1)
	sr.Stop()

	changes := map[string]bool{}
	target.Each("SHOP", "", func(m *nats.Msg) {
		key := m.Header.Get("Choria-SR-Key")
		change := key + m.Header.Get("Choria-SR-Op")
		if m.Subject != "SHOP.shop._default" || key != gjson.GetBytes(m.Data, "_id").Str || changes[change] {
			t.Fatalf("got %s on %s with %v", m.Data, m.Subject, m.Header)
		}
		changes[change] = true
	})
	if len(changes) != count+1 || !changes["order/é 7delete"] || strings.Contains(sr.Output(), servertest.CouchPassword) {
		t.Fatalf("%d changes, and the log is %s", len(changes), sr.Output())
	}
}

func TestIntegrationCouchDBRefillsARecreatedStream(t *testing.T) {
	couch, _ := couchShop(t, 10)
	target := natstest.Server(t)
	config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", "shop"), target.URL()))
	for range 2 {
		sr := replicate(t, config)
		target.WaitFor("SHOP", 10)
		sr.Stop()
		target.DeleteStream("SHOP")
	}
}

func TestIntegrationCouchDBToHTTPThroughKills(t *testing.T) {
	const count = 3000
	couch, written := couchShop(t, count)
	store := targettest.NewEndpoint(t, nil)
	config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", "shop"), store.URL,
		"feed: longpoll", "include_docs: false", "rate_limit: {messages: 2000}"))
	holds := func(what string, holds func(map[string]string) bool) {
		t.Helper()
		natstest.Eventually(t, natstest.Patience, what, func() bool { return holds(store.Documents()) })
	}
	for _, copied := range []int{1, 1200, count} {
		sr := replicate(t, config)
		holds("more documents", func(docs map[string]string) bool { return len(docs) >= copied })
		sr.Kill()
	}

	// The deletion is made while sr is down.
	deleteFromCouch(t, couch, written[7])
	replicate(t, config)
	holds("the deletion", func(docs map[string]string) bool { return len(docs) == count-1 && docs["order/é 7"] == "" })
	for id, body := range store.Documents() {
		if id != fmt.Sprint("order/é ", gjson.Get(body, "n").Int()) {
			t.Fatalf("%s holds %s", id, body)
		}
	}
}

func TestIntegrationCouchDBLettersUndoNoLaterChange(t *testing.T) {
	couch, written := couchShop(t, 3)
	e, target := newPickyEndpoint(t), natstest.Server(t)
	narrow := jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, MaxMsgSize: 50}
	target.Stream(narrow)
	source := couch.URL("couchdb", "shop")
	config := srtest.Config("EAST",
		srtest.Flow("SHOP", source, e.URL, append(toFile(t), "name: http")...),
		srtest.Flow("SHOP", source, target.URL(), append(toFile(t), "name: stream")...))
	exits(t, 0, byFile(t, "copy", config), "set 3 aside")

	e.mended.Store(true)
	narrow.MaxMsgSize = -1
	_, err := target.JS.UpdateStream(t.Context(), narrow)
	natstest.Must(t, err)
	deleteFromCouch(t, couch, written[0])
	couch.Do(t, http.MethodPost, "shop", map[string]any{"_id": written[1].Get("id").Str, "_rev": written[1].Get("rev").Str, "n": 100})
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 2 of 6")
	docs := e.Documents()
	if len(docs) != 2 || gjson.Get(docs["order/é 1"], "n").Int() != 100 || target.Count("SHOP") != 3 {
		t.Errorf("the endpoint holds %v, and the stream %d messages", docs, target.Count("SHOP"))
	}
}
