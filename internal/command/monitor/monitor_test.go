package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

const (
	local  = "127.0.0.1:40000"
	remote = "192.0.2.1:40000" // only ever written into a request that is handed to the handler
)

func showing(flows ...replicator.FlowStatus) Options {
	status := replicator.Status{Site: "EAST", Host: "east-1", Flows: flows}
	return Options{
		Status:  func() replicator.Status { return status },
		Fleet:   status.Alone,
		Metrics: prometheus.NewRegistry(),
	}
}

func stalled() replicator.FlowStatus {
	return replicator.FlowStatus{Name: "EAST", Stream: "ORDERS", State: replicator.Retrying, Unready: "target: refused"}
}

// ask hands a request from peer to the handler of a monitor that does not listen.
func ask(t *testing.T, opts Options, cfg config.Config, peer, request string, header ...string) (int, string) {
	t.Helper()
	m := New(opts)
	defer m.Close()
	natstest.Must(t, m.Apply(&cfg))
	method, path, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	r.RemoteAddr, r.Host = peer, "localhost:8080"
	for _, line := range header {
		if name, value, _ := strings.Cut(line, ": "); name == "Host" {
			r.Host = value
		} else {
			r.Header.Set(name, value)
		}
	}
	m.handler(cfg.MonitorHost).ServeHTTP(w, r)
	return w.Code, w.Body.String()
}

func TestWhoSeesNamesAndErrors(t *testing.T) {
	for name, c := range map[string]struct {
		monitorHost, peer, header string
		sees                      bool
	}{
		"loopback":                   {"", local, "Host: 127.0.0.1:8080", true},
		"IPv6 loopback":              {"", "[::1]:40000", "Host: [::1]:8080", true},
		"mapped loopback":            {"", "[::ffff:127.0.0.1]:40000", "Host: LOCALHOST.", true},
		"another machine":            {"", remote, "Host: localhost", false},
		"one that claims to be here": {"", remote, "X-Forwarded-For: 127.0.0.1", false},
		"through a local proxy":      {"", local, "X-Forwarded-For: 192.0.2.1", false},
		"a rebound name":             {"", local, "Host: localhost.example:8080", false},
		"rebound, on loopback alone": {"127.0.0.1", local, "Host: notlocalhost", false},
		"a proxy that was planned":   {"127.0.0.1", local, "X-Forwarded-For: 192.0.2.1", true},
		"an address that was chosen": {"0.0.0.0", remote, "Host: sr.example", true},
	} {
		t.Run(name, func(t *testing.T) {
			get := func(path string) (int, string) {
				return ask(t, showing(stalled()), config.Config{MonitorHost: c.monitorHost}, c.peer, "GET "+path, c.header)
			}
			want := http.StatusForbidden
			if c.sees {
				want = http.StatusOK
			}
			for path, want := range map[string]int{
				"/": want, "/status": want, "/page.js": want, "/page.css": want, "/metrics": http.StatusOK, "/healthz": http.StatusOK,
			} {
				if code, body := get(path); code != want || !c.sees && strings.Contains(body, "ORDERS") {
					t.Errorf("%s: %d %q, want %d", path, code, body, want)
				}
			}
			code, body := get("/readyz")
			if code != http.StatusServiceUnavailable || strings.Contains(body, "ORDERS: target: refused") != c.sees {
				t.Errorf("/readyz: %d %q", code, body)
			}
		})
	}
}

func TestReadiness(t *testing.T) {
	well := showing(
		replicator.FlowStatus{State: replicator.Standby},
		replicator.FlowStatus{State: replicator.Copying, LastError: "long ago", LagMessages: 9})
	if code, body := ask(t, well, config.Config{}, local, "GET /readyz"); code != http.StatusOK {
		t.Errorf("%d %q", code, body)
	}
	many := make([]replicator.FlowStatus, maxReasons+7)
	for i := range many {
		many[i] = stalled()
	}
	if _, body := ask(t, showing(many...), config.Config{}, local, "GET /readyz"); strings.Count(body, "refused") != maxReasons || !strings.Contains(body, "7 more") {
		t.Errorf("%q", body)
	}
}

func TestStatusIsTheReplicators(t *testing.T) {
	opts := showing(stalled())
	_, body := ask(t, opts, config.Config{}, local, "GET /status")
	var got replicator.Status
	if err := json.Unmarshal([]byte(body), &got); err != nil || !reflect.DeepEqual(got, opts.Status()) {
		t.Errorf("%s (%v)", body, err)
	}
	if _, body := ask(t, showing(), config.Config{}, local, "GET /status"); !strings.Contains(body, `"flows":[]`) {
		t.Errorf("with no flows: %s", body)
	}
}

