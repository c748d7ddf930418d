package bench

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/replicator"
)

// BenchmarkTransport drains over each kind of connection to the far end, against plain TCP.
func BenchmarkTransport(b *testing.B) {
	for _, t := range []struct{ name, url string }{
		{"tls", "tls://%s"}, {"websocket", "wss://%s"}, {"websocket_compressed", "wss://%s?compress=true"},
	} {
		for _, where := range placements() {
			once(b, t.name+"/"+string(where), func(b *testing.B) map[string]float64 {
				count := scaled(500_000)
				plain := plainTurn(b, far, count, newOrder)

				cert, key := certificate(b)
				secure, socket := fmt.Sprintf("tls { cert_file: %q, key_file: %q }", cert, key), natstest.FreeAddr(b)
				near, distant := site(b, 1), site(b, 1, natstest.Client(nats.RootCAs(cert)),
					natstest.Config(fmt.Sprintf("%s\nwebsocket { listen: %q, compression: true, %s }", secure, socket, secure)))
				if t.name == "tls" {
					socket = distant.Nodes[0].Addr
				}
				link := natstest.NewLink(b, far, socket)
				source, target, from, to, end := near, distant, near.URL(), fmt.Sprintf(t.url, link.Addrs[0]), "target"
				if where == besideTarget {
					source, target, from, to, end = target, source, to, from, "source"
				}
				source.Stream(orders(1))
				pour(b, source, count, newOrder)
				flow := srtest.Flow("ORDERS", from, to, fmt.Sprintf("%s_tls: {ca: %q}", end, cert))
				figures := replicateUntil(b, target, "ORDERS", count, flow).against(plain, count)
				figures["link-B/msg"] = float64(link.Sent()+link.Received()) / float64(count)
				return figures
			})
		}
	}
}

// certificate writes out the standard library's certificate for loopback.
func certificate(b *testing.B) (certFile, keyFile string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	natstest.Must(b, err)
	write := func(kind string, der []byte) string {
		return srtest.File(b, "tls.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return write("CERTIFICATE", server.Certificate().Raw), write("PRIVATE KEY", key)
}

// BenchmarkHeaders drains messages with many headers, against the same bytes in the body.
func BenchmarkHeaders(b *testing.B) {
	for _, headers := range []int{3, 30, 300} {
		once(b, fmt.Sprint(headers), func(b *testing.B) map[string]float64 {
			count, header, padding := scaled(6_000_000/(headers+10)), nats.Header{}, 0
			for i := range headers {
				name, value := fmt.Sprint("X-Attribute-", i), fmt.Sprintf("%016x", i*7919)
				header.Set(name, value)
				padding += len(name + ": " + value + "\r\n")
			}
			plain := plainTurn(b, far, count, func(n int) *nats.Msg {
				return &nats.Msg{Subject: "orders.new", Data: append(order(n), make([]byte, padding)...)}
			})
			return plainTurn(b, far, count, func(n int) *nats.Msg {
				return &nats.Msg{Subject: "orders.new", Header: header, Data: order(n)}
			}).against(plain, count)
		})
	}
}

// BenchmarkSparseFilter copies one message in a thousand, against a stream that holds only those.
func BenchmarkSparseFilter(b *testing.B) {
	const oneIn = 1000
	for name, subjects := range map[string]int{"few_subjects": 10, "many_subjects": 100_000} {
		once(b, name, func(b *testing.B) map[string]float64 {
			count, source, target := scaled(2000), site(b, 1), site(b, 1)
			source.Stream(orders(1))
			pour(b, source, count*oneIn, func(n int) *nats.Msg {
				kind := "usual"
				if n%oneIn == 0 {
					kind = "rare"
				}
				return &nats.Msg{Subject: fmt.Sprintf("orders.%d.%s", (n+n/oneIn)%subjects, kind), Data: order(n)}
			})
			flow := srtest.Flow("ORDERS", source.URL(), reach(target, far), "filter_subject: orders.*.rare")
			return replicateUntil(b, target, "ORDERS", count, flow).against(plainTurn(b, far, count, newOrder), count)
		})
	}
}

// BenchmarkQueue drains streams whose every message has to be acknowledged, against a limits stream.
func BenchmarkQueue(b *testing.B) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		for _, roundTrip := range []time.Duration{0, far} {
			once(b, fmt.Sprintf("%v/%dms", retention, roundTrip.Milliseconds()), func(b *testing.B) map[string]float64 {
				count, source, target, cfg := scaled(300_000), site(b, 1), site(b, 1), orders(1)
				target.Stream(cfg)
				cfg.Retention = retention
				stream := source.Stream(cfg)
				if retention == jetstream.InterestPolicy {
					_, err := stream.CreateConsumer(b.Context(), jetstream.ConsumerConfig{Durable: "billing"})
					natstest.Must(b, err)
				}
				pour(b, source, count, newOrder)
				t := replicateUntil(b, target, "ORDERS", count, srtest.Flow("ORDERS", reach(source, roundTrip), target.URL()))
				discard("ORDERS", source, target)
				return t.against(plainTurn(b, roundTrip, count, newOrder), count)
			})
		}
	}
}

