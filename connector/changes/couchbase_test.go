package changes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	for scheme, settings := range map[string]Settings{
		"syncgateway": {Feed: webSocket, PageSize: 400},
		"appservices": {Feed: longpoll, IncludeDocs: new(false)},
		"edgeserver":  {Feed: continuous},
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			connectortest.Source(t, func(t *testing.T) connectortest.Store {
				g, s := gatewayScene(t, scheme, settings)
				g.compound = scheme == "appservices"
				return s.store(func(first, last int) {
					for n := first; n <= last; n++ {
						g.write(gatewayDoc{id: fmt.Sprint("doc", n), number: n, channels: []string{"a"}})
					}
				})
			})
		})
	}
}

func TestChannelsDeletionsAndRemovals(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, settings Settings) {
		settings.Channels = []string{"b", "a"}
		g, s := gatewayScene(t, "syncgateway", settings)
		for _, id := range []string{"_user/alice", "leaves", "stays", "goes", "moves"} {
			g.put(id, "a", "b")
		}
		g.put("elsewhere", "c")
		g.put("only a", "a")
		msgs := s.drain()
		s.expect(msgs, "leaves", "stays", "goes", "moves", "only a")
		if m := msgs[0]; m.Subject != "ORDERS.shop.orders" || m.Collection != "orders" {
			t.Errorf("got %+v", m)
		}

		g.put("leaves")
		g.put("stays", "b")
		g.write(gatewayDoc{id: "goes", deleted: true})
		g.put("moves", "c")
		g.put("only a")
		s.expect(s.drain(), "leaves removed", "stays", "goes deleted", "moves removed", "only a removed")

		s.env.Flow.Name, s.settings.IgnoreRemove = "second", true
		s.expect(s.drain(), "stays", "goes deleted")
		s.env.Flow.Name, s.settings.IgnoreDelete = "third", true
		s.expect(s.drain(), "stays")
	})
}

func TestHowDocumentsAreFetched(t *testing.T) {
	t.Parallel()
	for scheme, wantBulk := range map[string]bool{"syncgateway": true, "edgeserver": false} {
		g, s := gatewayScene(t, scheme, Settings{IncludeDocs: new(false)})
		ids := []string{"a/b + é?#%", "..", " "}
		for n := range 200 {
			ids = append(ids, fmt.Sprint(n))
		}
		for _, id := range ids {
			g.put(id, "a")
		}
		s.expect(s.drain(), ids...)
		if bulk := g.count("_bulk_get"); (bulk > 0) != wantBulk {
			t.Errorf("%s: %d bulk requests", scheme, bulk)
		}

		g.put("lone", "a")
		s.expect(s.drain(), "lone")
		if g.count("GET /shop.sales.orders/lone?rev=1-abc") != 1 {
			t.Errorf("%s: a lone document was not fetched by one GET", scheme)
		}
	}
}

func TestAFailedFetchIsNeverSkipped(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{IncludeDocs: new(false)})
	for _, id := range []string{"replaced", "deleted", "plain"} {
		g.put(id, "a")
	}
	for _, status := range []int{http.StatusInternalServerError, http.StatusNotFound} {
		g.interceptWith(func(w http.ResponseWriter, r *http.Request) bool {
			if strings.HasSuffix(r.URL.Path, "/_bulk_get") {
				reply(w, http.StatusOK, json.RawMessage(`{"results": [{"id": "replaced", "docs": [{"error": {"error": "timeout"}}]}]}`))
			} else if strings.HasSuffix(r.URL.Path, "/replaced") {
				http.Error(w, "a proxy's page", status)
			}
			return w.Header().Get("Content-Type") != ""
		})
		r := s.open()
		if msgs, err := r.Rest(); len(msgs) > 0 || !hasStatus(err, status) {
			t.Fatalf("got %d messages and %v", len(msgs), err)
		}
		r.Confirm()
		r.Stop()
	}
}

func TestRevisionsThatAreGoneWhenFetched(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{IncludeDocs: new(false)})
	for _, id := range []string{"replaced", "deleted", "plain"} {
		g.put(id, "a")
	}
	var fetches atomic.Int64
	g.interceptWith(func(_ http.ResponseWriter, r *http.Request) bool {
		if (r.Method == http.MethodPost || r.FormValue("rev") != "") && fetches.Add(1) == 1 {
			g.put("replaced", "a")
			g.write(gatewayDoc{id: "deleted", deleted: true})
		}
		return false
	})
	s.expect(s.open().Take(4), "replaced", "plain", "replaced", "deleted deleted")
}

