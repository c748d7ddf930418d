package monitor

import (
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/streamreplicator/sr/replicator"
)

const (
	// maxScrapes bounds the memory that scrapes of a node with many flows can take together.
	maxScrapes = 32
	// maxReasons keeps the answer of /readyz short enough for a probe to log.
	maxReasons = 50
)

//go:embed page
var page embed.FS

// handler serves a listener on host, which is monitor_host.
func (m *Monitor) handler(host string) http.Handler {
	trust := newTrust(host)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.opts.Metrics, promhttp.HandlerOpts{
		ErrorLog:            scrapeLog{m.opts.Logger},
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: maxScrapes,
		CoalesceGather:      true,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) { m.readiness(w, trust.check(r) == nil) })

	mux.Handle("GET /status", trust.only(m.status))
	for pattern, file := range map[string]string{"/{$}": "index.html", "/page.js": "page.js", "/page.css": "page.css"} {
		mux.Handle("GET "+pattern, trust.only(func(w http.ResponseWriter, r *http.Request) {
			http.ServeFileFS(w, r, page, "page/"+file)
		}))
	}

	mux.Handle("/reload", m.control(m.reload))
	mux.Handle("/shutdown", m.control(m.shutdown))
	mux.Handle("/debug/pprof/", m.profiling(pprof.Index))
	mux.Handle("/debug/pprof/cmdline", m.profiling(pprof.Cmdline))
	mux.Handle("/debug/pprof/profile", m.profiling(pprof.Profile))
	mux.Handle("/debug/pprof/symbol", m.profiling(pprof.Symbol))
	mux.Handle("/debug/pprof/trace", m.profiling(pprof.Trace))

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		mux.ServeHTTP(w, r)
	})
}

func (m *Monitor) readiness(w http.ResponseWriter, withReasons bool) {
	var reasons []string
	for _, f := range m.opts.Status().Flows {
		if f.Unready != "" {
			reasons = append(reasons, fmt.Sprintf("flow %s of %s: %s", f.Name, f.Stream, f.Unready))
		}
	}
	switch {
	case len(reasons) == 0:
		fmt.Fprintln(w, "ready")
		return
	case !withReasons:
		reasons = nil
	case len(reasons) > maxReasons:
		reasons = append(reasons[:maxReasons], fmt.Sprintf("and %d more; see /status", len(reasons)-maxReasons))
	}
	http.Error(w, strings.Join(append([]string{"not ready"}, reasons...), "\n"), http.StatusServiceUnavailable)
}

// Report is the answer of /status: this node's own status, and the fleet's.
type Report struct {
	replicator.Status
	// Fleet is nil in the answer of the first release.
	Fleet *replicator.Fleet `json:"fleet"`
}

func (m *Monitor) status(w http.ResponseWriter, _ *http.Request) {
	status := Report{Status: m.opts.Status(), Fleet: new(m.opts.Fleet())}
	if status.Flows == nil {
		status.Flows = []replicator.FlowStatus{} // a list, for programs that read it
	}
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(status); err != nil {
		m.opts.Logger.Debug("could not send the status", "error", err)
	}
}

func (m *Monitor) reload(w http.ResponseWriter, _ *http.Request) {
	if err := m.opts.Reload(); err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	fmt.Fprintln(w, "reloaded")
}

func (m *Monitor) shutdown(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, "stopping")
	m.opts.Shutdown()
}

func (m *Monitor) profiling(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !m.access.Load().profiling {
			http.NotFound(w, r)
			return
		}
		serve(w, r)
	}
}
