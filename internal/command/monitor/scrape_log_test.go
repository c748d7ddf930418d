package monitor

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// abandoned is the response to a client that has gone.
type abandoned struct{ http.ResponseWriter }

func (abandoned) Write([]byte) (int, error) { return 0, &net.OpError{Op: "write", Err: syscall.EPIPE} }

func TestAnAbandonedScrapeLogsOnlyItsOtherFaults(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		out <- prometheus.NewInvalidMetric(prometheus.NewDesc("broken", "", nil, nil), syscall.EIO)
	}))
	var log strings.Builder
	opts := showing()
	opts.Metrics, opts.Logger = registry, slog.New(slog.NewTextHandler(&log, nil))
	New(opts).handler("").ServeHTTP(abandoned{httptest.NewRecorder()}, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, syscall.EIO.Error()) {
		t.Errorf("the log is %s", text)
	}
}
