package bench

import (
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkVerify times sr copy and then sr verify, from start to exit, with the target behind a link.
func BenchmarkVerify(b *testing.B) {
	const ms = time.Millisecond
	for _, d := range []drain{
		{"256B/0ms", 1_000_000, 256, 0, 1},
		{"256B/100ms", 1_000_000, 256, 100 * ms, 1},
		{"16KiB/100ms", 60_000, 16 << 10, 100 * ms, 1},
	} {
		once(b, d.name, func(b *testing.B) map[string]float64 {
			source, target, count := site(b, 1), site(b, 1), scaled(d.count)
			source.Stream(orders(1))
			source.Fill("orders.new", 1, count, d.size)
			link := target.Link(d.roundTrip)
			rate := func(command string) float64 {
				program, began := srProgram(b), time.Now()
				if status := srtest.Start(b, nil, program, command, "ORDERS", "--from", source.URL(), "--to", link.URL()).WaitWithin(10 * natstest.Patience); status != 0 {
					b.Fatalf("sr %s: exit status %d", command, status)
				}
				return float64(count) / time.Since(began).Seconds()
			}
			copied := rate("copy")
			verified := rate("verify")
			return map[string]float64{"x-copy": verified / copied, "copy-msgs/s": copied, "verify-msgs/s": verified}
		})
	}
}
