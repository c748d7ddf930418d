package heartbeat

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func newSite(t *testing.T) *natstest.Site {
	t.Parallel()
	site := natstest.Server(t)
	site.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"beat.>"}})
	return site
}

func newPublisher(t *testing.T, nc *nats.Conn, log *slog.Logger, subjects ...config.HeartbeatSubject) *Publisher {
	p, err := New(nc, config.Heartbeats{Subjects: subjects}, Options{Site: "EAST", Host: "east-1", Logger: log, Metrics: prometheus.NewRegistry()})
	natstest.Must(t, err)
	return p
}

func run(t *testing.T, p *Publisher) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestEachSubjectHasItsOwnIntervalAndHeaders(t *testing.T) {
	site := newSite(t)
	began := time.Now().Unix()
	p := newPublisher(t, site.Conn, nil,
		config.HeartbeatSubject{Subject: "beat.fast", Interval: 10 * time.Millisecond},
		config.HeartbeatSubject{Subject: "beat.slow", Interval: time.Hour, Headers: map[string]string{"x-Zone": "a", OriginatorHeader: "forged"}})
	run(t, p)
	natstest.Eventually(t, natstest.Patience, "both subjects", func() bool {
		return testutil.ToFloat64(p.subjects[0].published) >= 5 && testutil.ToFloat64(p.subjects[1].published) == 1
	})

	slow := site.Messages("BEATS", "beat.slow")
	if len(slow) != 1 {
		t.Fatalf("%d slow heartbeats", len(slow))
	}
	sent, err := strconv.ParseInt(string(slow[0].Data), 10, 64)
	h := slow[0].Header
	if err != nil || sent < began || sent > time.Now().Unix() ||
		h.Get(OriginatorHeader) != "east-1" || h.Get(SubjectHeader) != "beat.slow" || h.Get("x-Zone") != "a" {
		t.Errorf("%q with %v", slow[0].Data, h)
	}
}

func TestItIsPausedWheneverItDoesNotRun(t *testing.T) {
	site := newSite(t)
	p := newPublisher(t, site.Conn, nil, config.HeartbeatSubject{Subject: "beat.a", Interval: time.Hour})
	for term := 1; term <= 2; term++ {
		if testutil.ToFloat64(p.paused) != 1 {
			t.Errorf("not paused before term %d", term)
		}
		stop := run(t, p)
		site.WaitFor("BEATS", term)
		if testutil.ToFloat64(p.paused) != 0 {
			t.Errorf("paused in term %d", term)
		}
		stop()
	}
}

func TestAFailedAckIsAnErrorAndNoPublish(t *testing.T) {
	site := newSite(t)
	site.Stream(jetstream.StreamConfig{Name: "TINY", MaxMsgSize: 1})
	for subject, want := range map[string]string{"nowhere": "no stream listens", "TINY": "exceeds maximum"} {
		var log strings.Builder
		p := newPublisher(t, site.Conn, slog.New(slog.NewTextHandler(&log, nil)), config.HeartbeatSubject{Subject: subject, Interval: 10 * time.Millisecond})
		stop := run(t, p)
		natstest.Eventually(t, natstest.Patience, "errors", func() bool { return testutil.ToFloat64(p.subjects[0].failed) >= 2 })
		stop()
		if testutil.ToFloat64(p.subjects[0].published) != 0 || !strings.Contains(log.String(), want) {
			t.Errorf("%s: %v published, and the log has\n%s", subject, testutil.ToFloat64(p.subjects[0].published), log.String())
		}
	}
}

func TestAHeartbeatIsNotSentAfterItsTermHasEnded(t *testing.T) {
	site := newSite(t)
	link := site.Link(0)
	link.Refuse()
	nc, err := nats.Connect(link.URL(), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))
	natstest.Must(t, err)
	defer nc.Close()
	p := newPublisher(t, nc, nil, config.HeartbeatSubject{Subject: "beat.a", Interval: time.Millisecond})
	stop, attempts := run(t, p), link.Accepted()
	natstest.Eventually(t, natstest.Patience, "some time offline", func() bool { return link.Accepted() > attempts+2 })
	stop()

	link.Heal()
	natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
	_, err = nc.Request("beat.marker", nil, natstest.Patience)
	natstest.Must(t, err)
	if count := site.Count("BEATS"); count != 1 {
		t.Errorf("%d stale heartbeats", count-1)
	}
}

func TestNewRefusesASubjectWithNoInterval(t *testing.T) {
	_, err := New(newSite(t).Conn, config.Heartbeats{Subjects: []config.HeartbeatSubject{{Subject: "beat.a"}}}, Options{})
	if err == nil || !strings.Contains(err.Error(), "beat.a") {
		t.Error(err)
	}
}
