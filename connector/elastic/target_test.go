package elastic_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

const docs = "index: docs"

func newTarget(t *testing.T, url string, settings ...string) connector.Target {
	t.Helper()
	target, _ := ct.NewTarget(t, elastic.Connector(), url, append(settings, "retry: {initial: 5ms, max: 50ms}")...)
	return target
}

func open(t *testing.T, url string, settings ...string) *ct.Attempt {
	t.Helper()
	return ct.OpenWriter(t, newTarget(t, url, settings...), ct.Bucket())
}

func numbered(count int) (msgs []*connector.Message) {
	for n := 1; n <= count; n++ {
		msgs = append(msgs, ct.Put(n, fmt.Sprint("k", n), fmt.Sprintf(`{"n":%d}`, n)))
	}
	return msgs
}

func TestContract(t *testing.T) {
	t.Parallel()
	ct.RunTargetSuite(t, elastic.Connector(), func(t *testing.T) ct.Destination { return targettest.NewSearch(t, nil, nil).Destination })
}

func TestOnlyFailedItemsAreSentAgain(t *testing.T) {
	t.Parallel()
	failures := map[string]struct {
		status int
		kind   string
	}{
		"k2": {429, "es_rejected_execution_exception"}, "k3": {503, "unavailable_shards_exception"},
		"k4": {403, "cluster_block_exception"}, "k5": {400, "index_closed_exception"}, "k6": {404, "index_not_found_exception"},
	}
	s := targettest.NewSearch(t, nil, func(a targettest.Action) (int, string) {
		defer delete(failures, a.ID)
		return failures[a.ID].status, failures[a.ID].kind
	})
	a := open(t, s.URL, docs)
	a.SetAside()
	a.Deliver(numbered(20)...)
	if sent, held := len(slices.Concat(s.Requests()...)), len(s.Documents()); sent != 25 || held != 20 {
		t.Errorf("%d items were sent and %d stored, want 25 and 20", sent, held)
	}
}

func TestARetriedItemNeverUndoesALaterOne(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(first, second *connector.Message){
		"versioned":   func(_, _ *connector.Message) {},
		"unversioned": func(first, second *connector.Message) { first.Version, second.Version = 0, 0 },
		"clock step":  func(first, second *connector.Message) { second.Time = first.Time.Add(-time.Minute) },
		"update":      func(first, _ *connector.Message) { first.Op = connector.Update },
		"parts": func(first, second *connector.Message) {
			first.Part, first.Parts, second.Part, second.Parts = 1, 2, 2, 2
			second.Position, second.Version, second.Time = first.Position, first.Version, first.Time
		},
	} {
		failed := false
		s := targettest.NewSearch(t, nil, func(targettest.Action) (int, string) {
			if failed {
				return 0, ""
			}
			failed = true
			return 429, "busy"
		})
		first, second := ct.Put(1, "k", `{"n":1}`), ct.Put(2, "k", `{"n":2}`)
		change(first, second)
		source := newHistory(first, second)
		source.open(t, s.Destination).Deliver(first, second)
		if got := s.Documents()["k"]; got != `{"n":2}` {
			t.Errorf("%s: the document is %s", name, got)
		}
	}
}

func TestRequestsKeepWithinTheirBounds(t *testing.T) {
	t.Parallel()
	for setting, most := range map[string]int{"batch: {messages: 7}": 7, "batch: {bytes: 50}": 4} {
		s := targettest.NewSearch(t, func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPost && r.Header.Get("Content-Encoding") != "gzip" {
				t.Error("a request is not compressed")
			}
			return false
		}, nil)
		open(t, s.URL, docs, setting).Deliver(numbered(50)...)
		longest := slices.MaxFunc(s.Requests(), func(a, b []targettest.Action) int { return len(a) - len(b) })
		if len(longest) != most {
			t.Errorf("%s: the longest request has %d items, want %d", setting, len(longest), most)
		}
	}
}

func TestOneDocumentCannotSinkItsRequest(t *testing.T) {
	t.Parallel()
	s := targettest.NewSearch(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 5000 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > 5000
	}, nil)
	msgs := numbered(100)
	msgs[10].Data = fmt.Appendf(nil, `{"long":%q}`, strings.Repeat("x", 5000))
	msgs[20].Data, msgs[30].Data = []byte("[1]"), []byte("{}\n{\"delete\":{\"_id\":\"k1\"}}")
	msgs[40].Key, msgs[50].Key = strings.Repeat("k", 513), "\xff"
	msgs[60].Route = &connector.Route{Name: "Upper"}
	a := open(t, s.URL, docs, "gzip: false")
	a.SetAside()
	a.Deliver(msgs...)
	for i, cause := range []string{"HTTP 413", "not a JSON object", "not a JSON object", "limit is 512", "not UTF-8", "not an index name"} {
		a.WaitRefusal(msgs[10*(i+1)], cause)
	}
	if held := len(s.Documents()); held != 94 {
		t.Errorf("%d of 94 good documents arrived", held)
	}
}

