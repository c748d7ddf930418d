package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// far is the round trip of a long link.
const far = 100 * time.Millisecond

// turn is what one run of sr took. The time counts from its start.
type turn struct{ seconds, cpuSeconds, peakMiB float64 }

func (t turn) figures() map[string]float64 {
	return map[string]float64{"s": t.seconds, "cpu-s": t.cpuSeconds, "peak-MiB": t.peakMiB}
}

// against compares a turn of count messages with a plain one of as many.
func (t turn) against(plain turn, count int) map[string]float64 {
	figures := t.figures()
	figures["x-plain"], figures["msgs/s"], figures["plain-cpu-s"] = plain.seconds/t.seconds, float64(count)/t.seconds, plain.cpuSeconds
	return figures
}

// replicateUntil runs sr replicate until a stream of the target has reached sequence last, and no further.
func replicateUntil(b *testing.B, target *natstest.Site, stream string, last int, flows ...string) turn {
	srProgram(b)
	port, monitor := srtest.Monitor(b)
	began := time.Now()
	sr := replicate(b, srtest.Config("BENCH", flows...)+monitor+"profiling: true\n")
	awaitSequence(b, target, stream, 1)
	profiled := profile(b, port)
	awaitSequence(b, target, stream, last)
	t := turn{seconds: time.Since(began).Seconds(), peakMiB: sr.PeakMiB()}
	natstest.Must(b, <-profiled)
	sr.Stop()
	if t.cpuSeconds = sr.CPUSeconds(); lastSequence(b, target, stream) != last {
		b.Fatalf("stream %s is at sequence %d, want %d", stream, lastSequence(b, target, stream), last)
	}
	if testing.Verbose() {
		b.Log(sr.Output())
	}
	return t
}

func awaitSequence(b *testing.B, site *natstest.Site, stream string, want int) {
	for at, moved := 0, time.Now(); at < want; time.Sleep(5 * time.Millisecond) {
		if now := lastSequence(b, site, stream); now >= want {
			return
		} else if now > at {
			at, moved = now, time.Now()
		} else if time.Since(moved) > natstest.Patience {
			b.Fatalf("stream %s is stuck at sequence %d of %d", stream, at, want)
		}
	}
}

// lastSequence is 0 for a stream that is missing.
func lastSequence(b *testing.B, site *natstest.Site, name string) int {
	stream, err := site.JS.Stream(b.Context(), name)
	if err != nil {
		return 0
	}
	return int(stream.CachedInfo().State.LastSeq)
}

// command runs sr to its end, which must be a good one.
func command(b *testing.B, args ...string) turn {
	program, began := srProgram(b), time.Now()
	sr := srtest.Start(b, nil, program, args...)
	t := turn{peakMiB: sr.WatchMemory(), seconds: time.Since(began).Seconds(), cpuSeconds: sr.CPUSeconds()}
	if status := sr.Wait(); status != 0 {
		b.Fatalf("sr %s: exit status %d", args[0], status)
	}
	return t
}

// pour stores count messages, and waits only for every few thousandth.
func pour(b *testing.B, site *natstest.Site, count int, message func(n int) *nats.Msg) {
	for n := range count {
		if m := message(n); n%4000 == 3999 || n == count-1 {
			site.Publish(m.Subject, m.Header, m.Data)
		} else {
			natstest.Must(b, site.Conn.PublishMsg(m))
		}
	}
}

// order is about 250 bytes of JSON, which compress as users' messages do.
func order(n int) []byte {
	r := rand.NewPCG(uint64(n), 0)
	return fmt.Appendf(nil, `{"order":%d,"customer":"%016x","status":"accepted","currency":"EUR","total":%d,`+
		`"lines":[{"sku":"SKU-%06d","quantity":%d},{"sku":"SKU-%06d","quantity":1}],"ship_to":{"country":"NL","postcode":"%04d AB"},"trace":"%016x"}`,
		n, r.Uint64(), r.Uint64()%100_000, r.Uint64()%1e6, r.Uint64()%9, r.Uint64()%1e6, r.Uint64()%1e4, r.Uint64())
}

func newOrder(n int) *nats.Msg { return &nats.Msg{Subject: "orders.new", Data: order(n)} }

// plainTurn is the baseline: count messages of a limits stream, by default settings, with the target this far away.
func plainTurn(b *testing.B, roundTrip time.Duration, count int, message func(int) *nats.Msg) turn {
	source, target := site(b, 1), site(b, 1)
	defer discard("ORDERS", source, target)
	source.Stream(orders(1))
	pour(b, source, count, message)
	return replicateUntil(b, target, "ORDERS", count, srtest.Flow("ORDERS", source.URL(), reach(target, roundTrip)))
}

// reach is a site's URL, through a link unless it is near.
func reach(site *natstest.Site, roundTrip time.Duration) string {
	if roundTrip == 0 {
		return site.URL()
	}
	return site.Link(roundTrip).URL()
}

// discard deletes a stream and stops its sites, or the kernel would write it out during the next turn.
func discard(stream string, sites ...*natstest.Site) {
	for _, site := range sites {
		site.DeleteStream(stream)
		site.Stop()
	}
}
