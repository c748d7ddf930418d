package e2e

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	dto "github.com/prometheus/client_model/go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// idleScrape is the metrics of a node that has every feature on, and has never reached a server.
func idleScrape(t *testing.T) map[string]*dto.MetricFamily {
	t.Helper()
	p := newPair(t)
	p.linkTo("source", 0).Refuse()
	// With no source, the flow to HTTP sends nothing.
	toHTTP := srtest.Flow("EVENTS", p.sourceURL, "http://"+natstest.FreeAddr(t))
	sr := monitor(t, p.config(elected)+toHTTP+"heartbeats: {url: '"+p.sourceURL+"', leader_election: true, subjects: [{subject: beat}]}\n")
	var families map[string]*dto.MetricFamily
	natstest.Eventually(t, natstest.Patience, "both elections", func() bool {
		families = sr.families()
		return len(families[metricPrefix+"election_leader"].GetMetric()) == 2
	})
	return families
}

// shape is a family's type and the names of its labels, as "counter a,b".
func shape(family *dto.MetricFamily) string {
	var labels []string
	for _, label := range family.GetMetric()[0].GetLabel() {
		labels = append(labels, label.GetName())
	}
	slices.Sort(labels)
	return strings.ToLower(family.GetType().String()) + " " + strings.Join(labels, ",")
}

func TestTheOldToolsMetricsArePresentAtZeroFromTheStart(t *testing.T) {
	families := idleScrape(t)
	notZero := map[string]float64{"heartbeat_subjects_count": 1, "heartbeat_paused": 1}
	for want, names := range map[string]string{
		"counter replicator,stream,worker": `replicator_total_messages replicator_total_bytes replicator_copied_messages
			replicator_copied_bytes replicator_skipped_messages replicator_skipped_bytes replicator_too_old_messages
			replicator_handler_error_count replicator_ack_failed_count replicator_meta_parse_failed_count replicator_consumer_recreated`,
		"summary replicator,stream,worker":           "replicator_processing_time_seconds",
		"gauge replicator,stream,worker":             "replicator_stream_sequence tracker_total_items tracker_seen_by_gossip",
		"counter limiter,replicator,stream":          "limiter_messages_copy_forced_count limiter_messages_without_limit_field_count",
		"counter advisory,replicator,stream":         "advisor_total_messages advisor_publish_errors",
		"counter election,identity,replicator,state": "election_campaigns",
		"gauge election,identity,replicator":         "election_leader election_interval_seconds",
		"counter replicator,subject":                 "heartbeat_published_count heartbeat_published_error_count",
		"summary replicator,subject":                 "heartbeat_publish_time",
		"gauge replicator":                           "heartbeat_subjects_count",
		"gauge hostname,replicator":                  "heartbeat_paused",
	} {
		for name := range strings.FieldsSeq(names) {
			family := families[metricPrefix+name]
			if family == nil || shape(family) != want {
				t.Errorf("%s is %v, want %s", name, family, want)
			}
			for _, m := range family.GetMetric() {
				if name == "replicator_handler_error_count" && strings.Contains(m.String(), "EVENTS") {
					continue // it needs no election to find its source missing
				}
				if got := m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetSummary().GetSampleCount()); got != notZero[name] {
					t.Errorf("%s starts at %v", name, got)
				}
			}
		}
	}
	for _, name := range []string{"go_goroutines", "go_build_info", "process_cpu_seconds_total"} {
		if families[name] == nil {
			t.Errorf("%s is missing", name)
		}
	}
}

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../" + path)
	natstest.Must(t, err)
	return string(text)
}

