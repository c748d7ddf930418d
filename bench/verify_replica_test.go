package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkVerifyReplica times the first fill of a replica and then sr verify, from start to exit, with the target behind a link.
func BenchmarkVerifyReplica(b *testing.B) {
	const ms = time.Millisecond
	for _, c := range []struct {
		drain
		retention jetstream.RetentionPolicy
	}{
		{drain{"256B/0ms", 2_000_000, 256, 0, 1}, jetstream.LimitsPolicy},
		{drain{"256B/100ms", 2_000_000, 256, 100 * ms, 1}, jetstream.LimitsPolicy},
		{drain{"16KiB/100ms", 60_000, 16 << 10, 100 * ms, 1}, jetstream.LimitsPolicy},
		{drain{"queue/256B/0ms", 2_000_000, 256, 0, 1}, jetstream.WorkQueuePolicy},
	} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			source, target, count := site(b, 1), site(b, 1), scaled(c.count)
			cfg := orders(1)
			cfg.Retention = c.retention
			source.Stream(cfg)
			source.Fill("orders.new", 1, count, c.size)
			flow := srtest.Flow("ORDERS", source.URL(), target.Link(c.roundTrip).URL(), "replica: true")
			return fillAndVerify(b, flow, count)
		})
	}
	once(b, "300streams/256B/100ms", func(b *testing.B) map[string]float64 {
		const streams = 300
		source, target, count := site(b, 1), site(b, 1), scaled(5000)
		for i := range streams {
			name := fmt.Sprint("S", i)
			source.Stream(jetstream.StreamConfig{Name: name, Subjects: []string{name}})
			source.Fill(name, 1, count, 256)
		}
		return fillAndVerify(b, srtest.Flow("S*", source.URL(), target.Link(100*ms).URL(), "replica: true"), streams*count)
	})
}

func fillAndVerify(b *testing.B, flow string, count int) map[string]float64 {
	file := srtest.File(b, "sr.yaml", srtest.Config("BENCH", flow))
	run := func(command string) (rate, memory float64) {
		program, began := srProgram(b), time.Now()
		sr := srtest.Start(b, nil, program, command, "--config", file)
		memory = sr.WatchMemory()
		if status := sr.Wait(); status != 0 {
			b.Fatalf("sr %s: exit status %d", command, status)
		}
		return float64(count) / time.Since(began).Seconds(), memory
	}
	filled, _ := run("copy")
	verified, memory := run("verify")
	return map[string]float64{"x-fill": verified / filled, "fill-msgs/s": filled, "verify-msgs/s": verified, "verify-MiB": memory}
}
