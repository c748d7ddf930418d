//go:build integration

package elastic_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// index is one test's index on the real server.
type index struct {
	ct.Destination
	t      *testing.T
	server *servertest.OpenSearch
	name   string
}

func TestIntegrationOpenSearch(t *testing.T) {
	server := servertest.StartOpenSearch(t)
	var indices atomic.Int64
	newIndex := func(t *testing.T) *index {
		i := &index{t: t, server: server, name: fmt.Sprint("docs-", indices.Add(1))}
		link := natstest.NewLink(t, 0, server.Address)
		i.Destination = ct.Destination{
			URL: "opensearch://" + link.Addrs[0], Settings: []string{"index: " + i.name}, Link: link, Poison: targettest.Poison, Changes: i.changes,
		}
		return i
	}
	t.Run("Contract", func(t *testing.T) {
		ct.RunTargetSuite(t, elastic.Connector(), func(t *testing.T) ct.Destination { return newIndex(t).Destination })
	})
	for name, test := range map[string]func(*index){
		"RecreatedAndRestoredSources": (*index).recreatedAndRestored,
		"AVersionFromTheFuture":       (*index).futureVersion,
		"AClockThatStepsBack":         func(i *index) { clockStepsBack(i.t, i.Destination) },
		"MappedActions":               (*index).mappedActions,
		"AwkwardDocuments":            (*index).awkwardDocuments,
		"BlockedAndClosedIndices":     (*index).blockedAndClosed,
		"RoutingThatChanges":          (*index).changingRouting,
		"Routing":                     (*index).routing,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newIndex(t))
		})
	}
}

func (i *index) hits() []gjson.Result {
	i.server.Do(i.t, http.MethodPost, i.name+"/_refresh?ignore_unavailable=true", "")
	return gjson.GetBytes(i.server.Do(i.t, http.MethodGet, i.name+"/_search?size=1000&ignore_unavailable=true", ""), "hits.hits").Array()
}

func (i *index) changes() (changes []ct.Change) {
	for _, hit := range i.hits() {
		changes = append(changes, ct.Change{ID: hit.Get("_id").Str, Body: hit.Get("_source|@ugly").Raw})
	}
	return changes
}

// open begins an attempt as a new process would, with no memory of any other.
func (i *index) open(from connector.Origin, settings ...string) *ct.Attempt {
	return ct.OpenWriter(i.t, newTarget(i.t, i.URL, append(settings, i.Settings...)...), from)
}

func (i *index) expect(want map[string]string) {
	i.t.Helper()
	if got := i.Documents(); !maps.Equal(got, want) {
		i.t.Errorf("the index holds %q, want %q", got, want)
	}
}

func (i *index) recreatedAndRestored() {
	now, from := time.Now().Add(-time.Hour), ct.Bucket()
	var stale []func()
	for life, fate := range []string{"created", "recreated", "restored", "recreated", "restored", "restored"} {
		if now = now.Add(10 * time.Millisecond); fate != "restored" {
			from = connector.Origin{Identity: fmt.Sprint("life", life), Created: now}
		}
		body := fmt.Sprintf(`{"life":%d}`, life)
		origin, put, deletion := from, ct.Put(1000-100*life, "k", body), ct.Delete(999-100*life, "k")
		put.Time, deletion.Time = now.Add(time.Millisecond), now.Add(time.Millisecond)
		i.open(origin).Deliver(put)
		stale = append(stale, func() { i.open(origin).Deliver(deletion, put) })
		for _, node := range stale {
			node()
		}
		i.expect(map[string]string{"k": body})
	}
}

func (i *index) futureVersion() {
	i.server.Do(i.t, http.MethodPut, fmt.Sprintf("%s/_doc/k?version_type=external&version=%d", i.name, uint64(1)<<62), "{}")
	a, m := i.open(ct.Bucket()), ct.Put(1, "k", `{"n":1}`)
	a.Write(m)
	a.WaitRefusal(m, "is in the future")
}

