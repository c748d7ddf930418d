package srtest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Metrics are the values of one scrape, by name without the product's prefix, each summed over its labels.
type Metrics map[string]float64

// Scrape waits for the monitor on a loopback port to answer, and reads its metrics.
func Scrape(t testing.TB, port int) Metrics {
	t.Helper()
	var page []byte
	natstest.Retry(t, "reading /metrics", func(context.Context) error {
		ctx, cancel := context.WithTimeout(context.Background(), natstest.Patience) // thousands of flows take seconds
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/metrics", port), nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		page, err = io.ReadAll(response.Body)
		return err
	})

	metrics := Metrics{}
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		natstest.Must(t, err)
		name, _, _ := strings.Cut(fields[0], "{")
		metrics[strings.TrimPrefix(name, "choria_stream_replicator_")] += value
	}
	return metrics
}

// Monitor reserves a loopback port, and returns it with the top-level settings that put the monitor there.
func Monitor(t testing.TB) (port int, settings string) {
	t.Helper()
	port = natstest.FreePort(t)
	return port, fmt.Sprintf("monitor_host: 127.0.0.1\nmonitor_port: %d\n", port)
}
