package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// BenchmarkTrickle times messages, one every 5 ms, from their publication on the
// source to their arrival on the target, and reports what that adds to the link's one-way time.
func BenchmarkTrickle(b *testing.B) {
	const roundTrip, interval, warmUp = 100 * time.Millisecond, 5 * time.Millisecond, 100
	for _, where := range placements() {
		once(b, "100ms/"+string(where), func(b *testing.B) map[string]float64 {
			source, target := site(b, 1), site(b, 1)
			source.Stream(orders(1))
			copyOrders(b, source, target, where, roundTrip, "")
			source.Fill("orders.first", 1, 1, 256)
			target.WaitFor("ORDERS", 1)

			count := warmUp + scaled(2000)
			sent, arrived := make([]time.Time, count+1), make([]time.Time, count+1)
			done := make(chan struct{})
			_, err := target.Conn.Subscribe("orders.new", func(m *nats.Msg) {
				now, n := time.Now(), natstest.Number(m.Data)
				if arrived[n] = now; n == count {
					close(done)
				}
			})
			natstest.Must(b, err)
			natstest.Must(b, target.Conn.Flush())

			for n, tick := 1, time.Tick(interval); n <= count; n++ {
				payload := natstest.Payload(n, 256)
				<-tick
				sent[n] = time.Now()
				natstest.Must(b, source.Conn.Publish("orders.new", payload))
			}
			select {
			case <-done:
			case <-time.After(natstest.Patience):
				b.Fatal("the last message did not arrive")
			}
			target.Expect("ORDERS", "orders.new", 1, count)

			var added []float64
			for n := warmUp + 1; n <= count; n++ {
				added = append(added, (arrived[n].Sub(sent[n])-roundTrip/2).Seconds()*1000)
			}
			slices.Sort(added)
			return map[string]float64{"added-ms-median": added[len(added)/2], "added-ms-p99": added[len(added)*99/100]}
		})
	}
}
