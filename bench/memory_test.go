package bench

import (
	"syscall"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// BenchmarkMemory reports sr's peak resident memory over a backlog far larger than its buffer.
func BenchmarkMemory(b *testing.B) {
	const roundTrip, stall = 100 * time.Millisecond, 8 * time.Second
	for _, backlog := range []struct {
		name        string
		count, size int
	}{
		{"16B", 2_000_000, 16},
		{"16KiB", 50_000, 16 << 10},
		{"1MB", 800, 1_000_000},
		{"8MB", 100, 8_000_000},
	} {
		for _, pace := range []string{"full_speed", "target_stalled"} {
			once(b, backlog.name+"/"+pace, func(b *testing.B) map[string]float64 {
				roomy, count := natstest.Config("max_payload: 8MB"), scaled(backlog.count)
				source, target := site(b, 1, roomy), site(b, 1, roomy)
				source.Stream(orders(1))
				source.Fill("orders.new", 1, count, backlog.size)
				sr, _ := copyOrders(b, source, target, besideSource, roundTrip, "")

				if pace == "target_stalled" {
					target.WaitFor("ORDERS", 1)
					target.Nodes[0].Signal(syscall.SIGSTOP)
					time.Sleep(stall)
					target.Nodes[0].Signal(syscall.SIGCONT)
				}
				target.WaitFor("ORDERS", count)
				return map[string]float64{"peak-MiB": sr.PeakMiB()}
			})
		}
	}
}
