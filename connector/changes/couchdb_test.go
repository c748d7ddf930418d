//go:build integration

package changes

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
)

type doc = map[string]any

// couch is a server that gives each test a database.
type couch struct {
	*servertest.CouchDB
	databases atomic.Int64
}

func startCouch(t *testing.T) *couch {
	t.Parallel()
	return &couch{CouchDB: servertest.StartCouchDB(t)}
}

type database struct {
	*scene
	couch *couch
	path  string
}

// database has one shard, and so one order, unless a test remakes it.
func (c *couch) database(t *testing.T, settings Settings) *database {
	path := escape(fmt.Sprint("shop/", c.databases.Add(1), "+"))
	c.Do(t, http.MethodPut, path+"?q=1", nil)
	return &database{newScene(t, c.Address, strings.Replace(c.URL("couchdb", path), c.Address, "%s", 1), settings), c, path}
}

func (d *database) write(docs ...doc) (revs []string) {
	d.Helper()
	for _, rev := range gjson.GetBytes(d.couch.Do(d, http.MethodPost, d.path+"/_bulk_docs", doc{"docs": docs}), "#.rev").Array() {
		revs = append(revs, rev.Str)
	}
	return revs
}

func (d *database) add(first, last int) {
	var docs []doc
	for n := first; n <= last; n++ {
		docs = append(docs, doc{"_id": fmt.Sprintf("%06d", n), "n": n})
	}
	d.write(docs...)
}

// remake tries again, since a busy server may still have the old files, and refuse.
func (d *database) remake(shards int) {
	send := func(method, query string) int {
		req, err := http.NewRequestWithContext(d.Context(), method, d.couch.URL("http", d.path+query), nil)
		natstest.Must(d, err)
		resp, err := http.DefaultClient.Do(req)
		natstest.Must(d, err)
		natstest.Must(d, resp.Body.Close())
		return resp.StatusCode
	}
	natstest.Eventually(d, natstest.Patience, "the database to be made again", func() bool {
		send(http.MethodDelete, "")
		return send(http.MethodPut, fmt.Sprint("?q=", shards)) < http.StatusMultipleChoices
	})
}

func TestIntegrationContract(t *testing.T) {
	c := startCouch(t)
	for name, settings := range map[string]Settings{
		"continuous":       {PageSize: 700},
		"longpoll fetched": {Feed: longpoll, IncludeDocs: new(false)},
	} {
		t.Run(name, func(t *testing.T) {
			connectortest.Source(t, func(t *testing.T) connectortest.Store {
				d := c.database(t, settings)
				return d.store(d.add)
			})
		})
	}
}

func TestIntegrationCouchDB(t *testing.T) {
	c := startCouch(t)
	for name, test := range map[string]func(*database){
		"documents":          documentsArriveWhole,
		"conflicts":          conflicts,
		"shards":             shards,
		"a new database":     recreated,
		"sessions":           sessions,
		"silence and stalls": silence,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bothWays(t, func(t *testing.T, settings Settings) { test(c.database(t, settings)) })
		})
	}
}

func documentsArriveWhole(d *database) {
	const odd = "a/b + é?#%"
	revs := d.write(doc{"_id": odd, "big": 9007199254740993, "_attachments": doc{"file": doc{"content_type": "text/plain", "data": "aGk="}}})
	d.write(doc{"_id": "_design/views"}, doc{"_id": "z"})
	msgs := d.drain()
	d.expect(msgs, odd, "z")
	if m := msgs[0]; !bytes.Contains(m.Data, []byte(`"big":9007199254740993`)) || !bytes.Contains(m.Data, []byte(`"stub":true`)) ||
		!strings.HasPrefix(m.Subject, "ORDERS.shop/") || !strings.HasSuffix(m.Subject, "+._default") {
		d.Errorf("got %s on %s", m.Data, m.Subject)
	}

	r := d.open()
	revs = d.write(doc{"_id": odd, "_rev": revs[0]})
	d.expect(r.Take(1), odd)
	d.write(doc{"_id": odd, "_rev": revs[0], "_deleted": true})
	d.expect(r.Take(1), odd+" deleted")

	long := strings.Repeat("é", 4000)
	d.write(doc{"_id": long})
	d.expect(r.Take(1), long)
}

