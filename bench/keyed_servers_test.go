package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func inParallel(workers int, work func()) {
	var running sync.WaitGroup
	for range workers {
		running.Go(work)
	}
	running.Wait()
}

// roundTrip returns the body of the reply.
func roundTrip(b *testing.B, transport http.RoundTripper, method, url string, header http.Header, body []byte) []byte {
	req, err := http.NewRequest(method, url, bytes.NewReader(body))
	if failed(b, err) {
		return nil
	}
	maps.Copy(req.Header, header)
	resp, err := transport.RoundTrip(req)
	if failed(b, err) {
		return nil
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	failed(b, err)
	return reply
}

// startSink returns the server with its counter, and its two addresses.
func startSink(b *testing.B) (server keyedServer, web, broker string) {
	addresses := strings.Fields(srtest.Start(b, nil, programs.Build(b, "github.com/streamreplicator/sr/bench/sink")).WaitOutput("^listening"))
	server.poll = 10 * time.Millisecond
	server.count = func() int {
		count, err := strconv.Atoi(string(roundTrip(b, http.DefaultTransport, http.MethodGet, "http://"+addresses[1]+"/count", nil, nil)))
		natstest.Must(b, err)
		return count
	}
	return server, addresses[1], addresses[2]
}

// httpServer takes delay to answer.
func httpServer(b *testing.B, delay time.Duration) keyedServer {
	const concurrency = 20
	server, web, _ := startSink(b)
	server.url = "http://" + web + "/docs"
	if delay > 0 {
		server.url = "http://" + web + "/slow/" + delay.String()
	}
	server.settings = func(int) []string { return []string{"key_field: id", fmt.Sprint("concurrency: ", concurrency)} }
	server.feed = func(_ int, batches <-chan []*nats.Msg) {
		transport := &http.Transport{MaxIdleConnsPerHost: concurrency}
		defer transport.CloseIdleConnections()
		header := http.Header{"Content-Type": {"application/json"}}
		// A whole batch for each worker would leave most of them idle at the end.
		helpings := make(chan []*nats.Msg, concurrency)
		go func() {
			defer close(helpings)
			for batch := range batches {
				for helping := range slices.Chunk(batch, 10) {
					helpings <- helping
				}
			}
		}()
		inParallel(concurrency, func() {
			for helping := range helpings {
				for _, m := range helping {
					roundTrip(b, transport, http.MethodPut, server.url+"/"+documentID(m), header, m.Data)
				}
			}
		})
	}
	return server
}

func openSearchServer(b *testing.B) keyedServer {
	const concurrency = 4
	search := servertest.StartOpenSearch(b)
	header := http.Header{"Content-Type": {"application/x-ndjson"}, "Content-Encoding": {"gzip"}}
	return keyedServer{
		url:  "opensearch://" + search.Address,
		poll: 50 * time.Millisecond,
		count: func() int {
			done := gjson.GetBytes(search.Do(b, http.MethodGet, "_stats/indexing", ""), "_all.primaries.indexing")
			return int(done.Get("index_total").Int() + done.Get("delete_total").Int())
		},
		settings: func(run int) []string {
			return []string{fmt.Sprint("index: docs-", run), "key_field: id", fmt.Sprint("concurrency: ", concurrency)}
		},
		feed: func(run int, batches <-chan []*nats.Msg) {
			url := fmt.Sprintf("http://%s/docs-%d/_bulk?filter_path=errors", search.Address, run)
			inParallel(concurrency, func() {
				zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
				for batch := range batches {
					var body bytes.Buffer
					zipper.Reset(&body)
					for _, m := range batch {
						fmt.Fprintf(zipper, "{\"index\":{\"_id\":\"%s\"}}\n%s\n", documentID(m), m.Data)
					}
					failed(b, zipper.Close())
					if reply := roundTrip(b, http.DefaultTransport, http.MethodPost, url, header, body.Bytes()); string(reply) != `{"errors":false}` {
						b.Errorf("the bulk request failed: %s", reply)
					}
				}
			})
		},
	}
}

func kafkaServer(b *testing.B) keyedServer {
	server, _, broker := startSink(b)
	server.url = "kafka://" + broker
	server.settings = func(int) []string { return []string{"topic: docs"} }
	server.feed = func(_ int, batches <-chan []*nats.Msg) {
		client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.DefaultProduceTopic("docs"))
		if failed(b, err) {
			return
		}
		defer client.Close()
		promise := func(_ *kgo.Record, err error) { failed(b, err) }
		for batch := range batches {
			for _, m := range batch {
				client.Produce(context.Background(), &kgo.Record{Key: []byte(m.Subject), Value: m.Data}, promise)
			}
		}
		failed(b, client.Flush(context.Background()))
	}
	return server
}
