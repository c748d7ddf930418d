// Package targettest has servers for the keyed targets to write to in tests:
// an HTTP endpoint, a model of the bulk API, and kfake. Each listens on
// loopback and ends with its test.
package targettest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Poison is a body that [Endpoint] and [Search] refuse.
const Poison = `{"n":{"poison":true}}`

// journal holds the changes that a server has accepted.
type journal struct {
	mu      sync.Mutex
	changes []connectortest.Change
}

func (j *journal) read() []connectortest.Change {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.changes)
}

// Endpoint keeps documents under /docs/.
type Endpoint struct {
	journal
	connectortest.Destination
}

// NewEndpoint starts an endpoint. If intercept is not nil it sees each request
// first, and returns true if it has answered it.
func NewEndpoint(t testing.TB, intercept func(http.ResponseWriter, *http.Request) bool) *Endpoint {
	e := &Endpoint{}
	link := serve(t, intercept, e.handle)
	e.Destination = connectortest.Destination{URL: "http://" + link.Addrs[0] + "/docs", Link: link, Changes: e.read, Poison: Poison}
	return e
}

func serve(t testing.TB, intercept func(http.ResponseWriter, *http.Request) bool, handle http.HandlerFunc) *natstest.Link {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			handle(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return natstest.NewLink(t, 0, server.Listener.Addr().String())
}

func (e *Endpoint) handle(w http.ResponseWriter, r *http.Request) {
	segment, ours := strings.CutPrefix(r.URL.EscapedPath(), "/docs/")
	id, err := url.PathUnescape(segment)
	if !ours || err != nil || strings.Contains(segment, "/") || r.Method == http.MethodHead {
		http.NotFound(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil || string(body) == Poison {
		http.Error(w, "not a document", http.StatusUnprocessableEntity)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changes = append(e.changes, connectortest.Change{ID: id, Body: string(body), Deleted: r.Method == http.MethodDelete})
}
