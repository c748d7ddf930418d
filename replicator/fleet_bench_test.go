package replicator

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/broadcast"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// BenchmarkFleetStatus has a node lead 1,000 flows, each with figures of its own. It times
// one round of sharing them, and another node's reading of that round into its view of the fleet.
func BenchmarkFleetStatus(b *testing.B) {
	site := natstest.Server(b)
	cfg := &config.Config{Name: "EAST"}
	for i := range 1000 {
		cfg.Streams = append(cfg.Streams, config.Flow{
			Stream: fmt.Sprint("ORDERS_", i), SourceURL: site.URL(), TargetURL: "nats://central.example.net:4222", LeaderElectionName: "fleet",
		})
	}
	leader, err := New(cfg, Options{})
	natstest.Must(b, err)
	standby, err := New(cfg, Options{})
	natstest.Must(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	for _, f := range leader.currentFlows() {
		f.tenure.Store(new(b.Context()))
		f.health.lead(true, Copying)
		f.health.lagAt = time.Now().Add(time.Hour) // so that it stays known
		f.counts.add(func(t *totals) { t.copied, t.copiedBytes = random.Uint64N(1e9), random.Uint64N(1e12) })
		f.health.sequence, f.health.lag.Messages, f.health.lag.Oldest = random.Uint64N(1e9), random.Uint64N(1e3), time.Now()
	}
	heard := make(chan broadcast.State, 1)
	channel, err := broadcast.Join(site.Conn, "status", func(_ string, state broadcast.State) { heard <- state })
	natstest.Must(b, err)
	defer channel.Leave()

	var state broadcast.State
	round := func(b *testing.B) {
		natstest.Must(b, leader.exchanges[0].work.send(channel))
		state = <-heard
	}
	b.Run("share", func(b *testing.B) {
		for b.Loop() {
			round(b)
		}
		b.ReportMetric(float64(len(state))/1024, "KiB/round")
	})
	b.Run("view", func(b *testing.B) {
		round(b)
		for b.Loop() {
			standby.exchanges[0].work.post("leader", state)
			if fleet := standby.Fleet(); len(fleet.Nodes) != 2 || fleet.Nodes[0].Flows+fleet.Nodes[1].Flows != len(cfg.Streams) {
				b.Fatalf("the nodes are %+v", fleet.Nodes)
			}
		}
	})
}