func (i *index) mappedActions() {
	part := func(seq, part int, op connector.Op, id, body string) *connector.Message {
		m := ct.Put(seq, "orders.new", body)
		m.Part, m.Parts, m.Op, m.Route = uint16(part), 3, op, &connector.Route{ID: id}
		return m
	}
	const count = `{"source":"ctx._source.n = (ctx._source.n ?: 0) + params.by","params":{"by":2}}`
	i.open(ct.Stream()).Deliver(
		part(1, 1, connector.Put, "order", `{"a":1}`), part(1, 2, connector.Update, "user", `{"name":"x"}`), part(1, 3, connector.Script, "count", count),
		part(2, 1, connector.Update, "order", `{"b":2}`), part(2, 2, connector.Update, "user", `{"age":3}`), part(2, 3, connector.Script, "count", count),
		part(3, 1, connector.Put, "twice", `{"a":1}`), part(3, 2, connector.Delete, "twice", ""), part(3, 3, connector.Put, "twice", `{"a":3}`),
	)
	i.expect(map[string]string{"order": `{"a":1,"b":2}`, "user": `{"name":"x","age":3}`, "count": `{"n":4}`, "twice": `{"a":3}`})
}

func (i *index) awkwardDocuments() {
	a := i.open(ct.Bucket())
	a.SetAside()
	unversioned, badScript := ct.Delete(1, "in a missing index"), ct.Put(7, "script", `{"no":"script"}`)
	unversioned.Version, badScript.Op = 0, connector.Script
	a.Deliver(unversioned)
	a.Deliver(
		ct.Put(2, "pretty", "{\r\n  \"_id\": \"other\",\r\n  \"_rev\": \"1-a\",\n  \"n\": 9007199254740993\n}\n"),
		ct.Put(3, strings.Repeat("k", 513), "{}"), ct.Put(4, "list", "[]"), ct.Put(5, "twice", `{"a":1,"a":2}`),
		ct.Put(6, "meta", `{"_index":"elsewhere"}`), badScript, ct.Put(8, "last", "{\r\n}"),
	)
	if i.expect(map[string]string{"pretty": `{"_rev":"1-a","n":9007199254740993}`, "last": "{}"}); a.Refusals() != 5 {
		i.t.Errorf("%d documents were refused, want 5", a.Refusals())
	}
}

func (i *index) blockedAndClosed() {
	i.server.Do(i.t, http.MethodPut, i.name, `{"settings":{"index.blocks.write":true}}`)
	blocked := i.open(ct.Bucket())
	blocked.SetAside()
	blocked.Write(ct.Put(1, "blocked", "{}"))
	blocked.WaitFault(nil)
	i.server.Do(i.t, http.MethodPut, i.name+"/_settings", `{"index.blocks.write":false}`)
	blocked.WaitOpen(0)

	i.server.Do(i.t, http.MethodPost, i.name+"/_close", "")
	closed := i.open(ct.Bucket())
	closed.SetAside()
	closed.Write(ct.Put(2, "closed", "{}"))
	closed.WaitFault(nil)
	i.server.Do(i.t, http.MethodPost, i.name+"/_open", "")
	closed.WaitOpen(0)
	i.expect(map[string]string{"blocked": "{}", "closed": "{}"})
}

func (i *index) routing() {
	i.server.Do(i.t, http.MethodPut, i.name, `{"settings":{"number_of_shards":4},"mappings":{"_routing":{"required":true}}}`)
	i.open(ct.Bucket(), "routing_subject_token: 1").Deliver(ct.Put(1, "acme.kept", "{}"), ct.Put(2, "acme.gone", "{}"), ct.Delete(3, "acme.gone"))
	if hits := i.hits(); len(hits) != 1 || hits[0].Get("_routing").Str != "acme" {
		i.t.Errorf("the index holds %v", hits)
	}
}

func (i *index) changingRouting() {
	i.server.Do(i.t, http.MethodPut, i.name, `{"settings":{"number_of_shards":3,"refresh_interval":-1}}`)
	var msgs []*connector.Message
	for n := 1; n <= 10; n++ {
		versioned, unversioned := ct.Put(2*n, "versioned", fmt.Sprintf(`{"tenant":%d}`, n)), ct.Put(2*n+1, "unversioned", fmt.Sprintf(`{"tenant":%d}`, n))
		unversioned.Version = 0
		msgs = append(msgs, versioned, unversioned)
	}
	a := i.open(ct.Bucket(), "routing_field: tenant")
	a.Deliver(msgs...)
	for n := 0; n < len(msgs); n += 2 { // as a stale node would
		a.Deliver(msgs[n])
	}
	if hits := i.hits(); len(hits) != 2 || hits[0].Get("_routing").Str != "10" || hits[1].Get("_routing").Str != "10" {
		i.t.Errorf("the index holds %v", hits)
	}

	// A deletion has no body to take the routing from.
	unversioned := ct.Delete(31, "unversioned")
	unversioned.Version = 0
	a.Deliver(ct.Delete(30, "versioned"), unversioned)
	i.expect(map[string]string{})
}
