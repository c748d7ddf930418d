package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// followed is a replica of ORDERS whose flow is running, with the source behind a link.
type followed struct {
	b              *testing.B
	source, target *natstest.Site
	stream         jetstream.Stream
	link           *natstest.Link
	sr             *srtest.Process
}

func newFollowed(b *testing.B, cfg jetstream.StreamConfig, prepare func(*followed)) *followed {
	f := &followed{b: b, source: site(b, 1), target: site(b, 1)}
	b.Cleanup(func() { discard("ORDERS", f.source, f.target) })
	f.stream, f.link = f.source.Stream(cfg), f.source.Link(far)
	prepare(f)
	command(b, "copy", "ORDERS", "--replica", "--from", f.source.URL(), "--to", f.target.URL())
	f.sr = replicate(b, srtest.Config("BENCH", srtest.Flow("ORDERS", f.link.URL(), f.target.URL(), "replica: true")))
	pour(b, f.source, 1, newOrder)
	f.time(func() {}, f.holdsAsMany)
	return f
}

// time gives how long after a change the replica has followed it, and what that took of the link.
func (f *followed) time(change func(), isFollowed func() bool) map[string]float64 {
	received, began := f.link.Received(), time.Now()
	change()
	changed := time.Now()
	natstest.Eventually(f.b, 5*natstest.Patience, "the replica to follow", isFollowed)
	return map[string]float64{
		"after-s": time.Since(changed).Seconds(), "s": time.Since(began).Seconds(),
		"link-KB": float64(f.link.Received()-received) / 1000, "peak-MiB": f.sr.PeakMiB(),
	}
}

func (f *followed) holdsAsMany() bool {
	from, to := f.source.Info("ORDERS").State, f.target.Info("ORDERS").State
	return from.LastSeq == to.LastSeq && from.Msgs == to.Msgs
}

// BenchmarkFollow times what a running replica follows besides new messages.
func BenchmarkFollow(b *testing.B) {
	once(b, "one_delete", func(b *testing.B) map[string]float64 {
		count := scaled(10_000_000)
		f := newFollowed(b, orders(1), func(f *followed) { f.source.Fill("orders.new", 1, count, 16) })
		return f.time(func() { natstest.Must(b, f.stream.DeleteMsg(b.Context(), uint64(count/2))) }, f.holdsAsMany)
	})
	once(b, "one_key_of_a_bucket", func(b *testing.B) map[string]float64 {
		keys, cfg := scaled(1_000_000), orders(1)
		cfg.MaxMsgsPerSubject = 1
		f := newFollowed(b, cfg, func(f *followed) {
			pour(b, f.source, keys, func(n int) *nats.Msg { return &nats.Msg{Subject: fmt.Sprint("orders.", n)} })
			pour(b, f.source, keys/2, func(n int) *nats.Msg { return &nats.Msg{Subject: fmt.Sprint("orders.", 2*n+1)} })
		})
		return f.time(func() { natstest.Must(b, f.stream.Purge(b.Context(), jetstream.WithPurgeSubject("orders.2"))) }, f.holdsAsMany)
	})
	once(b, "a_subject", func(b *testing.B) map[string]float64 {
		f := newFollowed(b, orders(1), func(f *followed) {
			pour(b, f.source, scaled(1_000_000), func(n int) *nats.Msg { return &nats.Msg{Subject: fmt.Sprint("orders.", n%10)} })
		})
		return f.time(func() { natstest.Must(b, f.stream.Purge(b.Context(), jetstream.WithPurgeSubject("orders.2"))) }, f.holdsAsMany)
	})
	once(b, "work_queue", func(b *testing.B) map[string]float64 {
		count, cfg := scaled(100_000), orders(1)
		cfg.Retention = jetstream.WorkQueuePolicy
		f := newFollowed(b, cfg, func(*followed) {})
		figures := f.time(func() { pour(b, f.source, count, newOrder) }, f.holdsAsMany)
		figures["msgs/s"] = float64(count) / figures["s"]
		return figures
	})
	once(b, "consumers", func(b *testing.B) map[string]float64 {
		var readers []jetstream.Consumer
		f := newFollowed(b, orders(1), func(f *followed) {
			pour(b, f.source, 1000, newOrder)
			for i := range scaled(1000) {
				reader, err := f.stream.CreateConsumer(b.Context(), jetstream.ConsumerConfig{Durable: fmt.Sprint("C", i)})
				natstest.Must(b, err)
				readers = append(readers, reader)
			}
		})
		return f.time(func() {
			for _, reader := range readers {
				m, err := reader.Next()
				natstest.Must(b, err)
				natstest.Must(b, m.DoubleAck(b.Context()))
			}
		}, func() bool {
			copies, err := f.target.JS.Stream(b.Context(), "ORDERS")
			natstest.Must(b, err)
			moved := 0
			for info := range copies.ListConsumers(b.Context()).Info() {
				moved += int(info.Delivered.Stream)
			}
			return moved == len(readers)
		})
	})
}
