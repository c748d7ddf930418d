package changes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// gateway stands in for Sync Gateway and Edge Server, as their public API is described.
// It has the database shop, with the one keyspace shop.sales.orders.
type gateway struct {
	*httptest.Server
	edge bool

	mu       sync.Mutex
	docs     []*gatewayDoc // by sequence
	seq      int
	changed  chan struct{}
	locals   map[string]map[string]any
	requests []string
	// intercept may answer a request in the gateway's place.
	intercept func(http.ResponseWriter, *http.Request) bool
	// compound gives sequences the form "low::seq".
	compound bool
	// behind is how far the update_seq of the node that answers is behind the feed.
	behind int
	// granted and revoked hold the sequence at which the user last got or lost a channel. It has all others.
	granted, revoked map[string]int
}

type gatewayDoc struct {
	id              string
	seq, generation int
	number          int
	deleted         bool
	channels, left  []string
}

func (d *gatewayDoc) rev() string { return fmt.Sprintf("%d-abc", d.generation) }

func (g *gateway) mayRead(channel string) bool { return g.revoked[channel] == 0 }

// body is a stub for a document that is in none of the user's channels.
func (g *gateway) body(d *gatewayDoc) map[string]any {
	switch {
	case d.deleted:
		return map[string]any{"_id": d.id, "_rev": d.rev(), "_deleted": true}
	case !slices.ContainsFunc(d.channels, g.mayRead):
		return map[string]any{"_id": d.id, "_rev": d.rev(), "_removed": true}
	}
	return map[string]any{"_id": d.id, "_rev": d.rev(), "n": d.number}
}

func newGateway(t *testing.T, scheme string) *gateway {
	g := &gateway{edge: scheme == "edgeserver", changed: make(chan struct{}), locals: map[string]map[string]any{}}
	g.granted, g.revoked = map[string]int{}, map[string]int{}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, map[string]any{"couchdb": "Welcome", "vendor": map[string]any{"name": "Couchbase Sync Gateway"}})
	})
	mux.HandleFunc("GET /shop/{$}", func(w http.ResponseWriter, _ *http.Request) {
		g.mu.Lock()
		defer g.mu.Unlock()
		reply(w, http.StatusOK, map[string]any{"db_name": "shop", "update_seq": g.seq - g.behind, "instance_start_time": time.Now().UnixMicro()})
	})
	mux.HandleFunc("GET /shop.sales.orders/_changes", g.changes)
	mux.HandleFunc("/shop.sales.orders/_local/{id}", g.local)
	mux.HandleFunc("GET /shop.sales.orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		if !g.edge && !strings.Contains(r.RequestURI, "%2F") {
			id, _ = url.PathUnescape(id)
		}
		status, body := g.get(id, r.FormValue("rev"))
		reply(w, status, body)
	})
	if !g.edge {
		mux.HandleFunc("POST /shop.sales.orders/_bulk_get", g.bulkGet)
	}
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		g.requests = append(g.requests, r.Method+" "+r.RequestURI)
		intercept := g.intercept
		g.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(g.Close)
	return g
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (g *gateway) interceptWith(intercept func(http.ResponseWriter, *http.Request) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.intercept = intercept
}

// count is the number of requests that hold text.
func (g *gateway) count(text string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(g.requests), func(r string) bool { return !strings.Contains(r, text) }))
}

// write stores the next revision of doc.id.
func (g *gateway) write(doc gatewayDoc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.IndexFunc(g.docs, func(d *gatewayDoc) bool { return d.id == doc.id }); i >= 0 {
		doc.generation = g.docs[i].generation
		doc.left = slices.DeleteFunc(slices.Clone(g.docs[i].channels), func(c string) bool { return slices.Contains(doc.channels, c) })
		g.docs = slices.Delete(g.docs, i, i+1)
	}
	g.seq++
	doc.seq, doc.generation = g.seq, doc.generation+1
	g.docs = append(g.docs, &doc)
	g.notify()
}

func (g *gateway) notify() {
	close(g.changed)
	g.changed = make(chan struct{})
}

