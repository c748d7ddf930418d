package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkTakeover times a signal to the leader to the next message's arrival
// on the target, and reports the worst of five, at different moments in a lease.
func BenchmarkTakeover(b *testing.B) {
	const rounds = 5
	for _, roundTrip := range []time.Duration{0, 100 * time.Millisecond} {
		for _, c := range []struct {
			name    string
			signal  syscall.Signal
			standby bool
		}{{"killed", syscall.SIGKILL, true}, {"stopped", syscall.SIGTERM, true}, {"killed_and_restarted_alone", syscall.SIGKILL, false}} {
			once(b, fmt.Sprintf("%dms/%s", roundTrip.Milliseconds(), c.name), func(b *testing.B) map[string]float64 {
				source, target := site(b, 1), site(b, 1)
				source.Stream(orders(1))
				config := srtest.Config("BENCH", srtest.Flow("ORDERS", source.URL(), target.Link(roundTrip).URL(), "leader_election_name: BENCH"))
				leader, worst := replicate(b, config), time.Duration(0)
				source.Fill("orders.new", 1, 1, 256)
				target.WaitFor("ORDERS", 1)
				for round := 1; round <= rounds; round++ {
					var next *srtest.Process
					if c.standby {
						next = replicate(b, config)
					}
					time.Sleep(time.Second + time.Duration(round)*90*time.Millisecond)
					began := time.Now()
					leader.Signal(c.signal)
					if leader.Wait(); !c.standby {
						next = replicate(b, config)
					}
					source.Publish("orders.new", nil, natstest.Payload(round+1, 256))
					target.WaitFor("ORDERS", round+1)
					leader, worst = next, max(worst, time.Since(began))
				}
				target.Expect("ORDERS", "", 1, rounds+1)
				return map[string]float64{"worst-s": worst.Seconds()}
			})
		}
	}
}
