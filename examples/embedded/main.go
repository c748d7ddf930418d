// Command embedded runs two NATS servers and a replicator in one process, with
// no URL and no open port. Sensors report often at the edge. The centre gets one
// reading from each, split by quantity, and the edge's heartbeat.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/replicator"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	store, err := os.MkdirTemp("", "embedded")
	if err != nil {
		return err
	}
	defer os.RemoveAll(store)
	edge, err := startSite(ctx, filepath.Join(store, "edge"), map[string]string{"READINGS": "readings.>", "ADVISORIES": "advisories.>"})
	if err != nil {
		return err
	}
	defer edge.stop()
	centre, err := startSite(ctx, filepath.Join(store, "centre"), map[string]string{"HEARTBEATS": "heartbeats.>"})
	if err != nil {
		return err
	}
	defer centre.stop()

	r, err := replicator.New(configure(edge.server, centre.server), replicator.Options{
		Logger:  slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Metrics: prometheus.DefaultRegisterer,
		Hooks:   func(config.Flow) replicator.Hooks { return replicator.Hooks{Map: byQuantity, Result: report} },
	})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var running errgroup.Group
	running.Go(func() error { return r.Run(ctx) })
	running.Go(func() error { defer stop(); return play(ctx, edge, centre) })
	if err := running.Wait(); err != nil {
		return err
	}
	for _, flow := range r.Status().Flows {
		fmt.Printf("%s: %d copied, %d skipped\n", flow.Stream, flow.Copied, flow.Skipped)
	}
	return nil
}

func configure(edge, centre *server.Server) *config.Config {
	return &config.Config{
		Name: "EDGE",
		Streams: []config.Flow{{
			Stream:              "READINGS",
			SourceServer:        edge,
			TargetServer:        centre,
			LeaderElectionName:  "edge",
			InspectSubjectToken: 2,
			InspectDuration:     time.Hour,
			Advisory:            &config.Advisory{Subject: "advisories.%s.%v", Reliable: true},
		}},
		Heartbeats: &config.Heartbeats{
			Server:   centre,
			Interval: time.Second,
			Subjects: []config.HeartbeatSubject{{Subject: "heartbeats.edge"}},
		},
	}
}

// byQuantity must give the same messages in the same order each time, so it does not range over a map.
func byQuantity(m connector.Message) (parts []connector.Message) {
	var reading map[string]json.RawMessage
	if json.Unmarshal(m.Data, &reading) != nil {
		return []connector.Message{m}
	}
	for _, quantity := range []string{"celsius", "humidity"} {
		if value, ok := reading[quantity]; ok {
			parts = append(parts, connector.Message{Subject: m.Subject + "." + quantity, Data: value})
		}
	}
	return parts
}

func report(r replicator.Result) {
	if r.Outcome == replicator.Copied {
		fmt.Printf("copied %s %s\n", r.Message.Subject, r.Message.Data)
	}
}

// play publishes some readings, and waits for what should come of them.
func play(ctx context.Context, edge, centre *site) error {
	for _, sensor := range []string{"attic", "attic", "attic", "cellar"} {
		if _, err := edge.js.Publish(ctx, "readings."+sensor, []byte(`{"celsius": 18, "humidity": 60}`)); err != nil {
			return err
		}
	}
	for centre.count(ctx, "READINGS") < 4 || centre.count(ctx, "HEARTBEATS") < 1 || edge.count(ctx, "ADVISORIES") < 2 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	fmt.Println("the heartbeat and the advisories have arrived")
	return nil
}

// site is an embedded server, and this program's own client of it.
type site struct {
	server *server.Server
	js     jetstream.JetStream
}

// startSite makes a stream for each name in subjects.
func startSite(ctx context.Context, store string, subjects map[string]string) (*site, error) {
	ns, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: store})
	if err != nil {
		return nil, err
	}
	ns.Start()
	nc, err := nats.Connect("", nats.InProcessServer(ns))
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	for name, subject := range subjects {
		if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}}); err != nil {
			return nil, err
		}
	}
	return &site{server: ns, js: js}, nil
}

// count is 0 for a stream that is not there yet.
func (s *site) count(ctx context.Context, name string) uint64 {
	stream, err := s.js.Stream(ctx, name)
	if err != nil {
		return 0
	}
	return stream.CachedInfo().State.Msgs
}

func (s *site) stop() {
	s.js.Conn().Close()
	s.server.Shutdown()
}
