package replicator_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector/webhook"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

// everything is an elected flow that samples and advises, and elected heartbeats.
func (e *embedding) everything(site string) *config.Config {
	e.source.Stream(jetstream.StreamConfig{Name: "ADVISORIES", Subjects: []string{"advisories.>"}})
	e.target.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"beats.>"}})
	cfg := e.config(site)
	flow := &cfg.Streams[0]
	flow.LeaderElectionName, flow.InspectSubjectToken, flow.InspectDuration = "fleet", 2, time.Hour
	flow.Advisory = &config.Advisory{Subject: "advisories.%s.%v", Reliable: true}
	cfg.StateStore = e.t.TempDir()
	cfg.Heartbeats = &config.Heartbeats{
		Server: e.targetServer, LeaderElection: true, Interval: 50 * time.Millisecond,
		Subjects: []config.HeartbeatSubject{{Subject: "beats." + site}},
	}
	return cfg
}

func TestEmbeddedFleetNeedsNoPort(t *testing.T) {
	t.Parallel()
	e := newEmbedding(t)
	var log bytes.Buffer
	_, stopFirst := e.run(e.everything("EAST"), replicator.Options{Logger: slog.New(slog.NewJSONHandler(&log, nil))})
	e.source.Fill("orders.a", 1, 1, 20)
	e.source.Fill("orders.a", 90, 99, 20)
	e.source.Fill("orders.b", 2, 2, 20)
	e.target.Expect("ORDERS", "", 1, 2)
	e.source.WaitFor("ADVISORIES", 2)
	e.target.WaitFor("BEATS", 2)

	second, _ := e.run(e.everything("EAST"), replicator.Options{})
	e.await("the standby to know its leader and the senders", func() bool {
		flow := second.Status().Flows[0]
		return flow.State == replicator.Standby && flow.Leader != "" && flow.Senders == 2
	})
	stopFirst()
	beats := e.target.Count("BEATS")
	e.source.Fill("orders.b", 90, 99, 20)
	e.source.Fill("orders.c", 3, 3, 20)
	e.target.Expect("ORDERS", "", 1, 3)
	e.source.WaitFor("ADVISORIES", 3)
	e.target.WaitFor("BEATS", beats+2)

	var advised []string
	e.source.Each("ADVISORIES", "", func(m *nats.Msg) { advised = append(advised, m.Subject) })
	if want := []string{"advisories.new.a", "advisories.new.b", "advisories.new.c"}; !slices.Equal(advised, want) {
		t.Errorf("advisories %q, want %q", advised, want)
	}
	if !strings.Contains(log.String(), `"stream":"ORDERS"`) {
		t.Errorf("the program's logger heard nothing of the flow:\n%s", &log)
	}
	if e.sourceServer.Addr() != nil || e.targetServer.Addr() != nil {
		t.Error("a server has a port")
	}
}

// It is not parallel, since it counts the goroutines of the whole process.
func TestEmbeddedRunLeavesNothingBehind(t *testing.T) {
	before := goleak.IgnoreCurrent()
	e := newEmbedding(t)
	cfg := e.everything("EAST")
	down := &tripwire{broken: true}
	cfg.Streams = append(cfg.Streams,
		config.Flow{Name: "to_nowhere", Stream: "ORDERS", SourceServer: e.sourceServer, TargetServer: down},
		config.Flow{Name: "from_nowhere", Stream: "ORDERS", SourceServer: down, TargetServer: e.targetServer, LeaderElectionName: "fleet"},
		config.Flow{Name: "pattern", Stream: "ADV*", SourceServer: e.sourceServer, TargetServer: e.targetServer},
	)
	_, stop := e.run(cfg, replicator.Options{Metrics: prometheus.NewRegistry()})
	e.source.Fill("orders.a", 1, 1, 20)
	e.target.WaitFor("ADVISORIES", 1)
	e.target.WaitFor("BEATS", 1)
	stop()

	// Stopping the servers would end a connection that was left open, and so hide its goroutines.
	e.await("only the test's own connections", func() bool { return e.sourceServer.NumClients()+e.targetServer.NumClients() == 2 })
	for _, site := range []*natstest.Site{e.source, e.target} {
		site.Conn.Close()
		site.Stop()
	}
	natstest.Retry(t, "the goroutines to end", func(context.Context) error { return goleak.Find(before) })
}

func TestEmbeddedReplicatorsShareARegistry(t *testing.T) {
	t.Parallel()
	east, west, registry := newEmbedding(t), newEmbedding(t), prometheus.NewRegistry()
	copied := func() map[string]float64 {
		families, err := registry.Gather()
		natstest.Must(t, err)
		bySite := map[string]float64{}
		for _, family := range families {
			for _, series := range family.Metric {
				for _, label := range series.Label {
					if family.GetName() == "choria_stream_replicator_replicator_copied_messages" && label.GetName() == "replicator" {
						bySite[label.GetValue()] = series.Counter.GetValue()
					}
				}
			}
		}
		return bySite
	}
	_, stopEast := east.run(east.everything("EAST"), replicator.Options{Metrics: registry})
	west.run(west.everything("WEST"), replicator.Options{Metrics: registry})
	east.source.Fill("orders.a", 1, 1, 20)
	west.source.Fill("orders.a", 1, 1, 20)
	west.source.Fill("orders.b", 2, 2, 20)
	east.target.WaitFor("BEATS", 1)
	west.target.WaitFor("BEATS", 1)
	east.await("each site's own count", func() bool { now := copied(); return now["EAST"] == 1 && now["WEST"] == 2 })

	stopEast()
	east.run(east.everything("EAST"), replicator.Options{Metrics: registry})
	east.source.Fill("orders.b", 2, 2, 20)
	west.source.Fill("orders.c", 3, 3, 20)
	east.await("a successor of the same name to count", func() bool { now := copied(); return now["EAST"] == 1 && now["WEST"] == 3 })
}