func TestAPageThatIsCutShortIsNotTheEnd(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{})
	g.put("a", "a")
	g.put("b", "a")
	pages := make(chan string, 2)
	pages <- `{"results":[{"seq":1,"id":"a","changes":[{"rev":"1-abc"}],"doc":{"_id":"a"}}],"last_seq":"1"}`
	pages <- `{"results":[],"last_seq":"1"}`
	g.interceptWith(func(w http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("feed") == "" || len(pages) == 0 {
			return false
		}
		_, _ = io.WriteString(w, <-pages)
		return true
	})
	s.expect(s.drain(), "a", "b")

	pages <- `{"results":[`
	if _, err := s.open().Rest(); !errors.Is(err, connector.ErrUnreachable) || errors.Is(err, io.EOF) {
		t.Fatalf("half a page gave %v", err)
	}
}

func TestActiveOnlyLosesNoLaterDeletion(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{ActiveOnly: true, PageSize: 1})
	g.put("early", "a")
	g.put("old", "a")
	g.write(gatewayDoc{id: "old", deleted: true})
	g.put("late", "a")
	r := s.open()
	s.expect(r.Take(1), "early")
	r.Confirm()
	r.Stop()

	g.write(gatewayDoc{id: "early", deleted: true})
	g.put("new", "a")
	s.expect(s.drain(), "late", "new", "early deleted", "new")
	s.expect(s.drain())
}

func TestResumingFromChangeStreamDB(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{Channels: []string{"b", "a"}})
	for _, id := range []string{"1", "2", "3"} {
		g.put(id, "a")
	}
	name := "checkpoint-" + hexSum("changes_workerhttp://"+s.link.Addrs[0]+"/shop.sales.ordersa,b")
	job := "checkpoint-" + hexSum("changes_workerhttp://"+s.link.Addrs[0]+"/shop.sales.ordersa,bjob::7")
	g.locals[name] = map[string]any{"_rev": "0-9", "remote": "1", "SGs_Seq": "2"}
	g.locals[job] = map[string]any{"_rev": "0-9", "SGs_Seq": 2}

	s.finds(connector.Warning, "client_id: changes_worker")
	s.expect(s.drain(), "1", "2", "3")
	s.settings.Checkpoint.ClientID = "changes_worker"
	s.expect(s.drain(), "2", "3")
	s.settings.Checkpoint = Checkpoint{JobID: "job::7"}
	s.expect(s.drain(), "3")

	// A target that is recreated has lost what the worker gave it too.
	for incarnation, want := range [][]string{nil, {"1", "2", "3"}} {
		r := s.open()
		err := r.Reader.(*reader).WritesTo(t.Context(), map[string]string{"index": fmt.Sprint(incarnation)})
		r.Stop()
		if errors.Is(err, connector.ErrReopen) != (want != nil) {
			t.Errorf("incarnation %d gave %v", incarnation, err)
		}
		s.expect(s.drain(), want...)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if doc := g.locals[name]; doc["remote"] != "3" || doc["client_id"] != "changes_worker" || doc["initial_sync_done"] != true || doc["time"] == nil {
		t.Errorf("change_stream_db could not go on from %v", doc)
	}
}

func TestANewEndpointGetsWhatChangeStreamDBHasPassed(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{})
	s.env.Flow.TargetURL = "http://127.0.0.1:1/docs"
	g.put("1", "a")
	g.put("2", "a")
	g.locals["checkpoint-"+hexSum("changes_workerhttp://"+s.link.Addrs[0]+"/shop.sales.orders")] = map[string]any{"_rev": "0-9", "remote": "1"}

	s.expect(s.drain(), "1", "2")
	s.expect(s.drain())
}

func TestAnotherTargetIsFilledFromTheFirstStart(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{})
	s.env.Flow.StartAtEnd, s.env.Once = true, true
	fill := func(target string, want ...string) {
		t.Helper()
		r := s.open()
		r.Reader.(*reader).Fills(t.Context(), target)
		msgs, _ := r.Rest()
		s.expect(msgs, want...)
		r.Confirm()
		r.Stop()
	}
	g.put("before", "a")
	fill("one")
	g.put("after", "a")
	fill("one", "after")
	fill("two", "after")
	fill("two")
}

func TestTheCheckpointIsSavedWhileRunningAndAfterAConflict(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{})
	r, name := s.open(), s.source().checkpointName()
	g.mu.Lock()
	g.locals[name]["_rev"] = "0-other"
	g.mu.Unlock()
	g.put("a", "a")
	r.Commit(r.Take(1)[0])
	natstest.Eventually(t, natstest.Patience, "the checkpoint", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.locals[name]["remote"] == "1"
	})
}

