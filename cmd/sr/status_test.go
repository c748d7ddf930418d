package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

func TestStatusURL(t *testing.T) {
	for address, want := range map[string]string{
		"9000":                     "http://localhost:9000/status",
		":9000":                    "http://localhost:9000/status",
		"[::1]:9000":               "http://[::1]:9000/status",
		"http://a.example:1/":      "http://a.example:1/status",
		"http://a.example/status/": "http://a.example/status",
		"https://a.example/sr":     "https://a.example/sr/status",
	} {
		if got, err := statusURL(address); err != nil || got.String() != want {
			t.Errorf("%s: %v, %v", address, got, err)
		}
	}
	for _, address := range []string{"nats://me:hunter2@a.example", "http://me:hunter2@a.example:x", "http://"} {
		if _, err := statusURL(address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func FuzzStatusURL(f *testing.F) {
	for _, seed := range []string{"8080", "a:1/status", "https://u:p@[::1]/x%2Fy?z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		if page, err := statusURL(address); err == nil && (page.Host == "" || !strings.HasSuffix(page.Path, "/status")) {
			t.Errorf("%q gives %v", address, page)
		}
	})
}

func TestStatusOfSomethingElse(t *testing.T) {
	for _, c := range []struct {
		code       int
		body, want string
	}{
		{http.StatusForbidden, "only on loopback\n", "403 Forbidden: only on loopback"},
		{http.StatusOK, strings.Repeat(" ", maxStatusBytes) + `{"flows":[]}`, "larger than 64 MiB"},
		{http.StatusOK, "<html>", "not the status of sr"},
		{http.StatusOK, `{"status":"ok"}`, "not the status of sr"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.code)
			fmt.Fprint(w, c.body)
		}))
		page, err := statusURL(server.URL)
		natstest.Must(t, err)
		if _, err := fetchStatus(t.Context(), page); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: %v", c.body, err)
		}
		server.Close()
	}
}

func TestPrintFleet(t *testing.T) {
	var out strings.Builder
	now := time.Now()
	fleet := replicator.Status{Host: "e1", Notices: []string{"heartbeats are\tfailing"}, Flows: []replicator.FlowStatus{
		{
			Stream: "ORDERS", Name: "EAST", State: replicator.Copying, Rate: 12.34, Copied: 500, Missed: 90, DeadLetters: 2,
			Differences: map[string]string{"max_age": "max_age is\n1h"}, Replica: true, ConsumersAt: now, ConsumersAgeSeconds: 2.2,
			LastError: "old", LastErrorTime: now.Add(-time.Minute), Recovered: true,
		},
		{
			Stream: "USERS", Name: "EAST", State: replicator.Retrying, LagMessages: 7, LagSeconds: 90.2, RetryInSeconds: 3,
			Unready: "no progress", LastError: "bad\x1b[2J\tnews\n", LastErrorTime: now.Add(-5 * time.Second),
		},
		{Stream: "AUDIT", Name: "EAST", State: replicator.Standby, Leader: "e2"},
	}}.Alone()
	natstest.Must(t, printFleet(&out, "EAST", &fleet, now))
	const want = `EAST: 1 not ready, 1 with missed messages, 1 out of sight, 1 notice
nodes: e1 (this one)
notice: e1: heartbeats are failing

STREAM  FLOW  STATE     LEADER  RATE     LAG        COPIED   MISSED   SET ASIDE  LAST ERROR
USERS   EAST  retrying  e1      0.0/s    7 (1m30s)  0        0        0          5 seconds ago, next try in 3s: bad [2J news
ORDERS  EAST  copying   e1      12.3/s   0          500      90       2          1 minute ago, since recovered: old
AUDIT   EAST  standby   e2      unknown  unknown    unknown  unknown  unknown    -

flow EAST of USERS is not ready: no progress
the consumers of flow EAST of ORDERS are as they were 2s ago
the target of flow EAST of ORDERS differs: max_age is 1h
flow EAST of AUDIT is out of sight: e2 leads it, and no status has come from there
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", out.String(), want)
	}
}
