package bench

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkFill moves a backlog with the server's mirror, and then fills a replica with it.
// The fill is timed from the start of sr until every server of the target has it all.
func BenchmarkFill(b *testing.B) {
	const ms, orderSize = time.Millisecond, 256 // orders compress, and the larger messages are noise
	for _, d := range []drain{
		{"256B/0ms", 2_000_000, 256, 0, 1},
		{"256B/100ms", 2_000_000, 256, 100 * ms, 1},
		{"256Bx3/100ms", 2_000_000, 256, 100 * ms, 3},
		{"3KB/100ms", 330_000, 3000, 100 * ms, 1},
		{"3KB/250ms", 330_000, 3000, 250 * ms, 1},
		{"16KiB/100ms", 60_000, 16 << 10, 100 * ms, 1},
		{"16KiB/250ms", 60_000, 16 << 10, 250 * ms, 1},
		{"400KB/100ms", 2500, 400_000, 100 * ms, 1},
		{"400KB/250ms", 2500, 400_000, 250 * ms, 1},
	} {
		d.count = scaled(d.count)
		once(b, d.name, func(b *testing.B) map[string]float64 {
			source, leafAddrs := mirrorable(b, d.replicas)
			source.Stream(orders(d.replicas))
			if d.size == orderSize {
				pour(b, source, d.count, newOrder)
			} else {
				source.Fill("orders.new", 1, d.count, d.size)
			}
			mirror, _ := d.byMirror(b, natstest.NewLink(b, d.roundTrip, leafAddrs...), "ORDERS")
			figures := map[string]float64{"mirror-msgs/s": mirror}
			for _, where := range placements() {
				figures["x-mirror-"+string(where)] = d.byFill(b, source, where, figures, "ORDERS") / mirror
			}
			return figures
		})
	}
}

// BenchmarkFillMemory reports the peak memory of one long fill, and of many at once.
func BenchmarkFillMemory(b *testing.B) {
	for _, c := range []struct {
		name                 string
		streams, count, size int
	}{
		{"20million", 1, 20_000_000, 16},
		{"300streams/256B", 300, 5000, 256},
		{"300streams/16KiB", 300, 400, 16 << 10},
	} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			d := drain{count: scaled(c.count), roundTrip: far, replicas: 1}
			source, names := site(b, 1), make([]string, c.streams)
			for i := range names {
				names[i] = fmt.Sprint("ORDERS", i)
				source.Stream(jetstream.StreamConfig{Name: names[i]})
				pour(b, source, d.count, func(n int) *nats.Msg { return &nats.Msg{Subject: names[i], Data: natstest.Payload(n, c.size)} })
			}
			figures := map[string]float64{}
			for _, where := range placements() {
				figures["msgs/s-"+string(where)] = d.byFill(b, source, where, figures, names...)
			}
			return figures
		})
	}
}

// byFill makes replicas of streams whose names start with ORDERS. It raises the memory and the link's bytes in worst to its own.
func (d drain) byFill(b *testing.B, source *natstest.Site, where placement, worst map[string]float64, streams ...string) (rate float64) {
	target := site(b, d.replicas)
	link := target.Link(d.roundTrip)
	from, to := source.URL(), link.URL()
	if where == besideTarget {
		link = source.Link(d.roundTrip)
		from, to = link.URL(), target.URL()
	}
	selected := streams[0]
	if len(streams) > 1 {
		selected = "ORDERS*"
	}
	port, monitor := srtest.Monitor(b)
	config := srtest.Config("BENCH", srtest.Flow(selected, from, to, "replica: true", fmt.Sprint("target_replicas: ", d.replicas))) + monitor + "profiling: true\n"
	srProgram(b) // is built before the clock starts

	began := time.Now()
	sr := replicate(b, config)
	profiled := profile(b, port)
	for _, name := range streams {
		for deadline := time.Now().Add(5 * natstest.Patience); !holdsAll(b, target, name, d.count); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				b.Fatalf("stream %s is not filled", name)
			}
		}
	}
	took, peak := time.Since(began), sr.PeakMiB()
	natstest.Must(b, <-profiled)
	sr.Stop()

	for _, name := range streams {
		if !bytes.Equal(target.Raw(name, d.count).Data, source.Raw(name, d.count).Data) {
			b.Fatalf("stream %s ends with another message than its source", name)
		}
		target.DeleteStream(name) // or the kernel would write it out during the next turn
	}
	target.Stop()
	count := float64(d.count * len(streams))
	worst["peak-MiB"] = max(worst["peak-MiB"], peak)
	worst["link-B/msg"] = max(worst["link-B/msg"], float64(link.Sent()+link.Received())/count)
	return count / took.Seconds()
}

// holdsAll looks at each server's disk, since a follower is reported as current while it still catches up.
func holdsAll(b *testing.B, target *natstest.Site, name string, count int) bool {
	ctx, cancel := context.WithTimeout(b.Context(), 100*time.Millisecond)
	defer cancel()
	stream, err := target.JS.Stream(ctx, name)
	if err != nil || int(stream.CachedInfo().State.Msgs) < count {
		return false
	}
	for _, node := range target.Nodes {
		blocks, err := filepath.Glob(filepath.Join(node.Dir, "jetstream/*/streams", name, "msgs/*.blk"))
		natstest.Must(b, err)
		var stored uint64
		for _, block := range blocks {
			if info, err := os.Stat(block); err == nil {
				stored += uint64(info.Size())
			}
		}
		if stored < stream.CachedInfo().State.Bytes {
			return false
		}
	}
	return true
}
