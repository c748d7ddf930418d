//go:build integration

package e2e

import (
	"net/http"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestIntegrationPostgresFillsARecreatedStream(t *testing.T) {
	s, target := newShop(t), natstest.Server(t)
	config := s.config(target.URL(), "snapshot: true")
	s.add(1, 100)
	sr := s.replicate(config)
	expectRows(t, target, 100)
	s.awaitConfirmed()
	sr.Stop()

	target.DeleteStream("SHOP")
	sr = s.replicate(config)
	expectRows(t, target, 100)
	sr.WaitOutput("the rows are read again")
	sr.WaitOutput("the target has the whole snapshot")

	// And under a flow that is running, with nothing to write.
	target.DeleteStream("SHOP")
	_, _ = target.JS.CreateStream(t.Context(), jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}}) // sr may be first
	expectRows(t, target, 100)
}

// searchShop is a shop with an index of its own, which has the test's name.
type searchShop struct {
	shop
	search *servertest.OpenSearch
	index  string
}

func TestIntegrationPostgresToOpenSearch(t *testing.T) {
	t.Parallel()
	search := servertest.StartOpenSearch(t)
	for name, test := range map[string]func(searchShop){
		"recreated": searchShop.recreatedIndex,
		"rolling":   searchShop.rollingAlias,
		"plain":     searchShop.aliasThatBeginsToRoll,
		"logs":      searchShop.dataStream,
		"floats":    searchShop.floats,
	} {
		t.Run(name, func(t *testing.T) { test(searchShop{newShop(t), search, name}) })
	}
}

func (s searchShop) config(settings ...string) string {
	return s.shop.config("opensearch://"+s.search.Address, append(settings, "index: "+s.index, "snapshot: true")...)
}

func (s searchShop) do(method, path, body string) gjson.Result {
	s.t.Helper()
	return gjson.ParseBytes(s.search.Do(s.t, method, path, body))
}

func (s searchShop) awaitDocuments(count int) {
	s.t.Helper()
	natstest.Eventually(s.t, natstest.Patience, "the documents", func() bool {
		return s.search.Count(s.index) == count
	})
}

func (s searchShop) recreatedIndex() {
	s.add(1, 100)
	sr := s.replicate(s.config())
	s.awaitDocuments(100)
	s.awaitConfirmed()
	sr.Stop()

	s.do(http.MethodDelete, s.index, "")
	sr = s.replicate(s.config())
	s.awaitDocuments(100)
	sr.WaitOutput("the target has the whole snapshot")

	s.do(http.MethodDelete, s.index, "")
	s.do(http.MethodPut, s.index, "")
	s.awaitDocuments(100)

	// This time it is the flow's next write that makes it again.
	s.awaitConfirmed()
	s.do(http.MethodDelete, s.index, "")
	s.add(101, 101)
	s.awaitDocuments(101)
}

func (s searchShop) rollingAlias() {
	s.do(http.MethodPut, "rolling-000001", `{"aliases":{"rolling":{"is_write_index":true}}}`)
	for _, why := range []string{"is set up to roll over", "the alias rolling "} {
		for _, command := range []string{"check", "copy"} {
			sr := start(s.t, command, "--config", srtest.File(s.t, "sr.yaml", s.config()))
			if sr.Wait() == 0 || sr.Line(why) == "" {
				s.t.Fatalf("sr %s printed %s", command, sr.Output())
			}
		}
		s.do(http.MethodPost, "rolling/_rollover", "")
	}

	// It suits a flow that only adds documents.
	s.add(1, 2)
	s.replicate(s.config("operations: [insert]", "slot: inserts"))
	s.awaitDocuments(2)
	s.do(http.MethodPost, "rolling/_rollover", "")
	s.add(3, 3)
	s.awaitDocuments(3)
}

func (s searchShop) aliasThatBeginsToRoll() {
	s.do(http.MethodPut, "plain-1", `{"aliases":{"plain":{}}}`)
	s.add(1, 2)
	sr := s.replicate(s.config())
	s.awaitDocuments(2)
	s.do(http.MethodPut, "plain-2", `{"aliases":{"plain":{"is_write_index":true}}}`)
	s.sql("delete from orders where id = 1")
	sr.WaitOutput("the flow has stopped", "the alias plain ")
	sr.Kill()

	// The deletion that missed was not confirmed.
	s.do(http.MethodDelete, "plain-2", "")
	s.replicate(s.config())
	s.awaitDocuments(1)
}

func (s searchShop) dataStream() {
	s.do(http.MethodPut, "_index_template/logs", `{"index_patterns":["logs"],"data_stream":{}}`)
	s.do(http.MethodPut, "_data_stream/logs", "")
	exits(s.t, 1, byFile(s.t, "check", s.config()), "is a data stream")
}

func (s searchShop) floats() {
	s.sql("alter table orders add price float8; insert into orders (id, price) values (1, 10)")
	s.replicate(s.config())
	s.awaitDocuments(1)
	s.sql("insert into orders (id, price) values (2, 0.75)")
	s.awaitDocuments(2)
	if sum := s.do(http.MethodPost, s.index+"/_search", `{"aggs":{"all":{"sum":{"field":"data.price"}}}}`).Get("aggregations.all.value"); sum.Num != 10.75 {
		s.t.Fatalf("the sum is %s", sum)
	}
}