// Endpoints are compared to share connections, and at a reload. That must not look into a running server.
func TestEmbeddedServersAreToldApart(t *testing.T) {
	t.Parallel()
	first, second := newEmbedding(t), newEmbedding(t)
	r, _ := first.run(first.everything("EAST"), replicator.Options{})
	first.source.Fill("orders.a", 1, 1, 20)
	first.target.Expect("ORDERS", "", 1, 1)

	natstest.Must(t, r.Reload(second.everything("EAST")))
	second.source.Fill("orders.b", 1, 1, 20)
	second.target.Expect("ORDERS", "", 1, 1)
	second.target.WaitFor("BEATS", 1)
}

func TestEmbeddedAccountsAreChosenByTheURL(t *testing.T) {
	t.Parallel()
	site, server := natstest.Portless(t, natstest.Client(nats.UserInfo("a", "secret")), natstest.Config(`accounts {
		A { jetstream: enabled, users: [{user: a, password: secret}] }
		B { jetstream: enabled, users: [{user: b, password: secret}] }
	}`))
	site.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	site.Fill("orders.a", 1, 5, 20)

	r, err := replicator.New(&config.Config{Name: "EAST", Streams: []config.Flow{{
		Stream: "ORDERS", SourceServer: server, SourceURL: "nats://a:secret@embedded", TargetServer: server, TargetURL: "nats://b:secret@embedded",
	}}}, replicator.Options{Once: &replicator.Once{}})
	natstest.Must(t, err)
	natstest.Must(t, r.Run(t.Context()))

	status, err := json.Marshal(r.Status())
	natstest.Must(t, err)
	if r.Status().Flows[0].Copied != 5 || site.Count("ORDERS") != 5 || bytes.Contains(status, []byte("secret")) {
		t.Errorf("the source holds %d messages, and the status is %s", site.Count("ORDERS"), status)
	}
}

// replaceable finds whichever server is the present one.
type replaceable struct{ atomic.Pointer[server.Server] }

func (r *replaceable) InProcessConn() (net.Conn, error) { return r.Load().InProcessConn() }

func TestEmbeddedServerMayBeReplaced(t *testing.T) {
	t.Parallel()
	e, target := newEmbedding(t), &replaceable{}
	target.Store(e.targetServer)
	cfg := e.config("EAST")
	cfg.Streams[0].TargetServer = target
	e.run(cfg, replicator.Options{})
	e.source.Fill("orders.a", 1, 10, 20)
	e.target.Expect("ORDERS", "", 1, 10)

	e.target.Stop()
	e.source.Fill("orders.a", 11, 20, 20)
	successor, successorServer := natstest.Portless(t)
	target.Store(successorServer)
	successor.Expect("ORDERS", "", 1, 20)
}

func TestEmbeddedFlowTakesAConnector(t *testing.T) {
	t.Parallel()
	e, bodies := newEmbedding(t), make(chan string, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		select {
		case bodies <- string(body):
		default:
		}
	}))
	defer receiver.Close()
	e.source.Publish("orders.a", nil, []byte("tea"))

	r, err := replicator.New(&config.Config{Name: "EAST", Streams: []config.Flow{{
		Stream: "ORDERS", SourceServer: e.sourceServer, TargetURL: receiver.URL, TargetSettings: &webhook.Settings{},
	}}}, replicator.Options{Once: &replicator.Once{}})
	natstest.Must(t, err)
	natstest.Must(t, r.Run(t.Context()))
	if len(bodies) != 1 || <-bodies != "tea" {
		t.Error("the receiver did not get the message")
	}
}

func TestEmbeddedMistakesAreAllNamed(t *testing.T) {
	t.Parallel()
	_, err := replicator.New(&config.Config{Streams: []config.Flow{{Stream: "ORDERS", SourceServer: &tripwire{}, MaxAge: -1}}}, replicator.Options{})
	for _, key := range []string{"name", "target_url", "max_age"} {
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("no word of %s in: %v", key, err)
		}
	}
}

func TestEmbeddingLinksNoServerOrDatabase(t *testing.T) {
	t.Parallel()
	linked, err := exec.Command("go", "list", "-deps", ".").Output()
	natstest.Must(t, err)
	heavy := regexp.MustCompile(`(?m)^.*(nats-server|jackc|franz-go|mongo|fisk|database/sql$|sr/connector/(changes|postgres|webhook|elastic|kafka)|sr/internal/command/monitor|^testing$).*`)
	if !bytes.Contains(linked, []byte("nats-io/nats.go")) || heavy.Match(linked) {
		t.Errorf("package replicator links %q", heavy.FindAll(linked, -1))
	}
}
