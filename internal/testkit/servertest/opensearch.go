package servertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// OpenSearch is a single node without the security plugin. It is slow to start, so tests share one.
type OpenSearch struct {
	// Address is its host and port.
	Address string
}

// StartOpenSearch starts a server with no indices.
func StartOpenSearch(t testing.TB) *OpenSearch {
	t.Helper()
	prefix, dir, port := Conda(t, "opensearch=3.5.0"), Folder(t), natstest.FreePort(t)
	home, settings := filepath.Join(prefix, "libexec", "opensearch"), filepath.Join(dir, "config")
	natstest.Must(t, os.MkdirAll(filepath.Join(home, "plugins"), 0o755)) // the package leaves out the empty folder
	run(t, "cp", "-r", filepath.Join(home, "config"), settings)

	options := filepath.Join(settings, "jvm.options")
	run(t, "sed", "-i", "-e", "/Xlog:gc/d", "-e", `s/^-Xm\([sx]\)1g/-Xm\1768m/`, options)
	natstest.Must(t, os.WriteFile(filepath.Join(settings, "opensearch.yml"), fmt.Appendf(nil, `network.host: 127.0.0.1
http.port: %d
transport.port: %d
discovery.type: single-node
path.data: %[3]s/data
path.logs: %[3]s/logs
cluster.routing.allocation.disk.threshold_enabled: false
`, port, natstest.FreePort(t), dir), 0o644))

	s := &OpenSearch{Address: fmt.Sprintf("127.0.0.1:%d", port)}
	Start(t, Program{
		Path: filepath.Join(home, "bin", "opensearch"), Dir: dir, Unprivileged: true,
		Env: []string{
			"OPENSEARCH_JAVA_HOME=" + filepath.Join(prefix, "lib", "jvm"),
			"OPENSEARCH_PATH_CONF=" + settings,
			"OPENSEARCH_TMPDIR=" + dir,
			"OPENSEARCH_JAVA_OPTS=" + javaOptions(t),
		},
		Ready: Answers("http://" + s.Address + "/_cluster/health?wait_for_status=yellow"),
	})
	return s
}

// javaOptions trade the speed of a long run for a quick start, except in a benchmark.
func javaOptions(t testing.TB) string {
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		return ""
	}
	return "-XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch"
}

// Do sends a JSON body, and returns the reply. It fails the test unless that is a success.
func (s *OpenSearch) Do(t testing.TB, method, path, body string) []byte {
	t.Helper()
	return exchange(t, method, "http://"+s.Address+"/"+path, []byte(body))
}

// Count refreshes an index and counts its documents. It is -1 while the index is missing or still starting.
func (s *OpenSearch) Count(index string) int {
	var reply struct{ Count int }
	for _, step := range []string{"_refresh", "_count"} {
		resp, err := http.Get("http://" + s.Address + "/" + index + "/" + step)
		if err != nil {
			return -1
		}
		err = json.NewDecoder(resp.Body).Decode(&reply)
		resp.Body.Close()
		if err != nil || resp.StatusCode != http.StatusOK {
			return -1
		}
	}
	return reply.Count
}