func TestTheManualListsExactlyTheMetricsOfAScrape(t *testing.T) {
	families, documented := idleScrape(t), map[string]string{}
	row := regexp.MustCompile("(?m)^\\| ((?:`\\w+`(?:, )?)+) \\| (counter|gauge|summary|histogram) \\| ([^|]+) \\|")
	for _, match := range row.FindAllStringSubmatch(repositoryFile(t, "docs/metrics.md"), -1) {
		labels := strings.Split(strings.ReplaceAll(match[3], "flow's", "replicator, stream, worker"), ", ")
		slices.Sort(labels)
		for name := range strings.SplitSeq(match[1], ", ") {
			documented[metricPrefix+strings.Trim(name, "`")] = match[2] + " " + strings.Join(labels, ",")
		}
	}
	for name, family := range families {
		if strings.HasPrefix(name, metricPrefix) && documented[name] != shape(family) {
			t.Errorf("%s is a %s; the manual says %q", name, shape(family), documented[name])
		}
		delete(documented, name)
	}
	if len(documented) > 0 {
		t.Errorf("a scrape lacks %v", slices.Sorted(maps.Keys(documented)))
	}
}

func TestTheDashboardAndTheAlertsNameOnlyRealMetrics(t *testing.T) {
	series := map[string]bool{}
	for name, family := range idleScrape(t) {
		switch family.GetType() {
		case dto.MetricType_HISTOGRAM:
			series[name+"_bucket"] = true
			fallthrough
		case dto.MetricType_SUMMARY:
			series[name+"_sum"], series[name+"_count"] = true, true
		default:
			series[name] = true
		}
	}
	for _, file := range []string{"dashboard.json", "alerts.yml"} {
		names := regexp.MustCompile(`\b(choria|go|process)_\w+`).FindAllString(repositoryFile(t, "packaging/monitoring/"+file), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			if !series[name] {
				t.Errorf("%s names %s, which a scrape lacks", file, name)
			}
		}
	}
}

func TestMetricsCountTheCopy(t *testing.T) {
	p := ordersPair(t, 30)
	monitor(t, p.config()).reaches(srtest.Metrics{
		"replicator_total_messages": 30, "replicator_total_bytes": 3000,
		"replicator_copied_messages": 30, "replicator_copied_bytes": 3000,
		"replicator_processing_time_seconds_count": 30, "replicator_delay_seconds_count": 30,
		"replicator_stream_sequence": 30, "replicator_active": 1, "replicator_connected": 2,
		"replicator_lag_messages": 0, "replicator_lag_seconds": 0, "replicator_handler_error_count": 0,
	})
}

func (m *monitored) expectFlowGaugesAtZero() {
	m.t.Helper()
	for name, family := range m.families() {
		if got := family.GetMetric()[0].GetGauge().GetValue(); got != 0 && strings.Contains(shape(family), "worker") {
			m.t.Errorf("%s is %v", name, got)
		}
	}
}

func TestADeposedLeaderReportsItsTargetsGaugesAsZero(t *testing.T) {
	p := ordersPair(t, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(receiver.Close)
	sr := monitor(t, srtest.Config("EAST", srtest.Flow("ORDERS", p.sourceURL, receiver.URL, elected))+"election: {lease: 1m}\n")
	sr.reaches(srtest.Metrics{"replicator_copied_messages": 1})
	p.source.Publish("$KV.CHORIA_LEADER_ELECTION.SR_EAST_ORDERS", nil, []byte("another-host"))
	sr.follows()
	sr.expectFlowGaugesAtZero()
}

func TestAStandbyReportsEveryGaugeOfItsFlowAsZero(t *testing.T) {
	p := ordersPair(t, 0)
	// With no stream for them, the advisories wait.
	config := p.sampling(elected, "inspect_duration: 1h", reliableAdvice)
	leader := monitor(t, config)
	p.report(5)
	leading := srtest.Metrics{"tracker_total_items": 5, "advisor_pending_messages": 5, "replicator_active": 1}
	leader.reaches(leading)
	standby := monitor(t, config)
	standby.follows()
	standby.holdsSenders(5)
	standby.expectFlowGaugesAtZero()

	leader.Stop()
	standby.reaches(leading)
	p.source.Stream(jetstream.StreamConfig{Name: "ADVICE", Subjects: []string{"advice.>"}})
	standby.reaches(srtest.Metrics{"advisor_pending_messages": 0, "advisor_total_messages": 5})
}

func TestLagCountsOnlySelectedMessagesWhileTheTargetIsAway(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		lag      float64
	}{
		"whole":       {nil, 5 + 20 + 300},
		"filtered":    {[]string{"filter_subject: orders.0.>"}, 5},
		"partitioned": {[]string{"filter_subject: orders.{partition}.>", "partitions: 2"}, 5 + 20},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			p.target.Stream(orders())
			link := p.linkTo("target", 0)
			p.source.Fill("orders.0.x", 1, 1, 100)
			sr := monitor(t, p.config(c.settings...))
			sr.reaches(srtest.Metrics{"replicator_copied_messages": 1})
			sr.readiness(http.StatusOK)

			link.Refuse()
			p.source.Fill("orders.0.x", 2, 6, 100)
			p.source.Fill("orders.1.x", 1, 20, 100)
			p.source.Fill("orders.other.x", 1, 300, 100)
			sr.reaches(srtest.Metrics{"replicator_lag_messages": c.lag})
			sr.readiness(http.StatusServiceUnavailable, "ORDERS", "target")
			natstest.Eventually(t, natstest.Patience, "the lag to age", func() bool { return sr.flows()[0].LagSeconds > 1 })

			// A node that has never reached the target knows its lag as well.
			sr.Stop()
			sr = monitor(t, p.config(c.settings...))
			sr.reaches(srtest.Metrics{"replicator_lag_messages": c.lag})

			link.Heal()
			sr.reaches(srtest.Metrics{"replicator_lag_messages": 0, "replicator_lag_seconds": 0, "replicator_copied_messages": c.lag})
			sr.readiness(http.StatusOK)
		})
	}
}

