package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkCatchUp brings a replica that exists through a backlog, against a mirror. Both are timed from their start.
// The older servers that OLD_NATS_SERVERS lists are tried as the target.
func BenchmarkCatchUp(b *testing.B) {
	run := func(d drain, targetProgram string) {
		d.count = scaled(d.count)
		for _, where := range placements() {
			once(b, d.name+"/"+string(where), func(b *testing.B) map[string]float64 { return d.catchUp(b, where, targetProgram) })
		}
	}
	run(drain{"256B/0ms", 2_000_000, 256, 0, 1}, "")
	run(drain{"256B/100ms", 2_000_000, 256, far, 1}, "")
	run(drain{"256Bx3/100ms", 1_000_000, 256, far, 3}, "")
	for _, program := range strings.Fields(os.Getenv("OLD_NATS_SERVERS")) {
		run(drain{filepath.Base(filepath.Dir(program)) + "/100ms", 1_000_000, 256, far, 1}, program)
	}
}

func (d drain) catchUp(b *testing.B, where placement, targetProgram string) map[string]float64 {
	source, leafAddrs := mirrorable(b, d.replicas)
	source.Stream(orders(d.replicas))
	var target *natstest.Site
	if targetProgram == "" {
		target = site(b, d.replicas)
	} else {
		target = natstest.Cluster(b, d.replicas, natstest.Binary(targetProgram))
	}
	defer discard("ORDERS", source, target)
	command(b, "copy", "ORDERS", "--replica", "--from", source.URL(), "--to", target.URL())
	source.Fill("orders.new", 1, d.count, d.size)

	_, mirror := d.byMirror(b, natstest.NewLink(b, d.roundTrip, leafAddrs...), "ORDERS")
	from, to := source.URL(), reach(target, d.roundTrip)
	if where == besideTarget {
		from, to = reach(source, d.roundTrip), target.URL()
	}
	t := replicateUntil(b, target, "ORDERS", d.count, srtest.Flow("ORDERS", from, to, "replica: true"))
	figures := t.figures()
	figures["x-mirror"], figures["msgs/s"] = mirror/t.seconds, float64(d.count)/t.seconds
	return figures
}

// BenchmarkMigrate times the pause of a migration, from the applications' last publish to the command's end, with the target behind a link.
func BenchmarkMigrate(b *testing.B) {
	for _, c := range []struct{ streams, messages int }{{1, 100}, {100, 100}, {100, scaled(10_000)}, {300, 100}} {
		once(b, fmt.Sprintf("%dx%d", c.streams, c.messages), func(b *testing.B) map[string]float64 {
			source, target := site(b, 1), site(b, 1)
			for i := range c.streams {
				name := fmt.Sprint("S", i)
				stream := source.Stream(jetstream.StreamConfig{Name: name})
				pour(b, source, c.messages, func(n int) *nats.Msg { return &nats.Msg{Subject: name, Data: order(n)} })
				_, err := stream.CreateConsumer(b.Context(), jetstream.ConsumerConfig{Durable: "reader"})
				natstest.Must(b, err)
			}

			began := time.Now()
			sr := srtest.Start(b, nil, srProgram(b), "migrate", "--from", source.URL(), "--to", reach(target, far), "--yes", "--json")
			for sr.Running() && !strings.Contains(sr.Stderr(), "Waiting") {
				for i := range c.streams {
					source.Publish(fmt.Sprint("S", i), nil, order(i))
				}
				time.Sleep(100 * time.Millisecond)
			}
			ready := time.Since(began)
			source.Publish("S0", nil, order(0))
			stopped := time.Now()
			peak := sr.WatchMemory()
			pause := time.Since(stopped)

			var result struct{ OK bool }
			if err := json.Unmarshal([]byte(sr.Stdout()), &result); err != nil || !result.OK {
				b.Fatalf("the migration failed: %v", err)
			}
			return map[string]float64{"pause-s": pause.Seconds(), "before-s": ready.Seconds(), "peak-MiB": peak}
		})
	}
}