func TestAReadOnlyAccountKeepsAFile(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{})
	g.interceptWith(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet {
			reply(w, http.StatusForbidden, map[string]any{"error": "Forbidden"})
		}
		return r.Method != http.MethodGet
	})
	g.put("a", "a")
	s.finds(connector.Failure, "state_store")
	if _, err := s.source().Open(t.Context()); err == nil || !strings.Contains(err.Error(), "state_store") {
		t.Fatalf("got %v", err)
	}

	s.env.StateStore = t.TempDir()
	s.finds(connector.OK, s.env.StateStore)
	s.expect(s.drain(), "a")
	g.put("b", "a")
	s.expect(s.drain(), "b")

	file := s.source().checkpoint().file()
	natstest.Must(t, os.WriteFile(file, []byte(`{"remote": 99}`), 0o600))
	s.expect(s.drain(), "a", "b")
	natstest.Must(t, os.WriteFile(file, []byte(`{"remote`), 0o600))
	s.finds(connector.Failure, file)
}

func TestLogins(t *testing.T) {
	t.Parallel()
	for header, auth := range map[string]*httpapi.Auth{
		"Basic dTpw":                {Username: "u", Password: "p"},
		"Bearer jwt":                {Token: "jwt"},
		"SyncGatewaySession=given":  {Session: "given"},
		"SyncGatewaySession=opened": {Type: httpapi.Session, Username: "u", Password: "p"},
	} {
		g, s := gatewayScene(t, "syncgateway", Settings{Feed: webSocket})
		g.interceptWith(func(w http.ResponseWriter, r *http.Request) bool {
			switch {
			case r.URL.Path == "/shop/_session":
				http.SetCookie(w, &http.Cookie{Name: "SyncGatewaySession", Value: "opened"})
			case r.Header.Get("Authorization")+r.Header.Get("Cookie") == header:
				return false
			default:
				reply(w, http.StatusUnauthorized, map[string]any{"error": "Unauthorized"})
			}
			return true
		})
		if _, err := s.source().Open(t.Context()); !errors.Is(err, connector.ErrLogin) {
			t.Errorf("no login gave %v", err)
		}
		s.settings.Auth = auth
		r := s.open()
		natstest.Eventually(t, natstest.Patience, "the websocket", func() bool { return g.count("feed=websocket") > 0 })
		g.put("a", "a")
		s.expect(r.Take(1), "a")
	}
}

func TestSilenceIsNoticedAndHeartbeatsAreNotSilence(t *testing.T) {
	t.Parallel()
	for _, feed := range []string{continuous, longpoll, webSocket} {
		t.Run(feed, func(t *testing.T) {
			t.Parallel()
			g, s := gatewayScene(t, "syncgateway", Settings{Feed: feed})
			source := s.source()
			source.heartbeat = shortHeartbeat
			r := connectortest.OpenSource(t, source)
			time.Sleep(source.timeout(true) * 5 / 4)
			g.put("a", "a")
			s.expect(r.Take(1), "a")

			natstest.Eventually(t, natstest.Patience, "the next poll", func() bool { return feed != longpoll || g.count("feed=longpoll") > 1 })
			s.link.Hold()
			if _, err := r.Rest(); !errors.Is(err, connector.ErrUnreachable) || !strings.Contains(err.Error(), "silent") {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestAFeedThatEndsIsCaughtUpAgain(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "edgeserver", Settings{})
	g.interceptWith(func(_ http.ResponseWriter, r *http.Request) bool { return r.FormValue("feed") == continuous })
	r := s.open()
	natstest.Eventually(t, natstest.Patience, "two feeds to end", func() bool { return g.count("feed=continuous") >= 2 })
	g.put("a", "a")
	s.expect(r.Take(1), "a")
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	_, s := gatewayScene(t, "edgeserver", Settings{})
	for url, want := range map[string]string{
		"couchdb://%s/shop":                  "use syncgateway://",
		"syncgateway://%s/other":             "source keyspace",
		"syncgateway://%s/shop.sales.absent": "source feed",
	} {
		s.url = fmt.Sprintf(url, s.link.Addrs[0])
		s.finds(connector.Failure, want)
	}
	s.url, s.settings.Feed = "syncgateway://"+s.link.Addrs[0]+"/shop.sales.orders", webSocket
	s.finds(connector.Failure, "open the websocket feed: HTTP 400")
	s.link.Refuse()
	s.finds(connector.Failure, "source server")
}