func TestAFailedRequestConfirmsAndRefusesNothing(t *testing.T) {
	t.Parallel()
	replies := []func(http.ResponseWriter){
		func(w http.ResponseWriter) { fmt.Fprint(w, "<html>welcome</html>") },
		func(w http.ResponseWriter) { fmt.Fprint(w, `{"errors":false,"items":[{"index":{"status":201}}]}`) },
		func(w http.ResponseWriter) { fmt.Fprint(w, `{"items":[{},{},7]}`) },
	}
	for _, status := range []int{301, 401, 403, 404, 429, 502} {
		replies = append(replies, func(w http.ResponseWriter) { w.WriteHeader(status) })
	}
	var posts atomic.Int64
	s := targettest.NewSearch(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodPost {
			return false
		}
		n := int(posts.Add(1))
		if n <= len(replies) {
			replies[n-1](w)
		}
		return n <= len(replies)
	}, nil)
	a := open(t, s.URL, docs, "concurrency: 1")
	a.SetAside()
	a.Deliver(numbered(3)...)
	if a.WaitFault(connector.ErrLogin); len(s.Documents()) != 3 {
		t.Errorf("the server holds %v", s.Documents())
	}
}

func TestASickClusterHoldsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	main := targettest.NewSearch(t, nil, nil)
	archive := targettest.NewSearch(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") != "" {
			t.Error("the named cluster got the other's login")
		}
		return false
	}, nil)
	archive.Link.Refuse()
	a := open(t, main.URL, `index: {k1: "archive:old", ">": docs}`, "target_auth: {token: hush}", fmt.Sprintf("clusters: {archive: {url: %q}}", archive.URL))
	msgs := numbered(10)
	msgs[1].Route = &connector.Route{Cluster: "archive", ID: "moved", Routing: "r"}
	msgs[2].Route = &connector.Route{Cluster: "nowhere"}
	a.SetAside()
	a.Write(msgs...)
	if fault := a.Fault(connector.ErrUnreachable); !strings.Contains(fault.Error(), "cluster archive") {
		t.Errorf("the fault is %v", fault)
	}
	a.WaitRefusal(msgs[2], `"nowhere" is not under clusters`)
	a.WaitOpen(2)
	archive.Link.Heal()
	a.WaitOpen(0)

	got := map[string]string{}
	for _, action := range slices.Concat(archive.Requests()...) {
		got[action.ID] = action.Index + "/" + action.Routing
	}
	if !maps.Equal(got, map[string]string{"k1": "old/", "moved": "docs/r"}) || len(main.Documents()) != 7 {
		t.Errorf("the named cluster got %v, and the other %d documents", got, len(main.Documents()))
	}
}

func TestAnotherNodeTakesOver(t *testing.T) {
	t.Parallel()
	first, second := targettest.NewSearch(t, nil, nil), targettest.NewSearch(t, nil, nil)
	a := open(t, first.URL+","+second.Link.Addrs[0], docs)
	msgs := numbered(2)
	a.Deliver(msgs[0])
	first.Link.Refuse()
	if a.Deliver(msgs[1]); len(first.Documents()) != 1 || len(second.Documents()) != 1 {
		t.Errorf("the nodes got %v and %v", first.Documents(), second.Documents())
	}
}

func TestOpenTellsAWrongLogin(t *testing.T) {
	t.Parallel()
	s := targettest.NewSearch(t, func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			w.WriteHeader(http.StatusForbidden) // as for a user who may only write
		}
		return true
	}, nil)
	_, err := ct.TryWriter(t, newTarget(t, "elasticsearch://u:right@"+s.Link.Addrs[0], docs), ct.Bucket())
	natstest.Must(t, err)
	if _, err = ct.TryWriter(t, newTarget(t, "elasticsearch://u:wrong@"+s.Link.Addrs[0], docs), ct.Bucket()); !errors.Is(err, connector.ErrLogin) {
		t.Errorf("got %v", err)
	}
}

func TestMistakes(t *testing.T) {
	const url = "opensearch+https://u:hush@127.0.0.1:1"
	ct.ExpectTargetMistakes(t, elastic.Connector(), []ct.TargetMistake{
		{URL: url, Want: "is required"},
		{URL: "opensearch://u:hush@127.0.0.1:1", Settings: docs + "\ntarget_tls: {ca: ca.pem}", Want: "add +https"},
		{URL: url, Settings: "index: Docs", Want: "not an index name"},
		{URL: url, Settings: "index: far:docs", Want: "not under clusters"},
		{URL: url, Settings: `index: {"a.>.b": docs}`, Want: "matches no"},
		{URL: url, Settings: docs + "\nrouting_field: a\nrouting_header: b", Want: "only one of routing_field"},
		{URL: url, Settings: docs + "\nbatch: {bytes: 1GiB}", Want: "batch.bytes"},
		{URL: url, Settings: docs + "\npartitioner: crc32", Want: "partitioner"},
		{URL: url, Settings: docs + "\nclusters: {far: {url: 'u:hush@'}}", Want: "clusters.far.url"},
		{URL: url + ",opensearch://127.0.0.1:2", Settings: docs, Want: "with and without TLS"},
	})
}
