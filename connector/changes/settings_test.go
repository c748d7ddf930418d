package changes

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestMistakesNameTheAlternative(t *testing.T) {
	const couch, edge = "couchdb://u:hush@127.0.0.1:1/db", "edgeserver+https://127.0.0.1:1/db"
	for want, flow := range map[string][]string{
		"Edge Server has no websocket feed; use continuous or longpoll": {edge, "feed: websocket"},
		"CouchDB has no websocket feed":                                 {couch, "feed: websocket"},
		"takes no bearer token; use type basic or session":              {edge, "source_auth: {token: hush}"},
		"CouchDB has no channels; keep":                                 {couch, "channels: [a]"},
		"active_only: CouchDB does not have it; ignore_delete":          {couch, "active_only: true"},
		"which CouchDB does not have":                                   {couch + ".scope.collection"},
		"must be from 25s":                                              {edge, "heartbeat: 5s"},
		"must be continuous, longpoll or websocket":                     {edge, "feed: sse"},
		"write a list":              {edge, `channels: ["a,b"]`},
		"must be database or file":  {couch, "checkpoint: {store: disk}"},
		"page_size: must be from 1": {couch, "page_size: -1"},
		"name of a database":        {"couchdb://u:hush@127.0.0.1:1/"},
		"use couchdb+https":         {couch, "source_tls: {ca: ca.pem}"},
		"takes no option":           {couch + "?since=now"},
		"use appservices+https":     {"appservices://cloud.example/db"},
	} {
		text := srtest.Config("EAST", srtest.Flow("SHOP", flow[0], "nats://127.0.0.1:1", flow[1:]...))
		_, err := config.Parse("sr.yaml", []byte(text), Connector())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v, want %q", flow, err, want)
		}
	}
}

func TestTwoFlowsCannotShareACheckpoint(t *testing.T) {
	flow := func(stream, job string) string {
		return srtest.Flow(stream, "couchdb://127.0.0.1:1/db", "nats://127.0.0.1:1", "checkpoint: {job_id: "+job+"}")
	}
	_, err := config.Parse("sr.yaml", []byte(srtest.Config("EAST", flow("A", "a"), flow("B", "b"), flow("C", "a"))), Connector())
	if err == nil || !strings.Contains(err.Error(), "streams[2].checkpoint: streams[0] has the same") || strings.Contains(err.Error(), "streams[1]") {
		t.Errorf("got %v", err)
	}
}

func TestKeyspaces(t *testing.T) {
	for raw, want := range map[string]string{
		"couchdb://h/a%2Fb+c/":               "http://h:5984/a%2Fb%2Bc a/b+c _default _default",
		"couchdb+https://h/proxy/db":         "https://h/proxy/db db _default _default",
		"syncgateway://[::1]/db.orders":      "http://[::1]:4984/db.orders db _default orders",
		"edgeserver+https://h/db.s.c":        "https://h:59840/db.s.c db s c",
		"appservices+https://h:1/e?insecure": "https://h:1/e e _default _default",
	} {
		k, err := parseKeyspace(raw)
		if got := fmt.Sprint(k.url(), " ", k.database, " ", k.scope, " ", k.collection); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", raw, got, err, want)
		}
	}
}

func FuzzParseKeyspace(f *testing.F) {
	f.Add("syncgateway+https://u:p@h:1/proxy/db.s.c")
	f.Add("couchdb://h/a%2Fb")
	f.Fuzz(func(t *testing.T, raw string) {
		k, err := parseKeyspace(raw)
		if err != nil {
			return
		}
		if u, err := url.Parse(k.url()); err == nil && (u.User != nil || u.RawQuery != "" || !strings.HasSuffix(u.Path, "/"+k.path)) {
			t.Fatalf("%q gave %s", raw, u)
		}
	})
}
