package webhook_test

import (
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

const setsAside = "on_error: dead_letter\ndead_letter: {file: letters}"

// routedEndpoint answers 404 for a key that begins with "absent", and for every key while it is lost.
type routedEndpoint struct {
	*targettest.Endpoint
	lost   atomic.Bool
	misses atomic.Int64
}

// newRoutedEndpoint gives every HEAD that status.
func newRoutedEndpoint(t *testing.T, head int) *routedEndpoint {
	e := &routedEndpoint{}
	e.Endpoint = targettest.NewEndpoint(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.Method == http.MethodHead:
			w.WriteHeader(head)
		case e.lost.Load() || strings.HasPrefix(r.URL.Path, "/docs/absent"):
			e.misses.Add(1)
			w.WriteHeader(http.StatusNotFound)
		default:
			return false
		}
		return true
	})
	return e
}

func (e *routedEndpoint) open(t *testing.T, settings string) *ct.Attempt {
	a := open(t, e.URL, append(strings.Split(settings, "\n"), quick)...)
	a.SetAside()
	return a
}

func (e *routedEndpoint) expect(t *testing.T, want map[string]string) {
	t.Helper()
	if got := e.Documents(); !maps.Equal(got, want) {
		t.Errorf("the endpoint holds %v, want %v", got, want)
	}
}

func TestAnOutageOf404sLosesNothingAndSetsNothingAside(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		head     int
		restarts bool
		settings string
	}{
		"running":          {head: http.StatusNotFound},
		"HEAD stays up":    {head: http.StatusOK},
		"sequential":       {head: http.StatusNotFound, settings: "\nconcurrency: 1"},
		"started meantime": {head: http.StatusNotFound, restarts: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newRoutedEndpoint(t, c.head)
			a := e.open(t, setsAside+c.settings)
			a.Deliver(ct.Put(1, "gone", "1"), ct.Put(2, "changed", "2"), ct.Put(3, "kept", "3"))
			e.lost.Store(true)
			if c.restarts {
				a = e.open(t, setsAside)
			}
			a.Write(ct.Delete(4, "gone"), ct.Put(5, "changed", "5"))
			natstest.Eventually(t, natstest.Patience, "several tries", func() bool { return e.misses.Load() > 12 || a.Open() < 2 })
			e.lost.Store(false)
			a.WaitOpen(0)
			e.expect(t, map[string]string{"changed": "5", "kept": "3"})
		})
	}
}

func TestAHealthyEndpointsNotFoundIsBelieved(t *testing.T) {
	t.Parallel()
	absent := func() *connector.Message { return ct.Delete(9, "absent") }
	t.Run("after a repeat of a document that is still current", func(t *testing.T) {
		e := newRoutedEndpoint(t, http.StatusNotFound)
		a := e.open(t, setsAside)
		a.Deliver(ct.Put(1, "kept", "1"), ct.Put(2, "kept", "2"), ct.Put(3, "gone", "3"), ct.Delete(4, "gone"))
		a.Deliver(absent())
		refused := ct.Put(10, "absent too", "10")
		a.Deliver(refused)
		a.WaitRefusal(refused, "HTTP 404")
		e.expect(t, map[string]string{"kept": "2"})
	})
	t.Run("after the document that waits behind it", func(t *testing.T) {
		e := newRoutedEndpoint(t, http.StatusNotFound)
		e.open(t, "concurrency: 1").Deliver(absent(), ct.Delete(10, "back"), ct.Put(11, "back", "11"))
		e.expect(t, map[string]string{"back": "11"})
	})
	t.Run("after a HEAD", func(t *testing.T) {
		newRoutedEndpoint(t, http.StatusMethodNotAllowed).open(t, "").Deliver(absent())
	})
	t.Run("after a later document", func(t *testing.T) {
		a := newRoutedEndpoint(t, http.StatusNotFound).open(t, "")
		a.Write(absent())
		if fault := a.Fault(nil); !strings.Contains(fault.Error(), "trust_404") {
			t.Errorf("the fault is %q", fault)
		}
		a.Deliver(ct.Put(10, "later", "10"))
	})
}