// BenchmarkFanIn drains 20 sites, each with an sr of its own, into one stream, against one site with as much.
func BenchmarkFanIn(b *testing.B) {
	const sites = 20
	for _, name := range []string{"prefixes", "shared_subjects"} {
		once(b, name, func(b *testing.B) map[string]float64 {
			each, target := scaled(25_000), site(b, 1)
			plain := plainTurn(b, far, sites*each, newOrder)
			target.Stream(orders(1))
			var configs []string
			for i := range sites {
				source, prefix := site(b, 1), ""
				source.Stream(orders(1))
				pour(b, source, each, newOrder)
				if name == "prefixes" {
					prefix = fmt.Sprint("target_subject_prefix: orders.site", i)
				}
				configs = append(configs, srtest.Config(fmt.Sprint("SITE", i), srtest.Flow("ORDERS", source.URL(), reach(target, far), prefix)))
			}
			began, nodes := time.Now(), []*srtest.Process{}
			for _, config := range configs {
				nodes = append(nodes, replicate(b, config))
			}
			awaitSequence(b, target, "ORDERS", sites*each)
			t := turn{seconds: time.Since(began).Seconds()}
			for _, sr := range nodes {
				t.peakMiB = max(t.peakMiB, sr.PeakMiB())
				sr.Stop()
				t.cpuSeconds += sr.CPUSeconds()
				if testing.Verbose() {
					b.Log(sr.Output())
				}
			}
			if got := target.Count("ORDERS"); got != sites*each {
				b.Fatalf("%d messages were copied, want %d", got, sites*each)
			}
			return t.against(plain, sites*each)
		})
	}
}

// BenchmarkResume times a start to its first copy, when others have written much since the flow's last.
func BenchmarkResume(b *testing.B) {
	for _, foreign := range []struct{ name, subject, setting string }{
		{"prefixes", "orders.new", "target_subject_prefix: orders.bench"}, {"own_subjects", "orders.west", ""}, {"shared_subjects", "orders.new", ""},
	} {
		once(b, foreign.name, func(b *testing.B) map[string]float64 {
			count, source, target, cfg := scaled(5_000_000), site(b, 1), site(b, 1), orders(1)
			source.Stream(cfg)
			target.Stream(cfg)
			link, last := target.Link(far), 0
			start := func() turn {
				pour(b, source, 1, newOrder)
				last++
				return replicateUntil(b, target, "ORDERS", last, srtest.Flow("ORDERS", source.URL(), link.URL(), foreign.setting))
			}
			start()
			plain, body := start(), order(0)
			pour(b, target, count, func(int) *nats.Msg { return &nats.Msg{Subject: foreign.subject, Data: body} })
			last += count
			figures := start().figures()
			figures["plain-s"], figures["link-MiB"] = plain.seconds, float64(link.Received())/(1<<20)
			return figures
		})
	}
}

// BenchmarkOneAtATime copies to a stream without fast batches, against a client that waits for each ack.
func BenchmarkOneAtATime(b *testing.B) {
	for roundTrip, count := range map[time.Duration]int{0: scaled(30_000), 10 * time.Millisecond: scaled(300)} {
		once(b, fmt.Sprintf("%dms", roundTrip.Milliseconds()), func(b *testing.B) map[string]float64 {
			source, target := site(b, 1), site(b, 1)
			source.Stream(orders(1))
			target.Stream(orders(1))
			pour(b, source, count, newOrder)
			url := reach(target, roundTrip)
			t := replicateUntil(b, target, "ORDERS", count, srtest.Flow("ORDERS", source.URL(), url, "no_target_create: true"))

			conn, err := nats.Connect(url)
			natstest.Must(b, err)
			defer conn.Close()
			began := time.Now()
			for n := range count {
				_, err := conn.RequestMsg(newOrder(n), natstest.Patience)
				natstest.Must(b, err)
			}
			return t.against(turn{seconds: time.Since(began).Seconds()}, count)
		})
	}
}

// BenchmarkLibrary drains between two servers in this process, against the program between two others.
func BenchmarkLibrary(b *testing.B) {
	once(b, "in_process", func(b *testing.B) map[string]float64 {
		count := scaled(500_000)
		plain := plainTurn(b, 0, count, newOrder)
		source, from := natstest.Portless(b)
		target, to := natstest.Portless(b)
		source.Stream(orders(1))
		pour(b, source, count, newOrder)

		began := time.Now()
		r, err := replicator.New(&config.Config{Name: "BENCH", Streams: []config.Flow{{Stream: "ORDERS", SourceServer: from, TargetServer: to}}}, replicator.Options{})
		natstest.Must(b, err)
		ctx, stop := context.WithCancel(b.Context())
		var running errgroup.Group
		running.Go(func() error { return r.Run(ctx) })
		awaitSequence(b, target, "ORDERS", count)
		seconds := time.Since(began).Seconds()
		stop()
		natstest.Must(b, running.Wait())
		return map[string]float64{"x-plain": plain.seconds / seconds, "msgs/s": float64(count) / seconds}
	})
}
