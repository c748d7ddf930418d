//go:build integration

package monitor

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/html"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

var screenshots = flag.String("screenshots", "", "a folder to save a picture of each page in")

// document is the page as Chromium holds it after some seconds of polling.
type document struct{ *html.Node }

// browse shows what status returns for each poll, counted from 0. A nil status is an outage.
func browse(t *testing.T, seconds int, status func(poll int) *replicator.Status) document {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	natstest.Must(t, err)
	var polls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		opts := showing()
		if r.URL.Path == "/status" {
			now := status(int(polls.Add(1) - 1))
			if now == nil {
				panic(http.ErrAbortHandler)
			}
			opts.Status = func() replicator.Status { return *now }
		}
		New(opts).handler("").ServeHTTP(w, r)
	}))
	defer server.Close()

	args := []string{
		"--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(),
		"--window-size=1280,800", fmt.Sprint("--virtual-time-budget=", seconds*1000+500), "--dump-dom",
	}
	if *screenshots != "" {
		args = append(args, "--screenshot="+filepath.Join(*screenshots, t.Name()+".png"))
	}
	dom, err := natstest.Command(chromium, append(args, server.URL)...).Output()
	natstest.Must(t, err)
	root, err := html.Parse(strings.NewReader(string(dom)))
	natstest.Must(t, err)
	return document{root}
}

// find returns the elements with this tag, id or class.
func (d document) find(name string) (found []document) {
	for n := range d.Descendants() {
		e := document{n}
		if n.Type == html.ElementNode && (n.Data == name || e.attr("id") == name || strings.Contains(" "+e.attr("class")+" ", " "+name+" ")) {
			found = append(found, e)
		}
	}
	return found
}

func (d document) attr(key string) string {
	for _, a := range d.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}

func (d document) text() (text string) {
	for n := range d.Descendants() {
		if n.Type == html.TextNode {
			text += n.Data
		}
	}
	return text
}

func (d document) rows() []document { return d.find("flows")[0].find("tr") }

func (d document) expect(t *testing.T, texts map[string]string) {
	t.Helper()
	for name, want := range texts {
		if got := d.find(name)[0].text(); !strings.Contains(got, want) {
			t.Errorf("%s shows %q, want %q", name, got, want)
		}
	}
}

func site(flows ...replicator.FlowStatus) *replicator.Status {
	return &replicator.Status{Site: "EAST", Host: "east-1", Flows: flows}
}

func copying(stream string, rate float64) replicator.FlowStatus {
	return replicator.FlowStatus{
		Name: "EAST", Stream: stream, Source: "nats://east:4222", Target: "nats://central:4222",
		State: replicator.Copying, Leader: "east-1", Rate: rate, Copied: 1234567,
	}
}

func TestIntegrationThePageIsLive(t *testing.T) {
	const seconds = 60
	page := browse(t, seconds, func(poll int) *replicator.Status {
		stuck, standby := copying("AUDIT", 0), copying("METRICS", 0)
		stuck.LagMessages, stuck.LagSeconds, stuck.Missed = uint64(min(poll, 40)*100), 300, 12
		standby.State, standby.Leader = replicator.Standby, "east-2"
		if poll < 10 {
			return site(copying("ORDERS", 900), copying("REMOVED", 1), standby, stuck)
		}
		stuck.Unready, stuck.LastError, stuck.LastErrorTime = "no progress for 15s", "target: no stream", time.Now()
		return site(copying("ORDERS", float64(2000+poll%7*150)), standby, stuck)
	})
	page.expect(t, map[string]string{"site": "EAST", "verdict": "1 not ready", "summary": "2 copying, 1 standby", "lag": "4,000 messages"})
	rows := page.rows()
	if len(rows) != 3 {
		t.Fatalf("%d rows", len(rows))
	}
	rows[0].expect(t, map[string]string{
		"name": "AUDIT", "state": "stalled", "lag": "4,000", "age": "5 min", "lost": "12 missed", "unready": "no progress", "error": "no stream",
	})
	rows[2].expect(t, map[string]string{"state": "standby", "leader": "east-2"})
	for _, line := range page.find("path") {
		if d := line.attr("d"); strings.Count(d, "L") < seconds/2 || strings.Contains(d, "NaN") {
			t.Errorf("a chart is %q", d)
		}
	}
}

func TestIntegrationNamesAndErrorsStayText(t *testing.T) {
	text := `</td><img src=x onerror="document.title='run'"><script>document.title='run'</script>&amp;` + strings.Repeat("W", 80)
	page := browse(t, 1, func(int) *replicator.Status {
		return &replicator.Status{Site: text, Host: text, Flows: []replicator.FlowStatus{
			{Name: text, Stream: text, Source: text, Target: text, State: replicator.Failed, Leader: text, LastError: text, Unready: "failed"},
		}}
	})
	page.expect(t, map[string]string{"site": text, "host": text, "title": text})
	page.rows()[0].expect(t, map[string]string{"name": text, "ends": text, "leader": text, "error": text})
	if images, scripts := len(page.find("img")), len(page.find("script")); images != 0 || scripts != 1 {
		t.Errorf("%d images and %d scripts", images, scripts)
	}
}

func TestIntegrationThePageWithNoFlows(t *testing.T) {
	browse(t, 1, func(int) *replicator.Status { return site() }).expect(t, map[string]string{"summary": "No flows", "verdict": "ready"})
}

func TestIntegrationThePageWithAThousandFlows(t *testing.T) {
	flows := make([]replicator.FlowStatus, 1000)
	for i := range flows {
		flows[i] = copying(fmt.Sprint("S", i), 2)
	}
	flows[999].Unready = "source: refused"
	page := browse(t, 3, func(int) *replicator.Status { return site(flows...) })
	page.expect(t, map[string]string{"rate": "2,000/s"})
	if rows := page.rows(); len(rows) != 1000 || !strings.Contains(rows[0].text(), "S999") {
		t.Errorf("%d rows, and the one in trouble is not first", len(rows))
	}
}

func TestIntegrationThePageSaysWhenTheNodeIsGone(t *testing.T) {
	page := browse(t, 5, func(poll int) *replicator.Status {
		if poll > 1 {
			return nil
		}
		return site(copying("ORDERS", 5))
	})
	page.expect(t, map[string]string{"verdict": "no answer since", "rate": "unknown"})
}