func TestAFlowThatIsConnectedAndStuckIsNotReady(t *testing.T) {
	p := ordersPair(t, 10)
	full := orders()
	full.MaxMsgs, full.Discard = 4, jetstream.DiscardNew
	p.target.Stream(full)
	// The other flow has no work for as long, and is never a reason.
	p.source.Stream(jetstream.StreamConfig{Name: "QUIET"})
	sr := monitor(t, p.config()+srtest.Flow("QUIET", p.sourceURL, p.targetURL))
	sr.reaches(srtest.Metrics{"replicator_lag_messages": 6})
	sr.readiness(http.StatusServiceUnavailable, "ORDERS", "no progress", "maximum messages")
	sr.reaches(srtest.Metrics{"replicator_unready": 1, "replicator_connected": 4})
	if code, _ := sr.request(http.MethodGet, "/healthz", ""); code != http.StatusOK || sr.flows()[1].Unready != "" {
		t.Errorf("/healthz gives %d, with %+v", code, sr.flows())
	}

	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = -1 })
	p.expect(1, 10)
	sr.readiness(http.StatusOK)
}

func TestAnIdleFlowThatCannotReachAnEndIsNotReady(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		p := ordersPair(t, 1)
		link := p.linkTo(end, 0)
		sr := monitor(t, p.config())
		sr.reaches(srtest.Metrics{"replicator_copied_messages": 1, "replicator_connected": 2})
		link.Refuse()
		sr.readiness(http.StatusServiceUnavailable, end)
		sr.reaches(srtest.Metrics{"replicator_connected": 1, "replicator_unready": 1})
		link.Heal()
		sr.readiness(http.StatusOK)
		sr.reaches(srtest.Metrics{"replicator_connected": 2, "replicator_unready": 0})
	})
}

func TestARefusedLoginIsCountedAndShownWithoutItsSecret(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		p := ordersPair(t, 0)
		guarded := natstest.Server(t, natstest.Config("authorization {user: sr, password: right}"), natstest.Client(nats.UserInfo("sr", "right")))
		_, url := p.end(end)
		*url = withLogin(guarded.URL(), "sr:hunter2")
		sr := monitor(t, p.config())
		sr.readiness(http.StatusServiceUnavailable, end, "uthorization")

		for _, m := range sr.families()[metricPrefix+"replicator_auth_failures"].GetMetric() {
			if (m.GetCounter().GetValue() > 0) != strings.Contains(m.String(), `"`+end+`"`) {
				t.Errorf("%v", m)
			}
		}
		for _, path := range []string{"/status", "/readyz", "/metrics"} {
			if _, body := sr.request(http.MethodGet, path, ""); strings.Contains(body, "hunter2") {
				t.Errorf("%s shows the password: %s", path, body)
			}
		}
	})
}
