package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkStart times sr replicate from its start to its first copy, on a new target and again.
func BenchmarkStart(b *testing.B) {
	for _, roundTrip := range []time.Duration{0, far} {
		once(b, fmt.Sprintf("%dms", roundTrip.Milliseconds()), func(b *testing.B) map[string]float64 {
			source, target := site(b, 1), site(b, 1)
			source.Stream(orders(1))
			flow := srtest.Flow("ORDERS", source.URL(), reach(target, roundTrip))
			pour(b, source, 1, newOrder)
			figures := replicateUntil(b, target, "ORDERS", 1, flow).figures()
			pour(b, source, 1, newOrder)
			figures["restart-s"] = replicateUntil(b, target, "ORDERS", 2, flow).seconds
			return figures
		})
	}
}

// BenchmarkCommands runs a migration's commands in turn, with the target behind a link.
func BenchmarkCommands(b *testing.B) {
	for _, c := range []struct {
		name                         string
		streams, messages, consumers int
	}{
		{"small", 1, 100, 1},
		{"many_streams", scaled(300), 100, 1},
		{"many_consumers", 1, scaled(1_000_000), scaled(300)},
	} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			source, target := site(b, 1), site(b, 1)
			url, flows := reach(target, far), []string{}
			for i := range c.streams {
				name := fmt.Sprint("S", i)
				stream := source.Stream(jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}})
				pour(b, source, c.messages, func(n int) *nats.Msg { return &nats.Msg{Subject: name + ".new", Data: order(n)} })
				for j := range c.consumers {
					_, err := stream.CreateConsumer(b.Context(), jetstream.ConsumerConfig{
						Durable: fmt.Sprint("C", j), DeliverPolicy: jetstream.DeliverByStartSequencePolicy,
						OptStartSeq: uint64((j + 1) * c.messages / (c.consumers + 1)),
					})
					natstest.Must(b, err)
				}
				flows = append(flows, srtest.Flow(name, source.URL(), url))
			}
			config, figures := srtest.Config("BENCH", flows...), map[string]float64{}
			file := srtest.File(b, "sr.yaml", config)
			run := func(args ...string) {
				t := command(b, args...)
				figures[args[0]+"-s"], figures[args[0]+"-MiB"] = t.seconds, t.peakMiB
			}
			run("check", "--config", file)
			run("copy", "--config", file)
			run("cutover", "--config", file, "--yes")
			if got := target.Info("S0").State; int(got.Msgs) != c.messages || got.Consumers < c.consumers {
				b.Fatalf("the target has %d messages and %d consumers, want %d and %d", got.Msgs, got.Consumers, c.messages, c.consumers)
			}
			if target.Info("S0").Config.AllowBatchPublish {
				b.Fatal("the stream was not handed over")
			}

			port, monitor := srtest.Monitor(b)
			replicate(b, config+monitor)
			srtest.Scrape(b, port)
			run("status", strconv.Itoa(port))
			return figures
		})
	}
}
