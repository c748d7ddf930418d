package bench

import (
	"encoding/hex"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// keyedRounds is how often the contestants take turns. Each one's median counts.
const keyedRounds = 3

// keyedServer is one target of BenchmarkKeyed.
type keyedServer struct {
	url string
	// settings are sr's, and feed is the bare loop; run numbers the rounds, so that each can write afresh.
	settings func(run int) []string
	feed     func(run int, documents <-chan []*nats.Msg)
	// count is how many messages the server has taken in all, and poll how often it may be asked.
	count func() int
	poll  time.Duration
}

type keyedTarget struct {
	name  string
	count int
	start func(*testing.B) keyedServer
}

func keyedTargets() []keyedTarget {
	return []keyedTarget{
		{"HTTP", 100_000, func(b *testing.B) keyedServer { return httpServer(b, 0) }},
		{"SlowHTTP", 4000, func(b *testing.B) keyedServer { return httpServer(b, 10*time.Millisecond) }},
		{"OpenSearch", 200_000, openSearchServer},
		{"Kafka", 1_000_000, kafkaServer},
	}
}

// BenchmarkKeyed feeds each server a backlog of 256-byte documents with sr, and
// with a bare loop on the same client and concurrency, which keeps no order and
// no position. The loop runs twice: reading the same stream (x-bare), and with
// the documents in memory (x-memory), which leaves it the source's share of the processors too.
func BenchmarkKeyed(b *testing.B) {
	for _, c := range keyedTargets() {
		once(b, c.name, func(b *testing.B) map[string]float64 { return measureKeyed(b, c.start(b), scaled(c.count)) })
	}
}

func measureKeyed(b *testing.B, server keyedServer, count int) map[string]float64 {
	documents := keyedDocuments(count)
	source := keyedSource(b, orders(1), slices.Values(documents))
	run := 0
	bare := func(read func(chan<- []*nats.Msg)) float64 {
		var loop sync.WaitGroup
		defer loop.Wait()
		return server.rate(b, count, func() {
			run++
			batches := make(chan []*nats.Msg, 4)
			loop.Go(func() { defer close(batches); read(batches) })
			loop.Go(func() { server.feed(run, batches) })
		})
	}
	fromMemory := func(batches chan<- []*nats.Msg) {
		for batch := range slices.Chunk(documents, bareBatch) {
			batches <- batch
		}
	}
	fromStream := func(batches chan<- []*nats.Msg) { readOrders(b, source, count, batches) }
	bySR := func() (rate, peak, cpu float64) {
		run++
		return server.bySR(b, srtest.Flow("ORDERS", source.URL(), server.url, append(server.settings(run), fmt.Sprint("name: run", run))...), count)
	}

	// A JVM compiles the code of each kind of request only once it has run for a while.
	bySR()
	bare(fromMemory)
	var memory, stream, ours, cpus []float64
	var peak float64
	for range keyedRounds {
		stream = append(stream, bare(fromStream))
		rate, resident, cpu := bySR()
		ours, cpus, peak = append(ours, rate), append(cpus, cpu), max(peak, resident)
		memory = append(memory, bare(fromMemory))
	}
	return map[string]float64{
		"x-bare": median(ours) / median(stream), "x-memory": median(ours) / median(memory),
		"bare-msgs/s": median(stream), "memory-msgs/s": median(memory), "sr-msgs/s": median(ours), "peak-MiB": peak, "cpu-µs/msg": median(cpus),
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// bySR runs a flow, and returns its rate, its peak memory and its microseconds of processor time for each message.
func (s keyedServer) bySR(b *testing.B, flow string, count int) (rate, peak, cpu float64) {
	var sr *srtest.Process
	var profiling sync.WaitGroup
	rate = s.rate(b, count, func() {
		port, monitor := srtest.Monitor(b)
		sr = replicate(b, srtest.Config("BENCH", flow)+monitor+"profiling: true\n")
		if *profileFlag != "" {
			srtest.Scrape(b, port)
			profiling.Go(func() { failed(b, saveProfile(port, *profileFlag)) })
		}
	})
	peak = sr.PeakMiB()
	profiling.Wait()
	sr.Stop()
	return rate, peak, sr.CPUSeconds() * 1e6 / float64(count)
}

// BenchmarkKeyedStall reports sr's peak memory when its buffer fills with
// distinct keys for a target that is down, and then drains.
func BenchmarkKeyedStall(b *testing.B) {
	once(b, "HTTP", func(b *testing.B) map[string]float64 {
		count := scaled(400_000)
		source := keyedSource(b, orders(1), slices.Values(keyedDocuments(count)))
		server, web, _ := startSink(b)
		link := natstest.NewLink(b, 0, web)
		link.Refuse()
		sr := replicate(b, srtest.Config("BENCH", srtest.Flow("ORDERS", source.URL(), "http://"+link.Addrs[0], "key_field: id")))
		time.Sleep(4 * time.Second)
		server.rate(b, count, link.Heal)
		return map[string]float64{"peak-MiB": sr.PeakMiB()}
	})
}

// rate is messages a second, from the first that the server is seen to take after start to the last of count.
func (s keyedServer) rate(b *testing.B, count int, start func()) float64 {
	before := s.count()
	start()
	var began time.Time
	for first, limit := 0, time.Now().Add(10*time.Minute); time.Now().Before(limit); time.Sleep(s.poll) {
		switch taken := s.count() - before; {
		case first == 0:
			first, began = taken, time.Now()
		case taken >= count:
			return float64(count-first) / time.Since(began).Seconds()
		}
	}
	b.Fatal("the server did not get every message")
	return 0
}

func keyedSource(b *testing.B, stream jetstream.StreamConfig, msgs iter.Seq[*nats.Msg]) *natstest.Site {
	source, count := site(b, 1), 0
	source.Stream(stream)
	for m := range msgs {
		_, err := source.JS.PublishMsgAsync(&nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}, jetstream.WithStallWait(time.Minute))
		natstest.Must(b, err)
		count++
	}
	source.WaitFor(stream.Name, count)
	return source
}

// keyedDocuments each have an id of their own, and one of a thousand subjects.
func keyedDocuments(count int) []*nats.Msg {
	documents := make([]*nats.Msg, count)
	for n := range documents {
		documents[n] = &nats.Msg{Subject: fmt.Sprint("orders.", n%1000), Data: keyedDocument(n, n, 256)}
	}
	return documents
}

func keyedDocument(n, id, size int) []byte {
	body := fmt.Appendf(nil, `{"id":"%09d","customer":%d,"total":%d.5,"state":"new","note":"`, id, n%1000, n%977)
	for noise := natstest.Payload(n+1, size/2)[16:]; len(body) < size-2; noise = noise[1:] {
		body = append(hex.AppendEncode(body, noise[:1]), ' ')
	}
	return append(body[:size-2], `"}`...)
}

func documentID(m *nats.Msg) string { return string(m.Data[7:16]) }

const bareBatch = 1000

// readOrders reads the stream the quickest way that the stock client has.
func readOrders(b *testing.B, source *natstest.Site, count int, batches chan<- []*nats.Msg) {
	consumer, err := source.JS.CreateConsumer(b.Context(), "ORDERS", jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true})
	if failed(b, err) {
		return
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(8 * bareBatch))
	if failed(b, err) {
		return
	}
	defer messages.Stop()
	for ; count > 0; count -= bareBatch {
		slab, batch := make([]nats.Msg, min(count, bareBatch)), make([]*nats.Msg, min(count, bareBatch))
		for i := range batch {
			m, err := messages.Next()
			if failed(b, err) {
				return
			}
			slab[i].Subject, slab[i].Data, batch[i] = m.Subject(), m.Data(), &slab[i]
		}
		batches <- batch
	}
}

// failed is natstest.Must for a goroutine other than the benchmark's.
func failed(b *testing.B, err error) bool {
	if err != nil {
		b.Error(err)
	}
	return err != nil
}
