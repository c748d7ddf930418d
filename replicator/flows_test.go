package replicator_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

// silentSource never finishes opening.
type silentSource struct{ opening atomic.Int64 }

func (*silentSource) Validate(*config.Flow, config.Report)                {}
func (s *silentSource) NewSource(connector.Env) (connector.Source, error) { return s, nil }

func (s *silentSource) Open(ctx context.Context) (connector.Reader, error) {
	s.opening.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestACrowdOfFlowsOpensInTurnsAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const crowd, atOnce = 1500, 1024
	e, silent := newEmbedding(t), &silentSource{}
	cfg := e.config("EAST")
	for i := range crowd {
		cfg.Streams = append(cfg.Streams, config.Flow{Stream: fmt.Sprint("S", i), SourceURL: "silent://", SourceSettings: silent, TargetServer: e.targetServer})
	}
	_, stop := e.run(cfg, replicator.Options{})
	e.await("the first turn", func() bool { return silent.opening.Load() >= atOnce })
	e.source.Publish("orders.a", nil, nil)
	e.target.WaitFor("ORDERS", 1)
	if got := silent.opening.Load(); got != atOnce {
		t.Errorf("%d flows are opening at once", got)
	}
	stop()
}

func TestAStreamsFlowsShareItsCountersThroughReloads(t *testing.T) {
	t.Parallel()
	e, registry := newEmbedding(t), prometheus.NewRegistry()
	sampled := func(names ...string) *config.Config {
		cfg := &config.Config{Name: "EAST"}
		for _, name := range names {
			cfg.Streams = append(cfg.Streams, config.Flow{
				Name: name, Stream: "ORDERS", FilterSubject: "orders." + name, SourceServer: e.sourceServer, TargetServer: e.targetServer,
				InspectField: "sender", InspectDuration: time.Hour,
			})
		}
		return cfg
	}
	r, _ := e.run(sampled("a", "b"), replicator.Options{Metrics: registry})
	e.source.Publish("orders.a", nil, nil)
	e.source.Publish("orders.b", nil, nil)
	e.target.WaitFor("ORDERS", 2)
	natstest.Must(t, r.Reload(sampled("b")))

	const anonymous, unready = "choria_stream_replicator_limiter_messages_without_limit_field_count", "choria_stream_replicator_replicator_unready"
	natstest.Must(t, testutil.GatherAndCompare(registry, strings.NewReader(fmt.Sprintf(`
# HELP %[1]s Messages copied because they name no sender.
# TYPE %[1]s counter
%[1]s{limiter="memory",replicator="EAST",stream="ORDERS"} 2
# HELP %[2]s 1 while the flow is stalled, has failed or cannot reach an end or its election.
# TYPE %[2]s gauge
%[2]s{replicator="EAST",stream="ORDERS",worker="b"} 0
`, anonymous, unready)), anonymous, unready))
}
