//go:build integration

package monitor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamreplicator/sr/replicator"
)

// served is the page in a browser, with a status that the test sets. A nil status is an outage.
type served struct {
	*browser
	status atomic.Pointer[replicator.Status]
}

func serve(t *testing.T, status *replicator.Status) *served {
	s := &served{}
	s.status.Store(status)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		now := s.status.Load()
		if now == nil {
			panic(http.ErrAbortHandler)
		}
		opts := showing()
		opts.Status, opts.Fleet = func() replicator.Status { return *now }, now.Alone
		New(opts).handler("").ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.browser = newBrowser(t)
	s.resize(1280, 800)
	s.open(server.URL)
	return s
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

const refusal = "target: nats://central:4222: permission denied: this user may not publish to $JS.API.STREAM.CREATE.AUDIT"

func retrying(stream string) replicator.FlowStatus {
	f := copying(stream, 0)
	f.State, f.LagMessages, f.LagSeconds, f.RetryInSeconds = replicator.Retrying, 556, 300, 3.2
	f.Unready, f.LastError, f.LastErrorTime = "no progress for 30s: "+refusal, refusal, time.Now()
	return f
}

// crowd is n flows from S0000 up, with nothing wrong.
func crowd(n int) (flows []replicator.FlowStatus) {
	for i := range n {
		flows = append(flows, copying(fmt.Sprintf("S%04d", i), 2))
	}
	return flows
}

func TestIntegrationThePageIsReadableAtEachWidth(t *testing.T) {
	flows := crowd(200)
	flows[50], flows[60].Missed = retrying("AUDIT"), 90
	flows[70].Replica, flows[70].ConsumersAt, flows[70].ConsumersAgeSeconds = true, time.Now(), 1.5
	flows[70].Differences = map[string]string{"max_age": "max_age is 1h, and 2h on the source"}
	status := site(flows...)
	status.Notices = []string{"no stream matches the pattern LOGS_* of flow EAST"}
	page := serve(t, status)
	page.shows("#notices li", "east-1: no stream matches")
	page.shows("tr:nth-child(3) :is(.differences, .consumers)", "differs: max_age is 1h, and 2h on the source|replica; consumers as of 1.5 s ago")

	for _, width := range []int{390, 960, 961, 1024, 1280} {
		page.resize(width, 800)
		page.do("scrollTo(0, 0)")
		page.holds("document.documentElement.scrollWidth <= innerWidth", "box('#flows tr').height < 170", "box('.unready').width > 200",
			"['.name', '.state', '.lag', '.unready'].every(inView)", "['.name', '.state', '.lag'].every(query => box(query).height < 25)")
		page.photograph(fmt.Sprint(width))

		page.do("scrollTo(0, 1e6), one('#flows tr:last-child .name').click()")
		page.shows("#scope", "S0199 / EAST")
		page.holds("scrollY > 5000", "['#verdict', '#lag svg', '#scope', '[value=lag]', '#flows tr:last-child .name'].every(inView)",
			"box('thead').bottom < innerHeight * 0.45")
		page.photograph(fmt.Sprint(width, "-scrolled"))
		page.do("one('#all').click()")
	}
}

func TestIntegrationThePageFollowsAFlowThroughTrouble(t *testing.T) {
	orders, audit := copying("ORDERS", 2000), retrying("AUDIT")
	page := serve(t, site(orders, audit, copying("REMOVED", 1)))
	page.shows("#verdict", "1 not ready")
	page.shows("#nodes li", "east-1 (this node): 3 flows")
	page.shows("tr:first-child :is(.name, .state, .lag, .age, .unready)", "AUDIT / EAST|retrying|556|5 min|no progress")
	page.holds("texts('.when').includes('next try in 4 s')")

	audit.LagUnknown = true
	page.status.Store(site(orders, audit))
	page.shows(".lag", "unknown|0")
	page.shows("figure b", "2,000/s|at least 0")

	audit = copying("AUDIT", 1)
	audit.LastError, audit.LastErrorTime, audit.Recovered = refusal, time.Now(), true
	page.status.Store(site(orders, audit))
	page.shows("#verdict", "ready")
	page.shows(".error", "Recovered from: target:")
	page.holds("all('#flows tr').length === 2", `all('path').every(line => /^M[^N]+L[^N]+$/.test(line.getAttribute('d')))`)

	page.status.Store(site(replicator.FlowStatus{Stream: "ORDERS", Name: "EAST", State: replicator.Standby, Leader: "east-2"}))
	page.shows("#verdict", "1 out of sight")
	page.shows(".state, .leader, .rate, .lag, .copied", "standby|east-2|unknown|unknown|unknown")
	page.shows("figure b", "unknown|unknown")

	page.status.Store(site())
	page.shows("#none", "There are no flows.")
	page.status.Store(nil)
	page.shows("#verdict", "no answer since")
	page.shows("figure b", "unknown|unknown")
}

func TestIntegrationThePageSortsAndFiltersAThousandFlows(t *testing.T) {
	flows := crowd(1000)
	flows[500].LagMessages, flows[600].Missed, flows[700] = 4975, 90, retrying("S0700")
	flows[998].Unready, flows[999].Unready, flows[999].LagUnknown = "no progress", "no progress", true
	page := serve(t, site(flows...))
	page.shows(".name", "S0700 / EAST|S0998 / EAST|S0999 / EAST|S0600 / EAST|S0500 / EAST|S0000 / EAST")
	page.shows("#verdict", "3 not ready, 1 with missed messages, 1 behind")
	page.shows("#summary", "1 retrying, 2 stalled, 997 copying")
	page.shows("#rate b", "1,998/s")

	page.do("one('[value=lag]').click()")
	page.shows(".lag", "4,975|556|0")
	page.do("one('[value=lag]').click()")
	page.holds("texts('.lag').endsWith('0|556|4,975|unknown')")

	for filter, rows := range map[string]int{"stalled": 2, "MAY NOT publish": 1, "90 missed": 1, "not ready": 3, "nothing": 0} {
		page.filter(filter)
		page.holds(fmt.Sprint("all('#flows tr').length === ", rows), fmt.Sprint("texts('#none').startsWith('No flow matches') === ", rows == 0))
	}

	page.filter("not ready")
	page.do("window.beforeReload = true, location.reload()")
	page.holds("!window.beforeReload", "one('#filter').value === 'not ready'")
	page.shows(".lag", "0|556|unknown")
}

func TestIntegrationNamesAndErrorsStayText(t *testing.T) {
	text := `</td><img src=x onerror="document.title='run'"><script>document.title='run'</script>&amp;` + strings.Repeat("W", 80)
	page := serve(t, &replicator.Status{Site: text, Host: text, Notices: []string{text}, Flows: []replicator.FlowStatus{
		{Name: text, Stream: text, Source: text, Target: text, State: replicator.Failed, LastError: text, Unready: "failed"},
	}})
	for _, query := range []string{"#site", "#nodes li", "#notices li", ".name", ".ends", ".leader", ".error"} {
		page.shows(query, text)
	}
	page.filter(text + "!")
	page.shows("#none", "No flow matches “"+text)
	page.resize(390, 800)
	page.holds("all('img').length === 0", "all('script').length === 1", "document.documentElement.scrollWidth <= innerWidth")
}
