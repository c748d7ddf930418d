package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/replicator"
)

const metricPrefix = "choria_stream_replicator_"

// monitored is sr with a monitor, on a file that the test may rewrite.
type monitored struct {
	*srtest.Process
	t        *testing.T
	port     int
	path     string
	settings string // of the monitor
}

// monitor runs sr on config, with a monitor on a port of its own. Each env is NAME=VALUE.
func monitor(t *testing.T, config string, env ...string) *monitored {
	t.Helper()
	m := &monitored{t: t}
	m.port, m.settings = srtest.Monitor(t)
	m.path = srtest.File(t, "sr.yaml", config+m.settings)
	m.Process = srtest.Start(t, env, programs.SR(t), "replicate", "--config", m.path)
	m.request(http.MethodGet, "/healthz", "")
	return m
}

func (m *monitored) rewrite(config string) {
	m.t.Helper()
	natstest.Must(m.t, os.WriteFile(m.path, []byte(config+m.settings), 0o600))
}

func (m *monitored) url() string { return fmt.Sprintf("http://127.0.0.1:%d", m.port) }

func (m *monitored) request(method, path, token string) (code int, body string) {
	m.t.Helper()
	natstest.Retry(m.t, method+" "+path, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, method, m.url()+path, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		data, err := io.ReadAll(response.Body)
		code, body = response.StatusCode, string(data)
		return err
	})
	return code, body
}

func (m *monitored) flows() []replicator.FlowStatus {
	m.t.Helper()
	_, body := m.request(http.MethodGet, "/status", "")
	var status replicator.Status
	natstest.Must(m.t, json.Unmarshal([]byte(body), &status))
	return status.Flows
}

func (m *monitored) families() map[string]*dto.MetricFamily {
	m.t.Helper()
	_, body := m.request(http.MethodGet, "/metrics", "")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	natstest.Must(m.t, err)
	return families
}

func (m *monitored) metric(name string) float64 {
	m.t.Helper()
	return srtest.Scrape(m.t, m.port)[name]
}

// reaches waits until every one of these metrics, summed over its labels, has its value.
func (m *monitored) reaches(want srtest.Metrics) {
	m.t.Helper()
	natstest.Retry(m.t, "reaching the metrics", func(context.Context) error {
		got := srtest.Scrape(m.t, m.port)
		for name, value := range want {
			if found, ok := got[name]; !ok || found != value {
				return fmt.Errorf("%s is %v (present: %v), want %v", name, found, ok, value)
			}
		}
		return nil
	})
}

// readiness waits until /readyz gives this code, with all of these texts.
func (m *monitored) readiness(want int, texts ...string) {
	m.t.Helper()
	natstest.Retry(m.t, "readiness", func(context.Context) error {
		code, body := m.request(http.MethodGet, "/readyz", "")
		found := code == want
		for _, text := range texts {
			found = found && strings.Contains(body, text)
		}
		if !found {
			return fmt.Errorf("%d %q, want %d %q", code, body, want, texts)
		}
		return nil
	})
}

// follows waits until the node is a standby that knows who leads its first flow.
func (m *monitored) follows() {
	m.t.Helper()
	natstest.Eventually(m.t, natstest.Patience, "a standby", func() bool {
		flow := m.flows()[0]
		return flow.State == replicator.Standby && flow.Leader != ""
	})
}

// holdsSenders waits until the table of the node's first flow is of this size.
func (m *monitored) holdsSenders(want int) {
	m.t.Helper()
	natstest.Eventually(m.t, natstest.Patience, "the table of senders", func() bool { return m.flows()[0].Senders == want })
}
