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

func TestPrintStatus(t *testing.T) {
	var out strings.Builder
	now := time.Now()
	natstest.Must(t, printStatus(&out, replicator.Status{Site: "EAST", Host: "e1", Flows: []replicator.FlowStatus{
		{Stream: "ORDERS", Name: "EAST", State: replicator.Copying, Leader: "e1", Rate: 12.34, Copied: 500, Differences: map[string]string{"max_age": "max_age is\n1h"}},
		{
			Stream: "AUDIT", Name: "EAST", State: replicator.Retrying, LagMessages: 7, LagSeconds: 90.2,
			Unready: "no progress", LastError: "bad\x1b[2J\tnews\n", LastErrorTime: now.Add(-5 * time.Second),
		},
	}}, now))
	const want = `EAST on e1

STREAM  FLOW  STATE                LEADER  RATE    LAG        COPIED  LAST ERROR
ORDERS  EAST  copying              e1      12.3/s  0          500     -
AUDIT   EAST  retrying, not ready  -       0.0/s   7 (1m30s)  0       5 seconds ago: bad [2J news

the target of flow EAST of ORDERS differs: max_age is 1h
flow EAST of AUDIT is not ready: no progress
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", out.String(), want)
	}
}