// setAccess gives the user a channel, or takes it away.
func (g *gateway) setAccess(channel string, has bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.seq++
	g.granted[channel], g.revoked[channel] = 0, g.seq
	if has {
		g.granted[channel], g.revoked[channel] = g.seq, 0
	}
	g.notify()
}

func (g *gateway) put(id string, channels ...string) {
	g.write(gatewayDoc{id: id, channels: channels})
}

func (g *gateway) get(id, rev string) (int, map[string]any) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, d := range g.docs {
		if d.id == id && (rev == d.rev() || rev == "" && !d.deleted) {
			if rev == "" && !slices.ContainsFunc(d.channels, g.mayRead) {
				return http.StatusForbidden, map[string]any{"error": "Forbidden"}
			}
			return http.StatusOK, g.body(d)
		}
	}
	return http.StatusNotFound, map[string]any{"error": "not_found", "reason": "missing", "id": id, "rev": rev, "status": 404}
}

func (g *gateway) bulkGet(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Docs []docRef }
	if !strings.Contains(r.Header.Get("Accept"), "multipart/") || json.NewDecoder(r.Body).Decode(&asked) != nil {
		reply(w, http.StatusNotAcceptable, map[string]any{"error": "Not Acceptable"})
		return
	}
	parts := multipart.NewWriter(w)
	defer parts.Close()
	w.Header().Set("Content-Type", `multipart/mixed; boundary="`+parts.Boundary()+`"`)
	for _, ref := range asked.Docs {
		status, body := g.get(ref.ID, ref.Rev)
		kind := jsonType
		if status != http.StatusOK {
			kind += `; error="true"`
		}
		if part, err := parts.CreatePart(textproto.MIMEHeader{"Content-Type": {kind}}); err == nil {
			_ = json.NewEncoder(part).Encode(body)
		}
	}
}

func (g *gateway) local(w http.ResponseWriter, r *http.Request) {
	var doc map[string]any
	_ = json.NewDecoder(r.Body).Decode(&doc)
	g.mu.Lock()
	defer g.mu.Unlock()
	id := r.PathValue("id")
	switch stored := g.locals[id]; {
	case r.Method != http.MethodPut && stored == nil:
		reply(w, http.StatusNotFound, map[string]any{"error": "not_found"})
	case r.Method == http.MethodGet:
		reply(w, http.StatusOK, stored)
	case doc == nil || doc["_rev"] != stored["_rev"]:
		reply(w, http.StatusConflict, map[string]any{"error": "conflict"})
	default:
		doc["_rev"] = fmt.Sprint("0-", len(g.requests))
		g.locals[id] = doc
		reply(w, http.StatusCreated, map[string]any{"ok": true, "rev": doc["_rev"]})
	}
}

// listing is a document's place in a feed. One that a grant or a revocation brings has that sequence as its trigger.
type listing struct {
	doc          *gatewayDoc
	trigger, seq int
	removed      []string
	revoked      bool
}

// compare orders by the trigger, or else the sequence. What a sequence triggers comes before that sequence.
func (l listing) compare(other listing) int {
	return cmp.Or(cmp.Compare(cmp.Or(l.trigger, l.seq), cmp.Or(other.trigger, other.seq)), cmp.Compare(l.seq, other.seq))
}

func (g *gateway) listings(q *query) (all []listing) {
	wanted := func(channel string) bool {
		return g.mayRead(channel) && (q.Filter != "sync_gateway/bychannel" || slices.Contains(strings.Split(q.Channels, ","), channel))
	}
	for _, d := range g.docs {
		l := listing{doc: d, seq: d.seq, removed: slices.DeleteFunc(slices.Clone(d.left), func(c string) bool { return !wanted(c) })}
		switch i := slices.IndexFunc(d.channels, wanted); {
		case i >= 0 && g.granted[d.channels[i]] > d.seq:
			l.trigger = g.granted[d.channels[i]]
		case i >= 0, len(l.removed) > 0 && !q.ActiveOnly:
		case q.Revocations && !q.ActiveOnly && len(d.channels) > 0 && !slices.ContainsFunc(d.channels, g.mayRead):
			l.trigger, l.revoked = g.revoked[d.channels[0]], true
		default:
			continue
		}
		all = append(all, l)
	}
	slices.SortFunc(all, listing.compare)
	return all
}