func TestControlsNeedTheToken(t *testing.T) {
	for name, c := range map[string]struct {
		token, method, header string
		want                  int
	}{
		"none is set":      {"", "POST", "Authorization: Bearer ", http.StatusNotFound},
		"none is set, GET": {"", "GET", "Accept: */*", http.StatusNotFound},
		"none is sent":     {"secret", "POST", "Origin: https://elsewhere.example", http.StatusUnauthorized},
		"a prefix":         {"secret", "POST", "Authorization: Bearer secre", http.StatusUnauthorized},
		"another scheme":   {"secret", "POST", "Authorization: Basic secret", http.StatusUnauthorized},
		"a blank token":    {" ", "POST", "Authorization: Bearer", http.StatusUnauthorized},
		"GET":              {"secret", "GET", "Authorization: Bearer secret", http.StatusMethodNotAllowed},
		"right":            {"secret", "POST", "Authorization: bearer secret", http.StatusOK},
	} {
		for _, path := range []string{"/reload", "/shutdown"} {
			called, opts := "", showing()
			opts.Shutdown = func() { called = "/shutdown" }
			opts.Reload = func() error { called = "/reload"; return nil }
			code, _ := ask(t, opts, config.Config{ControlToken: c.token}, remote, c.method+" "+path, c.header)
			if code != c.want || (called == path) != (code == http.StatusOK) {
				t.Errorf("%s, %s: %d, called %q", name, path, code, called)
			}
		}
	}
}

func TestAFailedReloadSaysWhy(t *testing.T) {
	opts := showing()
	opts.Reload = func() error { return errors.New("sr.yaml:3: unknown key") }
	code, body := ask(t, opts, config.Config{ControlToken: "x"}, local, "POST /reload", "Authorization: Bearer x")
	if code != http.StatusUnprocessableEntity || !strings.Contains(body, "unknown key") {
		t.Errorf("%d %q", code, body)
	}
}

func TestProfilingIsOffUnlessAskedFor(t *testing.T) {
	for profiling, want := range map[bool]int{false: http.StatusNotFound, true: http.StatusOK} {
		for _, path := range []string{"/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/cmdline"} {
			if code, _ := ask(t, showing(), config.Config{Profiling: profiling}, local, "GET "+path); code != want {
				t.Errorf("%s with profiling %v: %d", path, profiling, code)
			}
		}
	}
}

func onPort(port int) *config.Config {
	return &config.Config{MonitorHost: "127.0.0.1", MonitorPort: port, ControlToken: "x"}
}

func call(t *testing.T, method string, port int, path string) (string, error) {
	request, err := http.NewRequestWithContext(t.Context(), method, fmt.Sprintf("http://127.0.0.1:%d%s", port, path), nil)
	natstest.Must(t, err)
	request.Header.Set("Authorization", "Bearer x")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestAReloadMovesTheListener(t *testing.T) {
	first, second := natstest.FreePort(t), natstest.FreePort(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	natstest.Must(t, err)
	defer taken.Close()

	var m *Monitor
	var next atomic.Int64
	opts := showing()
	opts.Reload = func() error { return m.Apply(onPort(int(next.Load()))) }
	m = New(opts)
	defer m.Close()
	natstest.Must(t, m.Apply(onPort(first)))

	for _, step := range []struct {
		from, to int
		want     string
	}{
		{first, taken.Addr().(*net.TCPAddr).Port, "address already in use"},
		{first, second, "reloaded"},
		{second, 0, "reloaded"},
	} {
		next.Store(int64(step.to))
		if body, err := call(t, http.MethodPost, step.from, "/reload"); err != nil || !strings.Contains(body, step.want) {
			t.Fatalf("%+v: %q, %v", step, body, err)
		}
	}
	for _, port := range []int{first, second} {
		if _, err := call(t, http.MethodGet, port, "/healthz"); err == nil {
			t.Errorf("port %d still answers", port)
		}
	}
}

func TestCloseDoesNotWaitForASilentClient(t *testing.T) {
	port, m := natstest.FreePort(t), New(showing())
	natstest.Must(t, m.Apply(onPort(port)))
	conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	natstest.Must(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte("GET /healthz HTT"))
	natstest.Must(t, err)
	m.Close()
	if n, err := conn.Read(make([]byte, 1)); err == nil {
		t.Errorf("read %d bytes from a closed monitor", n)
	}
}