func conflicts(d *database) {
	replicate := func(rev string, n int) {
		d.couch.Do(d, http.MethodPost, d.path+"/_bulk_docs", doc{"new_edits": false, "docs": []doc{{"_id": "a", "_rev": rev, "n": n}}})
	}
	var ids []string
	wins := func(n int64) {
		d.Helper()
		msgs := d.drain()
		if d.expect(msgs, "a"); gjson.GetBytes(msgs[0].Data, "n").Int() != n || slices.Contains(ids, msgs[0].ID) {
			d.Fatalf("got %s as %s, after %v", msgs[0].Data, msgs[0].ID, ids)
		}
		ids = append(ids, msgs[0].ID)
	}
	replicate("1-aa", 1)
	wins(1)
	replicate("1-bb", 2)
	wins(2)
	d.write(doc{"_id": "a", "_rev": "1-bb", "_deleted": true})
	wins(1)
}

// Shards take turns differently at each read, so a position must hold for all that came before it.
func shards(d *database) {
	d.remake(4)
	d.add(1, 2000)
	d.settings.PageSize = 330
	seen := map[string]bool{}
	see := func(msgs []*connector.Message) {
		for _, m := range msgs {
			seen[m.Key] = true
		}
	}
	for _, count := range []int{1, 150, 330, 475} {
		r := d.open()
		see(r.Take(count))
		r.Confirm()
		r.Stop()
	}
	rest := d.drain()
	if see(rest); len(seen) != 2000 || len(rest) > 2000-800 {
		d.Fatalf("saw %d documents, %d of them in the last run", len(seen), len(rest))
	}
}

func recreated(d *database) {
	d.env.StateStore, d.settings.Checkpoint.Store = d.TempDir(), inFile
	d.add(1, 2)
	r := d.open()
	r.Take(2)
	r.Confirm()
	r.Stop()

	time.Sleep(time.Second) // the server tells its databases apart by the second
	d.remake(1)
	d.add(1, 1)
	again := d.open()
	d.expect(again.Take(1), "000001")
	if again.Origin().Identity == r.Origin().Identity {
		d.Error("the identity has not changed")
	}
}

func sessions(d *database) {
	d.url = "couchdb://" + d.link.Addrs[0] + "/" + d.path
	d.settings.Auth = &httpapi.Auth{Type: httpapi.Session, Username: servertest.CouchUser, Password: servertest.CouchPassword}
	d.add(1, 2)
	d.expect(d.drain(), "000001", "000002")

	d.settings.Auth = &httpapi.Auth{Type: httpapi.Session, Username: "stranger", Password: "hush"}
	if _, err := d.source().Open(d.Context()); !errors.Is(err, connector.ErrLogin) || strings.Contains(err.Error(), "hush") {
		d.Errorf("got %v", err)
	}
	d.finds(connector.Failure, "login refused")
}

func silence(d *database) {
	d.settings.Heartbeat = 2 * time.Second
	source := d.source()
	r := connectortest.OpenSource(d, source)
	natstest.Eventually(d, natstest.Patience, "the feed", source.reader.Load().live.Load)
	for n := range 8 {
		d.write(doc{"_id": fmt.Sprint(n), "padding": strings.Repeat("x", 400_000)})
	}
	time.Sleep(source.timeout(true) + time.Second)
	r.Take(8)
	d.link.Hold()
	if _, err := r.Rest(); !errors.Is(err, connector.ErrUnreachable) {
		d.Fatalf("got %v", err)
	}
}

func TestIntegrationARestartOfTheServerLosesNothing(t *testing.T) {
	c := startCouch(t)
	d := c.database(t, Settings{})
	d.add(1, 2)
	d.expect(d.drain(), "000001", "000002")
	r := d.open()
	c.Restart(t)
	if _, err := r.Rest(); errors.Is(err, connector.ErrFatal) {
		t.Errorf("got %v", err)
	}
	r.Stop()
	d.add(3, 3)
	d.expect(d.drain(), "000003")
}