// rows returns what follows q.Since, moves that on, and returns what tells of the next change.
func (g *gateway) rows(q *query) (rows []map[string]any, changed <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var since listing
	parts := strings.Split(":"+string(q.Since), ":")
	since.trigger, _ = strconv.Atoi(parts[len(parts)-2])
	since.seq, _ = strconv.Atoi(parts[len(parts)-1])
	for _, l := range g.listings(q) {
		if l.compare(since) <= 0 || q.Limit > 0 && len(rows) == q.Limit {
			continue
		}
		d := l.doc
		row := map[string]any{"seq": d.seq, "id": d.id, "changes": []revision{{d.rev()}}}
		if l.trigger > 0 {
			row["seq"] = fmt.Sprint(l.trigger, ":", d.seq)
		} else if g.compound {
			row["seq"] = fmt.Sprint("1::", d.seq)
		}
		if d.deleted {
			row["deleted"] = true
		}
		if l.revoked {
			row["revoked"] = true
		}
		if len(l.removed) > 0 {
			row["removed"] = l.removed
		}
		if strings.HasPrefix(d.id, "_user/") {
			row["changes"] = []revision{}
		} else if q.IncludeDocs {
			row["doc"] = g.body(d)
		}
		rows, q.Since = append(rows, row), sequence(fmt.Sprint(row["seq"]))
	}
	return rows, g.changed
}

// shortHeartbeat is one that a real gateway would not agree to. The stand-in
// beats ten times as often, so that a busy machine does not make it seem silent.
const shortHeartbeat = 2 * time.Second

func (g *gateway) changes(w http.ResponseWriter, r *http.Request) {
	q := query{
		Feed: r.FormValue("feed"), Since: sequence(r.FormValue("since")), Filter: r.FormValue("filter"), Channels: r.FormValue("channels"),
		IncludeDocs: r.FormValue("include_docs") == "true", ActiveOnly: r.FormValue("active_only") == "true",
	}
	q.Revocations = r.FormValue("revocations") == "true" && r.FormValue("feed") != webSocket
	q.Limit, _ = strconv.Atoi(r.FormValue("limit"))
	ctx := r.Context()
	// send is given no rows for a heartbeat.
	send := func(rows []map[string]any) {
		for _, row := range rows {
			_ = json.NewEncoder(w).Encode(row)
		}
		_, _ = io.WriteString(w, "\n")
		w.(http.Flusher).Flush()
	}
	switch q.Feed {
	case normal, longpoll:
		_, _ = io.WriteString(w, "{\"results\":\r\n")
	case webSocket:
		if g.edge {
			reply(w, http.StatusBadRequest, map[string]any{"error": "unknown feed"})
			return
		}
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		if _, options, err := conn.Read(ctx); err != nil || json.Unmarshal(options, &q) != nil {
			return
		}
		ctx = conn.CloseRead(ctx)
		_ = conn.Write(ctx, websocket.MessageText, []byte("[]"))
		send = func(rows []map[string]any) {
			var text []byte
			if len(rows) > 0 {
				text, _ = json.Marshal(rows)
			}
			_ = conn.Write(ctx, websocket.MessageText, text)
		}
	}

	for ctx.Err() == nil {
		rows, changed := g.rows(&q)
		if q.Feed == normal || q.Feed == longpoll && len(rows) > 0 {
			text, _ := json.Marshal(append([]map[string]any{}, rows...))
			fmt.Fprintf(w, "%s,\n\"last_seq\":%q}\n", text, q.Since)
			return
		}
		send(rows)
		select {
		case <-changed:
		case <-time.After(shortHeartbeat / 10):
		case <-ctx.Done():
		}
	}
}
